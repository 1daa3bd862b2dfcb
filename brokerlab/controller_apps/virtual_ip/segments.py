"""What the controller does with the segments of a connection that switches send to it.

A SYN waits for a broker, and is then passed on. Rules are added only when the broker accepts, so a
refusal never reaches the client and a half-open connection costs the switch nothing.
"""

from collections import deque
from collections.abc import Callable, Collection

from brokerlab.controller_apps.fabric.switching import Fabric
from brokerlab.controller_apps.openflow.rules import Outbox, PacketIn, Resubmit, Send
from brokerlab.controller_apps.virtual_ip.connections import Connection, Connections
from brokerlab.controller_apps.virtual_ip.pipeline import BrokerLocation, Pipeline
from brokerlab.controller_apps.virtual_ip.probes import OUR_TTL
from brokerlab.controller_apps.virtual_ip.resets import Key, key_of
from brokerlab.formats.events.controller import ConnectionOpened, ConnectionRefused
from brokerlab.protocols import packets
from brokerlab.protocols.packets import ACK, FIN, RST, SYN, Segment

PLACING_S = 1.0
MAX_EARLY_FRAMES = 4
SYN_TIMEOUT_S = 1.0
"""After this long, hosts send a lost SYN or SYN-ACK again by themselves."""
MAX_OPENING = 8192
STUCK_S = 1.0
"""A cache that has not followed a connection's rules by then may never do so."""


