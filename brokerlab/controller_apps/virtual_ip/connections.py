"""The table of connections through the virtual IP, with the rules that each has in the switches.

The rules go a moment after both ends have closed, or at once when a connection loses its broker.
"""

import itertools
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from random import Random

from brokerlab.controller_apps.fabric.switching import Fabric
from brokerlab.controller_apps.openflow.rules import (
    CONNECTION,
    Add,
    Dump,
    Found,
    Outbox,
    Output,
    Remove,
    Resubmit,
    Rule,
    Send,
)
from brokerlab.controller_apps.virtual_ip.freed_ports import FreedPorts
from brokerlab.controller_apps.virtual_ip.pipeline import (
    CONTROLLER_PORTS,
    BrokerLocation,
    Pipeline,
)
from brokerlab.controller_apps.virtual_ip.probes import OUR_TTL
from brokerlab.controller_apps.virtual_ip.resets import Key, Resets, Stranded, key_of
from brokerlab.formats.control import ANY_SWITCH, Client
from brokerlab.formats.events.controller import ConnectionClosed, ConnectionOpened
from brokerlab.protocols import packets
from brokerlab.protocols.packets import ACK, SYN, End, Segment

LINGER_S = 1.0
OPENING_S = 10.0
CHECK_EVERY_S = 30.0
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
    is_placed_by_switch: bool = False
    """The switch passed its SYN on, and may pass the SYN-ACK on too."""
    closed_at: float | None = None
    finished: set[str] = field(default_factory=set)
    """The addresses of the ends that have sent a FIN, with their ports."""
    is_reset_by_broker: bool = False
    """Nobody sends a reset again if it is lost, so the client may not know."""
    refused_by: set[str] = field(default_factory=set)

    @property
    def key(self) -> Key:
        return self.client.ip, self.client.port, self.service


