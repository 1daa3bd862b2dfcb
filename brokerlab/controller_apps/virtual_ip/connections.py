"""The life of each connection through the virtual IP.

A SYN waits for a broker, and is then passed on by the controller. Rules are added only when the
broker accepts, so a refusal never reaches the client and a half-open connection costs the switch
nothing. The rules go a moment after both ends have closed.
"""

import itertools
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from random import Random

from brokerlab.controller_apps.fabric.switching import Fabric
from brokerlab.controller_apps.openflow.rules import (
    CONNECTION,
    Add,
    Found,
    Outbox,
    Output,
    PacketIn,
    Remove,
    Resubmit,
    Rule,
    Send,
)
from brokerlab.controller_apps.virtual_ip.pipeline import (
    CONTROLLER_PORTS,
    TO_CLIENT,
    BrokerLocation,
    Pipeline,
)
from brokerlab.controller_apps.virtual_ip.probes import OUR_TTL
from brokerlab.controller_apps.virtual_ip.resets import Key, Resets, Stranded, key_of
from brokerlab.formats.events.controller import (
    ConnectionClosed,
    ConnectionOpened,
    ConnectionRefused,
)
from brokerlab.protocols import packets
from brokerlab.protocols.packets import ACK, FIN, RST, SYN, End, Segment

LINGER_S = 1.0
OPENING_S = 10.0
PLACING_S = 1.0
MAX_EARLY_FRAMES = 4
CHECK_EVERY_S = 30.0
SYN_TIMEOUT_S = 1.0
"""After this long, hosts send a lost SYN or SYN-ACK again by themselves."""
MAX_OPENING = 8192
BATCH = 100


@dataclass(eq=False, slots=True)
class Connection:
    client: End
    service: int
    entry: int
    """The client's switch."""
    since: float
    first_seq: int | None = None
    syn: bytes = b""
    """Kept until a broker accepts it."""
    site: BrokerLocation | None = None
    mapped: int = 0
    has_rules: bool = False
    closed_at: float | None = None
    finished: set[str] = field(default_factory=set)
    """The addresses of the ends that have sent a FIN, with their ports."""
    refused_by: set[str] = field(default_factory=set)

    @property
    def key(self) -> Key:
        return self.client.ip, self.client.port, self.service