class Segments:
    def __init__(
        self,
        table: Connections,
        pipeline: Pipeline,
        fabric: Fabric,
        sites: Callable[[], list[BrokerLocation]],
        out: Outbox,
    ) -> None:
        self._table = table
        self._pipeline = pipeline
        self._fabric = fabric
        self._sites = sites
        self._out = out
        self._placing: dict[Key, tuple[float, list[bytes]]] = {}
        """SYNs that a switch is placing, each with what its client has sent since. The client's
        switch can report those frames before the broker's switch has reported its choice."""
        self._accepted: deque[tuple[float, Connection, bytes]] = deque()
        """The latest SYN-ACKs."""
        self._doubted_at = float("-inf")

    def requested(
        self, packet: PacketIn, syn: Segment, usable: Collection[str], now: float
    ) -> None:
        """Take a client's SYN that the switch has not passed on."""
        self._table.resets.cancel(key_of(syn))
        self._placing.pop(key_of(syn), None)
        known = self._table.find(syn)
        if known and known.first_seq == syn.seq and known.closed_at is None:
            known.since = now
            if known not in self._table.waiting:
                self._table.pass_on(known, packet.frame, to_client=False)
            return
        if known and known.has_rules and known.site and known.site.name in usable:
            self._table.reopen(known, syn.seq, now)
        else:
            if known:
                self._table.forget(known, now)
            if len(self._table.opening) >= MAX_OPENING:
                return
            known = self._table.add(syn.source, syn.target.port, packet.place.dpid, now)
            known.first_seq = syn.seq
        known.syn = packet.frame
        self._table.opening[known] = self._table.waiting[known] = None

    def release(self, known: Connection) -> None:
        del self._table.waiting[known]
        self._table.pass_on(known, known.syn, to_client=False)

    def refuse(self, known: Connection, now: float) -> None:
        syn = packets.parse(known.syn)
        assert isinstance(syn, Segment)
        refusal = syn._replace(target=self._pipeline.end(known.service)).reset()
        deliver = (Resubmit(self._pipeline.tables.forward),)
        self._out.tell(known.entry, Send(refusal.frame(), deliver))
        self._out.emit(ConnectionRefused(known.client.ip, known.client.port))
        self._table.forget(known, now)

    def placed_by_switch(self, syn: Segment, site: BrokerLocation, mapped: int, now: float) -> None:
        self._table.resets.cancel(key_of(syn))
        _, early = self._placing.pop(key_of(syn), (now, []))
        known = self._table.find(syn)
        if known is None or (known.site, known.mapped) != (site, mapped):
            known = self._table.take(syn.source, syn.target.port, site, mapped, now)
            known.first_seq = syn.seq
            self._out.emit(ConnectionOpened(known.client.ip, known.client.port, site.name))
        for frame in early:
            self._table.pass_on(known, frame, to_client=False)

    def reported(self, segment: Segment, now: float) -> None:
        """Take note of a SYN, FIN or reset that the switch has also passed on by itself."""
        known = self._table.find(segment)
        if known is None and segment.flags & SYN and len(self._placing) < MAX_OPENING:
            self._placing.setdefault(key_of(segment), (now, []))
        if known is None or known.site is None or not known.has_rules or known.syn:
            return
        if segment.flags & RST:
            if known.closed_at is None and segment.source.ip == known.site.address:
                known.is_reset_by_broker = True
            self._table.close(known, now)
        elif segment.flags & FIN:
            known.finished.add(f"{segment.source.ip}:{segment.source.port}")
            if len(known.finished) == 2:
                self._table.close(known, now)
        elif segment.flags & SYN and segment.seq != known.first_seq:
            self._table.reopen(known, segment.seq, now)
            self._out.emit(ConnectionOpened(known.client.ip, known.client.port, known.site.name))

    def missed(self, packet: PacketIn, segment: Segment, now: float) -> bool:
        """Handle a segment, not a client's SYN, that matched no rule. True if a broker refused."""
        known = self._table.find(segment)
        from_broker = segment.target.port not in self._pipeline.ports
        if known and known.syn and known.closed_at is None:
            if from_broker:
                return self._answered(known, packet, segment, now)
            if segment.flags & RST and (segment.seq - 1) % 2**32 == known.first_seq:
                self._table.forget(known, now)
        elif known and known.has_rules:
            # The switch's cache is behind its rules, or it has not been given them yet.
            self._reinstall(known, packet.place.dpid, now)
            self._table.pass_on(known, packet.frame, to_client=from_broker)
        elif placing := self._placing.get(key_of(segment)):
            if len(placing[1]) < MAX_EARLY_FRAMES:
                placing[1].append(packet.frame)
        else:
            stranded = self._table.resets.heard(segment, now)
            if not segment.flags & RST:
                self._reset(packet, segment)
            if stranded and stranded.mirrored and segment.flags & ACK:
                # How far the client got, so that listeners know if their copy ends there.
                last_word = Segment(*stranded.mirrored, RST | ACK, segment.seq, segment.ack)
                self.show_listeners(stranded.broker, last_word)
        return False

    def missed_in_chain(self, packet: PacketIn, segment: Segment, now: float) -> None:
        """Deliver a broker's segment that passed the chain and found no rule for its client."""
        known = self._table.find(segment)
        if known and known.has_rules:
            dpid = packet.place.dpid
            self._reinstall(known, dpid, now)
            self._out.tell(dpid, Send(packet.frame, (Resubmit(self._pipeline.tables.forward),)))

    def _reinstall(self, known: Connection, dpid: int, now: float) -> None:
        self._table.install(known, only=dpid)
        if now - max(known.since, self._doubted_at) > STUCK_S:
            self._doubted_at = now
            self._table.cache_doubts += 1

    def repeat_syns(self) -> None:
        """Send again those that no broker has answered."""
        for known in self._table.opening:
            if known.site and known not in self._table.waiting:
                self._table.pass_on(known, known.syn, to_client=False)

    def repeat_syn_acks(self) -> None:
        """Send again those that their brokers would not yet repeat."""
        for _, known, syn_ack in self._accepted:
            if known.has_rules and known.closed_at is None and not known.syn:
                self._table.pass_on(known, syn_ack, to_client=True)

    def tidy(self, now: float) -> None:
        while self._accepted and now - self._accepted[0][0] >= SYN_TIMEOUT_S:
            self._accepted.popleft()
        self._placing = {k: held for k, held in self._placing.items() if now - held[0] < PLACING_S}

    def _answered(self, known: Connection, packet: PacketIn, segment: Segment, now: float) -> bool:
        assert known.site
        if (segment.ack - 1) % 2**32 != known.first_seq:
            if not segment.flags & RST:  # the broker remembers an older user of this port
                self._reset(packet, segment)
                self._table.pass_on(known, known.syn, to_client=False)
        elif segment.flags & RST:
            known.refused_by.add(known.site.name)
            self._table.unbind(known)
            self._table.waiting[known] = None
            return True
        elif segment.flags & SYN:
            if not known.has_rules:
                self._table.install(known)
            self._table.pass_on(known, packet.frame, to_client=True)
            self._accepted.append((now, known, packet.frame))
            known.syn = b""
            del self._table.opening[known]
            self._table.waiting.pop(known, None)
            self._out.emit(ConnectionOpened(known.client.ip, known.client.port, known.site.name))
        return False

    def _reset(self, packet: PacketIn, segment: Segment) -> None:
        answer = segment._replace(target=self._pipeline.end(segment.target.port)).reset()
        from_client = segment.target.port in self._pipeline.ports
        self._out.send(packet.place, answer.frame() if from_client else answer.frame(OUR_TTL))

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
