"""What the controller does with the segments of a connection that switches send to it.

A SYN waits for a broker and is then passed on, unless a switch has placed it already. It is kept
until a broker accepts, and only then is there a rule that leads back to the client. So a refusal
never reaches the client, and the SYN can be offered to the next broker.
"""

from collections import deque
from collections.abc import Callable, Collection

from brokerlab.controller_apps.fabric.switching import Fabric
from brokerlab.controller_apps.openflow.rules import Outbox, PacketIn, Resubmit, Send
from brokerlab.controller_apps.virtual_ip.connections import Connection, Connections
from brokerlab.controller_apps.virtual_ip.pipeline import BrokerLocation, Pipeline
from brokerlab.controller_apps.virtual_ip.probes import OUR_TTL
from brokerlab.controller_apps.virtual_ip.resets import Key, key_of
from brokerlab.formats.events.controller import ConnectionRefused
from brokerlab.protocols import packets
from brokerlab.protocols.packets import ACK, FIN, RST, SYN, Segment

PLACING_S = 1.0
MAX_EARLY_FRAMES = 4
SYN_TIMEOUT_S = 1.0
"""After this long, hosts send a lost SYN or SYN-ACK again by themselves."""
MAX_OPENING = 8192
STUCK_S = 1.0
"""A cache that has not followed a connection's rules by then may never do so."""


def _acks_syn(segment: Segment, known: Connection) -> bool:
    return (segment.ack - 1) % 2**32 == known.first_seq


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

    def placed_by_switch(
        self, packet: PacketIn, syn: Segment, site: BrokerLocation, now: float
    ) -> Connection:
        self._table.resets.cancel(key_of(syn))
        _, early = self._placing.pop(key_of(syn), (now, []))
        known, mapped = self._table.find(syn), packet.registers["reg1"]
        if known is None or (known.site, known.mapped) != (site, mapped):
            known = self._table.take(syn.source, syn.target.port, site, mapped, now)
            known.first_seq = syn.seq
            self._await_answer(known, packet)
        else:
            self._syn_passed(known, packet, syn, now)
        for frame in early:
            self._table.pass_on(known, frame, to_client=False)
        return known

    def _syn_passed(self, known: Connection, packet: PacketIn, syn: Segment, now: float) -> None:
        if syn.seq != known.first_seq:
            self._table.reopen(known, syn.seq, now)
            self._await_answer(known, packet)
        elif known.syn:
            known.since = now

    def _await_answer(self, known: Connection, syn: PacketIn) -> None:
        known.syn, known.is_placed_by_switch = syn.frame, True
        self._table.opening[known] = None

    def reported(self, packet: PacketIn, segment: Segment, now: float) -> None:
        """Take note of a SYN, SYN-ACK, FIN or reset that the switch has also passed on."""
        known, is_request = self._table.find(segment), segment.flags & (SYN | ACK) == SYN
        if known is None and is_request and len(self._placing) < MAX_OPENING:
            self._placing.setdefault(key_of(segment), (now, []))
        if known is None or known.site is None or not known.has_rules:
            return
        if is_request:
            self._syn_passed(known, packet, segment, now)
        elif known.syn:
            if segment.flags & SYN and known in self._table.opening and _acks_syn(segment, known):
                self._accept(known, packet, now)
        elif segment.flags & RST:
            if known.closed_at is None and segment.source.ip == known.site.address:
                known.is_reset_by_broker = True
            self._table.close(known, now)
        elif segment.flags & FIN:
            known.finished.add(f"{segment.source.ip}:{segment.source.port}")
            if len(known.finished) == 2:
                self._table.close(known, now)

    def missed(
        self, packet: PacketIn, segment: Segment, slots: Collection[BrokerLocation], now: float
    ) -> bool:
        """Handle a segment, not a client's SYN, that matched no rule. True if a broker refused.

        `slots` are the brokers that switches may choose at present.
        """
        known = self._table.find(segment)
        from_broker = segment.target.port not in self._pipeline.ports
        opening = known if known in self._table.opening else None
        if opening and from_broker:
            return self._answered(opening, packet, segment, slots, now)
        if opening and segment.flags & RST:
            if (segment.seq - 1) % 2**32 == opening.first_seq:
                self._table.forget(opening, now)
        elif opening and not opening.has_rules:
            if segment.flags & ACK:  # the switch passed a SYN-ACK just before its broker's eviction
                self._table.forget(opening, now)
                self._reset(packet, segment)
        elif known and known.has_rules:
            if segment.flags & SYN and known.first_seq is None:
                return False  # no controller has let it in yet, and its client will ask again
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

    def _answered(
        self,
        known: Connection,
        packet: PacketIn,
        segment: Segment,
        slots: Collection[BrokerLocation],
        now: float,
    ) -> bool:
        assert known.site
        if not _acks_syn(segment, known):
            if not segment.flags & RST:  # the broker remembers an older user of this port
                self._reset(packet, segment)
                self._table.pass_on(known, known.syn, to_client=False)
        elif segment.flags & RST:
            known.refused_by.add(known.site.name)
            self._table.strand(known, now)
            return True
        elif known.is_placed_by_switch and known.site not in slots:
            self._table.strand(known, now)  # it must wait like those that came a moment later
        elif segment.flags & SYN:
            self._table.install(known)
            self._table.pass_on(known, packet.frame, to_client=True)
            self._accept(known, packet, now)
        return False

    def _accept(self, known: Connection, syn_ack: PacketIn, now: float) -> None:
        self._accepted.append((now, known, syn_ack.frame))
        self._table.accept(known)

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