class Connections:
    def __init__(
        self,
        pipeline: Pipeline,
        fabric: Fabric,
        sites: Callable[[], list[BrokerLocation]],
        rng: Random,
        out: Outbox,
    ) -> None:
        self._pipeline = pipeline
        self._sites = sites
        self._fabric = fabric
        self._rng = rng
        self._out = out
        self.resets = Resets(rng, out)
        self._by_client: dict[Key, Connection] = {}
        self._by_broker: dict[Key, Connection] = {}
        self._ports = itertools.cycle(p for p in CONTROLLER_PORTS if p not in pipeline.ports)
        # A new master must not start on the ports that the last one has just given back.
        deque(itertools.islice(self._ports, rng.randrange(len(CONTROLLER_PORTS))), 0)
        self._opening: dict[Connection, None] = {}
        self._placing: dict[Key, tuple[float, list[bytes]]] = {}
        """SYNs that a switch is placing, each with what its client has sent since. The client's
        switch can report those frames before the broker's switch has reported its choice."""
        self._lingering: deque[tuple[float, Connection]] = deque()
        self._accepted: deque[tuple[float, Connection, bytes]] = deque()
        """The latest SYN-ACKs."""
        self._unchecked: deque[Connection] = deque()
        self._checked_at = 0.0
        self._left_on: dict[str, list[Connection]] = {}
        self.waiting: dict[Connection, None] = {}
        """Those whose SYN has not been passed on, oldest first."""
        self.counts: Counter[str] = Counter()

    def __iter__(self) -> Iterator[Connection]:
        return (known for known in list(self._by_client.values()) if known.closed_at is None)

    def __len__(self) -> int:
        return len(self._by_client)

    def _find(self, segment: Segment) -> Connection | None:
        from_client = segment.target.port in self._pipeline.ports
        return (self._by_client if from_client else self._by_broker).get(key_of(segment))

    def _entry(self, client: End, fallback: int) -> int:
        place = self._fabric.hosts.get(client.mac)
        return place.dpid if place else fallback

    def _rules(self, known: Connection) -> Iterator[tuple[int, Rule]]:
        assert known.site
        return self._pipeline.connection_rules(
            known.client, known.entry, known.service, known.site, known.mapped
        )

    def _install(self, known: Connection, only: int | None = None) -> None:
        assert known.site
        known.has_rules = True
        for dpid, wanted in self._rules(known):
            if only in (None, dpid):
                self._out.tell(dpid, Add(wanted, known.site.cookie))

    def _pass_on(self, known: Connection, frame: bytes, to_client: bool) -> None:
        site, pipeline = known.site, self._pipeline
        assert site
        rewrite = Resubmit(pipeline.tables.rewrite)
        if to_client:
            send = Send(frame, (*pipeline.to_client(known.client), rewrite), site.place.port)
        else:
            send = Send(frame, (*pipeline.to_broker(site, known.mapped), rewrite))
        self._out.tell(site.place.dpid, send)

    def _bind(self, known: Connection, site: BrokerLocation, mapped: int) -> None:
        known.site, known.mapped = site, mapped
        self._by_broker[site.address, known.service, mapped] = known
        self.resets.cancel((site.address, known.service, mapped))
        self.counts[site.name] += 1

    def _unbind(self, known: Connection) -> None:
        if (site := known.site) is None:
            return
        if known.has_rules:
            for dpid, held in self._rules(known):
                self._out.tell(dpid, Remove(site.cookie, held))
        del self._by_broker[site.address, known.service, known.mapped]
        self.counts[site.name] -= known.closed_at is None
        known.site, known.has_rules = None, False

    def _close(self, known: Connection, now: float) -> None:
        if known.closed_at is not None:
            return
        known.closed_at = now
        if known.site:
            self.counts[known.site.name] -= 1
        if not known.syn:
            self._out.emit(ConnectionClosed(known.client.ip, known.client.port))
        self._opening.pop(known, None)
        self.waiting.pop(known, None)
        self._lingering.append((now, known))

    def _forget(self, known: Connection, now: float) -> None:
        self._close(known, now)
        self._unbind(known)
        if self._by_client.get(known.key) is known:
            del self._by_client[known.key]

    def _reopen(self, known: Connection, seq: int, now: float) -> None:
        """Reuse a connection's mapping for a new SYN from its port: the switch has it cached."""
        assert known.site
        self._close(known, now)
        known.closed_at, known.since, known.first_seq = None, now, seq
        known.finished.clear()
        self.counts[known.site.name] += 1

    def requested(
        self, packet: PacketIn, syn: Segment, usable: Collection[str], now: float
    ) -> None:
        """Take a client's SYN that the switch has not passed on."""
        self.resets.cancel(key_of(syn))
        self._placing.pop(key_of(syn), None)
        known = self._by_client.get(key_of(syn))
        if known and known.first_seq == syn.seq and known.closed_at is None:
            known.since = now
            if known not in self.waiting:
                self._pass_on(known, packet.frame, to_client=False)
            return
        if known and known.has_rules and known.site and known.site.name in usable:
            self._reopen(known, syn.seq, now)
        else:
            if known:
                self._forget(known, now)
            if len(self._opening) >= MAX_OPENING:
                return
            entry = self._entry(syn.source, packet.place.dpid)
            known = Connection(syn.source, syn.target.port, entry, now, syn.seq)
            self._by_client[known.key] = known
        known.syn = packet.frame
        self._opening[known] = self.waiting[known] = None

    def assign(self, known: Connection, site: BrokerLocation, now: float) -> None:
        for port in itertools.islice(self._ports, len(CONTROLLER_PORTS)):
            if (site.address, known.service, port) not in self._by_broker:
                self._bind(known, site, port)
                return
        self.refuse(known, now)

    def release(self, known: Connection) -> None:
        del self.waiting[known]
        self._pass_on(known, known.syn, to_client=False)

    def refuse(self, known: Connection, now: float) -> None:
        syn = packets.parse(known.syn)
        assert isinstance(syn, Segment)
        refusal = syn._replace(target=self._pipeline.end(known.service)).reset()
        deliver = (Resubmit(self._pipeline.tables.forward),)
        self._out.tell(known.entry, Send(refusal.frame(), deliver))
        self._out.emit(ConnectionRefused(known.client.ip, known.client.port))
        self._forget(known, now)

    def placed_by_switch(self, syn: Segment, site: BrokerLocation, mapped: int, now: float) -> None:
        self.resets.cancel(key_of(syn))
        _, early = self._placing.pop(key_of(syn), (now, []))
        known = self._by_client.get(key_of(syn))
        if known is None or (known.site, known.mapped) != (site, mapped):
            known = self._take(syn.source, syn.target.port, site, mapped, now)
            known.first_seq = syn.seq
            self._out.emit(ConnectionOpened(known.client.ip, known.client.port, site.name))
        for frame in early:
            self._pass_on(known, frame, to_client=False)

    def _take(
        self, client: End, service: int, site: BrokerLocation, mapped: int, now: float
    ) -> Connection:
        """Record a connection whose rules the switch has already, in place of any older ones."""
        known = Connection(client, service, self._entry(client, site.place.dpid), now)
        for index, key in (
            (self._by_client, known.key),
            (self._by_broker, (site.address, service, mapped)),
        ):
            if older := index.get(key):
                older.has_rules = False
                self._forget(older, now)
        self._by_client[known.key] = known
        self._bind(known, site, mapped)
        known.has_rules = True
        return known

    def reported(self, segment: Segment, now: float) -> None:
        """Take note of a SYN, FIN or reset that the switch has also passed on by itself."""
        known = self._find(segment)
        if known is None and segment.flags & SYN and len(self._placing) < MAX_OPENING:
            self._placing.setdefault(key_of(segment), (now, []))
        if known is None or known.site is None or not known.has_rules or known.syn:
            return
        if segment.flags & RST:
            self._close(known, now)
        elif segment.flags & FIN:
            known.finished.add(f"{segment.source.ip}:{segment.source.port}")
            if len(known.finished) == 2:
                self._close(known, now)
        elif segment.flags & SYN and segment.seq != known.first_seq:
            self._reopen(known, segment.seq, now)
            self._out.emit(ConnectionOpened(known.client.ip, known.client.port, known.site.name))

    def missed(self, packet: PacketIn, segment: Segment, now: float) -> bool:
        """Handle a segment, not a client's SYN, that matched no rule. True if a broker refused."""
        known = self._find(segment)
        from_broker = segment.target.port not in self._pipeline.ports
        if known and known.syn and known.closed_at is None:
            if from_broker:
                return self._answered(known, packet, segment, now)
            if segment.flags & RST and (segment.seq - 1) % 2**32 == known.first_seq:
                self._forget(known, now)
        elif known and known.has_rules:
            # The switch's cache is behind its rules, or it has not been given them yet.
            self._install(known, only=packet.place.dpid)
            self._pass_on(known, packet.frame, to_client=from_broker)
        elif placing := self._placing.get(key_of(segment)):
            if len(placing[1]) < MAX_EARLY_FRAMES:
                placing[1].append(packet.frame)
        else:
            stranded = self.resets.heard(segment, now)
            if not segment.flags & RST:
                self._reset(packet, segment)
            if stranded and stranded.mirrored and segment.flags & ACK:
                # How far the client got, so that listeners know if their copy ends there.
                last_word = Segment(*stranded.mirrored, RST | ACK, segment.seq, segment.ack)
                self.show_listeners(stranded.broker, last_word)
        return False

    def missed_in_chain(self, packet: PacketIn, segment: Segment) -> None:
        """Deliver a broker's segment that passed the chain and found no rule for its client."""
        known = self._find(segment)
        if known and known.has_rules:
            dpid = packet.place.dpid
            self._install(known, only=dpid)
            self._out.tell(dpid, Send(packet.frame, (Resubmit(self._pipeline.tables.forward),)))

    def repeat_handshakes(self) -> None:
        """Send again the SYNs and SYN-ACKs that a failed member of the chain may have lost."""
        for known in self._opening:
            if known.site and known not in self.waiting:
                self._pass_on(known, known.syn, to_client=False)
        for _, known, syn_ack in self._accepted:
            if known.has_rules and known.closed_at is None and not known.syn:
                self._pass_on(known, syn_ack, to_client=True)

    def show_listeners(self, broker: str | None, segment: Segment) -> None:
        """Show the other listeners a segment, by the path that a broker's traffic took to them."""
        fabric, sites = self._fabric, self._sites()
        home = next((site.place.dpid for site in sites if site.name == broker), None)
        forward = (Resubmit(self._pipeline.tables.forward),)
        for site in sites:
            if site.name == broker or not fabric.port(site.place):
                continue
            frame = segment._replace(target=segment.target._replace(mac=site.copy_mac)).frame(
                OUR_TTL
            )
            if home and fabric.reaches(home) and fabric.paths.joined(home, site.place.dpid):
                self._out.tell(home, Send(frame, forward))
            else:
                self._out.send(site.place, frame)

    def _reset(self, packet: PacketIn, segment: Segment) -> None:
        answer = segment._replace(target=self._pipeline.end(segment.target.port)).reset()
        from_client = segment.target.port in self._pipeline.ports
        self._out.send(packet.place, answer.frame() if from_client else answer.frame(OUR_TTL))

    def _answered(self, known: Connection, packet: PacketIn, segment: Segment, now: float) -> bool:
        assert known.site
        if (segment.ack - 1) % 2**32 != known.first_seq:
            if not segment.flags & RST:  # the broker remembers an older user of this port
                self._reset(packet, segment)
                self._pass_on(known, known.syn, to_client=False)
        elif segment.flags & RST:
            known.refused_by.add(known.site.name)
            self._unbind(known)
            self.waiting[known] = None
            return True
        elif segment.flags & SYN:
            if not known.has_rules:
                self._install(known)
            self._pass_on(known, packet.frame, to_client=True)
            self._accepted.append((now, known, packet.frame))
            known.syn = b""
            del self._opening[known]
            self.waiting.pop(known, None)
            self._out.emit(ConnectionOpened(known.client.ip, known.client.port, known.site.name))
        return False

    def fence(self, site: BrokerLocation, now: float) -> None:
        """Cut every client off from a broker, with one message to each switch."""
        for dpid in self._fabric.switches:
            self._out.tell(dpid, Remove(site.cookie))
        for known in list(self._by_broker.values()):
            if known.site and known.site.name == site.name:
                known.has_rules = False
                self.strand(known, now)

    def strand_where(self, lost: Callable[[Connection], bool], now: float) -> None:
        for known in filter(lost, self):
            self.strand(known, now)

    def of_stream(self, stream: int) -> Connection | None:
        """The open connection that listeners know by this id. They may not know its first seq."""
        address, mapped = packets.ip_text(stream >> 48), stream >> 32 & 0xFFFF
        known = self._by_broker.get((address, self._pipeline.ports[0], mapped))
        if known is None or known.closed_at is not None or known.syn:
            return None
        first_seq = stream % 2**32
        return known if not first_seq or known.first_seq in (None, first_seq) else None

    def move(self, known: Connection, mac: str) -> None:
        """Send a connection's packets to another next hop."""
        known.client = known.client._replace(mac=mac)
        entry = self._entry(known.client, known.entry)
        if known.site and known.has_rules and entry != known.entry:
            for dpid, held in self._rules(known):
                if dpid != known.site.place.dpid:
                    self._out.tell(dpid, Remove(known.site.cookie, held))
        known.entry = entry
        if known.has_rules:
            self._install(known)

    def sent_from_new_mac(self, segment: Segment) -> None:
        known = self._by_client.get(key_of(segment))
        if known and known.client.mac != segment.source.mac:
            self.move(known, segment.source.mac)

    def strand(self, known: Connection, now: float) -> None:
        """Take a connection's rules away, and reset its client and then its broker."""
        site = known.site
        if site and known.closed_at is None:
            if known.syn:
                self._unbind(known)
                self.waiting[known] = None
                return
            deliver = (Resubmit(self._pipeline.tables.forward),)
            ends = known.client, self._pipeline.end(known.service)
            entry = self._entry(known.client, known.entry)
            stranded = Stranded(*ends, entry, deliver, 64, site.name, now)
            if self._pipeline.mirror:
                copied = End(site.mac, site.address, known.service)
                stranded.mirrored = self._pipeline.end(known.mapped), copied
            self.resets.begin(stranded)
            self._left_on.setdefault(site.name, []).append(known)
        self._forget(known, now)

    def clear_broker(self, site: BrokerLocation, now: float) -> None:
        """End, at a broker that answers again, the connections whose clients were reset."""
        for known in self._left_on.pop(site.name, ()):
            if (site.address, known.service, known.mapped) not in self._by_broker:
                ends = End(site.mac, site.address, known.service), self._pipeline.end(known.mapped)
                deliver = (Output(site.place.port),)
                self.resets.begin(Stranded(*ends, site.place.dpid, deliver, OUR_TTL, None, now))

    def adopt(self, dump: Iterable[Found], sites: Mapping[str, BrokerLocation], now: float) -> None:
        """Take over the connections in a dump that we did not know. `sites` is by address."""
        for found in dump:
            if found.cookie & CONNECTION and found.loads.get("reg0") == TO_CLIENT:
                match, loads = found.match, found.loads
                address, service, mapped = match["ipv4_src"], match["tcp_src"], match["tcp_dst"]
                mac, ip = packets.mac_text(loads["metadata"]), packets.ip_text(loads["reg2"])
                client = End(mac, ip, loads["reg1"])
                if address in sites and (ip, client.port, service) not in self._by_client:
                    self._unchecked.append(self._take(client, service, sites[address], mapped, now))

    def reconcile(self, dpid: int, dump: Iterable[Found], prune: bool) -> None:
        """Give a switch the connections' rules that it lacks, and take those of no connection."""
        held = {
            (found.table, frozenset(found.match.items())): found
            for found in dump
            if found.cookie & CONNECTION
        }
        for known in self._by_broker.values():
            if known.site and known.has_rules:
                known.entry = self._entry(known.client, known.entry)
                for holder, wanted in self._rules(known):
                    if holder == dpid:
                        found = held.pop((wanted.table, frozenset(wanted.match)), None)
                        if found is None or found.cookie != known.site.cookie:
                            self._out.tell(dpid, Add(wanted, known.site.cookie))
        for found in held.values() if prune else ():
            orphan = Rule(found.table, found.priority, tuple(found.match.items()), ())
            self._out.tell(dpid, Remove(found.cookie, orphan))

    def tidy(self, now: float) -> None:
        while self._accepted and now - self._accepted[0][0] >= SYN_TIMEOUT_S:
            self._accepted.popleft()
        while self._lingering and now - self._lingering[0][0] >= LINGER_S:
            closed_at, known = self._lingering.popleft()
            if known.closed_at == closed_at:
                self._forget(known, now)
        for known in [known for known in self._opening if now - known.since > OPENING_S]:
            self._forget(known, now)
        self._placing = {k: held for k, held in self._placing.items() if now - held[0] < PLACING_S}
        if not self._unchecked and now - self._checked_at >= CHECK_EVERY_S:
            self._checked_at = now
            self._unchecked.extend(self)
        for _ in range(min(BATCH, len(self._unchecked))):
            self._check(self._unchecked.popleft())

    def _check(self, known: Connection) -> None:
        """Ask the broker whether it still has a connection whose end we may have missed.

        To a stray SYN-ACK, a live connection says no more than an ACK (RFC 5961), whatever its
        numbers. With no connection the host sends a reset, which retires the rules.
        """
        if (site := known.site) and known.closed_at is None and not known.syn:
            ends = self._pipeline.end(known.mapped), End(site.mac, site.address, known.service)
            numbers = self._rng.getrandbits(32), self._rng.getrandbits(32)
            self._out.send(site.place, Segment(*ends, SYN | ACK, *numbers).frame(OUR_TTL))