class Connections:
    def __init__(self, pipeline: Pipeline, fabric: Fabric, rng: Random, out: Outbox) -> None:
        self._pipeline = pipeline
        self._fabric = fabric
        self._rng = rng
        self._out = out
        self.resets = Resets(rng, out)
        self._by_client: dict[Key, Connection] = {}
        self._by_broker: dict[Key, Connection] = {}
        self._ports = itertools.cycle(p for p in CONTROLLER_PORTS if p not in pipeline.ports)
        # A new master must not start on the ports that the last one has just given back.
        deque(itertools.islice(self._ports, rng.randrange(len(CONTROLLER_PORTS))), 0)
        self._freed = FreedPorts(pipeline, out)
        self._lingering: deque[tuple[float, Connection]] = deque()
        self._unchecked: deque[Connection] = deque()
        self._checked_at = 0.0
        self._left_on: dict[str, list[Connection]] = {}
        self.opening: dict[Connection, None] = {}
        """Those that no broker has accepted yet."""
        self.waiting: dict[Connection, None] = {}
        """Those whose SYN has not been passed on, oldest first."""
        self.counts: Counter[str] = Counter()
        self.added = 0
        """How many there have been in all."""
        self.cache_doubts = 0
        """Grows whenever a switch may have kept a connection's old way in its cache."""

    def __iter__(self) -> Iterator[Connection]:
        return (known for known in list(self._by_client.values()) if known.closed_at is None)

    def __len__(self) -> int:
        return len(self._by_client)

    def find(self, segment: Segment) -> Connection | None:
        from_client = segment.target.port in self._pipeline.ports
        return (self._by_client if from_client else self._by_broker).get(key_of(segment))

    def entry_of(self, client: End, fallback: int) -> int:
        place = self._fabric.hosts.get(client.mac)
        return place.dpid if place else fallback

    def _rules(self, known: Connection) -> Iterator[tuple[int, Rule]]:
        assert known.site
        return self._pipeline.connection_rules(
            known.client, known.entry, known.service, known.site, known.mapped
        )

    def install(self, known: Connection, only: int | None = None) -> None:
        assert known.site
        known.has_rules = True
        for dpid, wanted in self._rules(known):
            if only in (None, dpid):
                self._out.tell(dpid, Add(wanted, known.site.cookie))

    def pass_on(self, known: Connection, frame: bytes, to_client: bool) -> None:
        site, pipeline = known.site, self._pipeline
        assert site
        rewrite = Resubmit(pipeline.tables.rewrite)
        if to_client:
            send = Send(frame, (*pipeline.to_client(known.client), rewrite), site.place.port)
        else:
            send = Send(frame, (*pipeline.to_broker(site, known.mapped), rewrite))
        self._out.tell(site.place.dpid, send)

    def add(self, client: End, service: int, dpid: int, now: float) -> Connection:
        """Record a connection that has no broker yet. `dpid` is where its client was seen."""
        known = Connection(client, service, self.entry_of(client, dpid), now)
        self._by_client[known.key] = known
        self.added += 1
        self.resets.cancel(known.key)
        return known

    def assign(self, known: Connection, site: BrokerLocation) -> bool:
        """Give a connection a port towards this broker, if one is free."""
        for port in itertools.islice(self._ports, len(CONTROLLER_PORTS)):
            if (site.address, known.service, port) not in self._by_broker:
                self._bind(known, site, port)
                return True
        return False

    def _bind(self, known: Connection, site: BrokerLocation, mapped: int) -> None:
        known.site, known.mapped = site, mapped
        self._by_broker[site.address, known.service, mapped] = known
        self._freed.discard(site, mapped)
        self.resets.cancel((site.address, known.service, mapped))
        self.counts[site.name] += 1

    def unbind(self, known: Connection) -> None:
        if (site := known.site) is None:
            return
        if known.has_rules:
            for dpid, held in self._rules(known):
                if held.table == self._pipeline.tables.lookup:
                    self._out.tell(dpid, Remove(site.cookie, held))
        self._freed.add(site, known.mapped)
        del self._by_broker[site.address, known.service, known.mapped]
        self.counts[site.name] -= known.closed_at is None
        known.site, known.has_rules, known.is_placed_by_switch = None, False, False

    def accept(self, known: Connection) -> None:
        assert known.site
        known.syn = b""
        del self.opening[known]
        self.waiting.pop(known, None)
        self._out.emit(ConnectionOpened(known.client.ip, known.client.port, known.site.name))

    def close(self, known: Connection, now: float) -> None:
        if known.closed_at is not None:
            return
        known.closed_at = now
        if known.site:
            self.counts[known.site.name] -= 1
        if not known.syn:
            self._out.emit(ConnectionClosed(known.client.ip, known.client.port))
        self.opening.pop(known, None)
        self.waiting.pop(known, None)
        self._lingering.append((now, known))

    def forget(self, known: Connection, now: float) -> None:
        self.close(known, now)
        self.unbind(known)
        if self._by_client.get(known.key) is known:
            del self._by_client[known.key]

    def reopen(self, known: Connection, seq: int, now: float) -> None:
        """Reuse a connection's mapping for a new SYN from its port: the switch has it cached."""
        assert known.site
        self.close(known, now)
        known.closed_at, known.since, known.first_seq = None, now, seq
        known.finished.clear()
        known.is_reset_by_broker = known.is_placed_by_switch = False
        self.counts[known.site.name] += 1

    def take(
        self, client: End, service: int, site: BrokerLocation, mapped: int, now: float
    ) -> Connection:
        """Record a connection whose rules the switch has already, in place of any older ones."""
        for index, key in (
            (self._by_client, (client.ip, client.port, service)),
            (self._by_broker, (site.address, service, mapped)),
        ):
            if older := index.get(key):
                older.has_rules = False
                self.forget(older, now)
        known = self.add(client, service, site.place.dpid, now)
        self._bind(known, site, mapped)
        known.has_rules = True
        return known

    def fence(self, site: BrokerLocation, now: float) -> None:
        """Cut every client off from a broker, with one message to each switch.

        The dump is for those that the switch has placed, and whose report was lost.
        """
        self._out.tell(site.place.dpid, Dump(self._pipeline.tables.taken))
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
        entry = self.entry_of(known.client, known.entry)
        if known.site and known.has_rules and entry != known.entry:
            for dpid, held in self._rules(known):
                if dpid != known.site.place.dpid:
                    self._out.tell(dpid, Remove(known.site.cookie, held))
        known.entry = entry
        if known.has_rules:
            self.cache_doubts += 1
            self.install(known)

    def sent_from_new_mac(self, segment: Segment) -> None:
        known = self._by_client.get(key_of(segment))
        if known and known.client.mac != segment.source.mac:
            self.move(known, segment.source.mac)

    def strand(self, known: Connection, now: float) -> None:
        """Take a connection's rules away, and reset its client and then its broker."""
        site = known.site
        if site and known.closed_at is None:
            if known.syn:
                self.unbind(known)
                self.waiting[known] = None
                return
            stranded = self._stranded(known.client, known.service, known.entry, site.name, now)
            if self._pipeline.mirror:
                copied = End(site.mac, site.address, known.service)
                stranded.mirrored = self._pipeline.end(known.mapped), copied
            self.resets.begin(stranded)
            self.cache_doubts += 1
            self._left_on.setdefault(site.name, []).append(known)
        elif site and known.is_reset_by_broker:
            stranded = self._stranded(known.client, known.service, known.entry, site.name, now)
            stranded.answered = True  # no failover need wait for it
            self.resets.begin(stranded)
        self.forget(known, now)

    def _stranded(self, client: End, service: int, dpid: int, broker: str, now: float) -> Stranded:
        deliver = (Resubmit(self._pipeline.tables.forward),)
        ends = client, self._pipeline.end(service)
        return Stranded(*ends, self.entry_of(client, dpid), deliver, 64, broker, now)

    def clients(self) -> tuple[Client, ...]:
        """Those that take their connection for open, or may: some have yet to be reset."""
        served = (
            Client(*known.client, known.entry, known.site.name)
            for known in self
            if known.site and not known.syn
        )
        return *served, *self.resets.clients()

    def reset_unknown(self, clients: Iterable[Client], now: float) -> None:
        """Reset those of an earlier master's clients whose connections no switch has listed."""
        service = self._pipeline.ports[0]
        reached = next(filter(self._fabric.reaches, self._fabric.switches), ANY_SWITCH)
        for mac, ip, port, listed_at, broker in clients:
            key, dpid = (ip, port, service), reached if listed_at == ANY_SWITCH else listed_at
            if key not in self._by_client and key not in self.resets:
                self.resets.begin(self._stranded(End(mac, ip, port), service, dpid, broker, now))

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
            match, loads = found.match, found.loads
            if not found.cookie & CONNECTION or "metadata" not in loads:
                continue
            if found.table == self._pipeline.tables.taken:
                address, service = packets.ip_text(loads["reg5"]), loads["reg4"]
                mapped = match["reg1"]
            else:
                address, service, mapped = match["ipv4_src"], match["tcp_src"], match["tcp_dst"]
            if (site := sites.get(address)) is None or self._freed.has(site, mapped):
                continue
            ip, port = packets.ip_text(loads["reg2"]), loads["reg1"]
            if (ip, port, service) not in self._by_client:
                client = End(packets.mac_text(loads["metadata"]), ip, port)
                self._unchecked.append(self.take(client, service, site, mapped, now))

    def reconcile(self, dpid: int, dump: Iterable[Found], prune: bool) -> None:
        """Give a switch the connections' rules that it lacks, and take those of no connection."""
        held = {
            (found.table, frozenset(found.match.items())): found
            for found in dump
            if found.cookie & CONNECTION
        }
        for known in self._by_broker.values():
            if known.site and known.has_rules:
                known.entry = self.entry_of(known.client, known.entry)
                for holder, wanted in self._rules(known):
                    if holder == dpid:
                        found = held.pop((wanted.table, frozenset(wanted.match)), None)
                        if found is None or found.cookie != known.site.cookie:
                            self._out.tell(dpid, Add(wanted, known.site.cookie))
        for found in held.values() if prune else ():
            orphan = Rule(found.table, found.priority, tuple(found.match.items()), ())
            self._out.tell(dpid, Remove(found.cookie, orphan))

    def tidy(self, now: float) -> None:
        self._freed.release(now)
        while self._lingering and now - self._lingering[0][0] >= LINGER_S:
            closed_at, known = self._lingering.popleft()
            if known.closed_at == closed_at:
                self.strand(known, now)
        for known in [known for known in self.opening if now - known.since > OPENING_S]:
            if known.is_placed_by_switch:  # the report of its SYN-ACK may have been lost
                self.accept(known)
                self._unchecked.appendleft(known)
            else:
                self.forget(known, now)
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
