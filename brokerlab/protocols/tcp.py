"""TCP reassembly: packets in, each connection's bytes out, in an order that respects cause.

A segment that arrives early waits, as it does at its receiver. A *gap* is something else: bytes
that their receiver has acknowledged and that we never saw. They will not be sent again, so a
packet that shows a gap is handed back, and the caller repairs the gap or abandons the stream.
"""

import struct
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Final, NamedTuple, Protocol

from brokerlab.formats.control import END_MARKER_FLAGS

FIN: Final = 0x01
SYN: Final = 0x02
RST: Final = 0x04
ACK: Final = 0x10
CLIENT: Final = 0
BROKER: Final = 1
"""Who sent a segment."""
CRAFTED_TTL: Final = 1
"""Marks a segment that a controller or a listener made up."""
UNTAPPED_MARK = 0xB1AC
"""As a socket's SO_MARK, it keeps a lab's tap from opening the connection's TLS."""
MAX_EARLY_BYTES = 16 << 20
REMEMBERED_STREAMS = 20_000

_MASK: Final = 0xFFFFFFFF
_HALF: Final = 1 << 31
_NEAR: Final = 1 << 25
_read_ip: Final = struct.Struct("!BxH4xB3xII").unpack_from
_read_tcp: Final = struct.Struct("!HHIIBBH").unpack_from


class Segment:
    def __init__(self, packet: bytes, port: int) -> None:
        """Raises struct.error if the IP packet ends inside a header."""
        ip: tuple[int, int, int, int, int] = _read_ip(packet)
        first, length, ttl, source, target = ip
        start = (first & 15) * 4
        tcp: tuple[int, int, int, int, int, int, int] = _read_tcp(packet, start)
        from_port, to_port, self.seq, self.ack, words, self.flags, self.window = tcp
        is_from_client = to_port == port
        self.side = CLIENT if is_from_client else BROKER
        self.flow_key = target << 16 | from_port if is_from_client else source << 16 | to_port
        """The broker's address and the client's port. One stream at a time has it."""
        self.crafted = ttl == CRAFTED_TTL
        self.payload = packet[start + (words >> 4) * 4 : length or len(packet)]


def parse(packet: bytes, port: int) -> Segment | None:
    try:
        return Segment(packet, port)
    except struct.error:
        return None


def ahead(a: int, b: int) -> int:
    """How far sequence number `a` lies after `b`; negative if before."""
    return ((a - b + _HALF) & _MASK) - _HALF


def flow_key_of(stream: int) -> int:
    return stream >> 32


def origin_of(stream: int) -> int:
    """The address of the stream's broker."""
    return stream >> 48


@dataclass(slots=True)
class Stream:
    id: int
    """Its flow key and the client's first sequence number: the same for every observer."""
    next: list[int]
    """For each side, the sequence number that comes next. -1 until the broker has answered."""
    early: list[dict[int, bytes]] = field(default_factory=lambda: [{}, {}])
    fin: list[int] = field(default_factory=lambda: [-1, -1])
    stalled: bool = False
    """The client has stopped reading, so the broker may hold bytes that we cannot see."""
    ended: bool = False


class StreamPosition(NamedTuple):
    """How far another observer has followed a stream."""

    stream: int
    client: int
    broker: int
    ended: bool


class Gap(NamedTuple):
    flow_key: int
    side: int
    until: int
    """The sequence number up to which that side's bytes are needed."""
    in_flight: bool = False
    """The broker has sent them, but nothing shows that its client has them."""


class Reader(Protocol):
    def opened(self, stream: int) -> None: ...
    def received(self, stream: int, side: int, data: bytes) -> None: ...
    def closed(self, stream: int, failed: bool) -> None:
        """`failed`: the stream was cut short, and not ended by one of its two hosts."""


class Reassembler:
    def __init__(self, port: int, reader: Reader, *, joins: bool = False) -> None:
        """With `joins`, a run of segments from one sender reaches the reader as one piece."""
        self._port = port
        self._reader = reader
        self._joins = joins
        self._run: list[bytes] = []
        self._run_stream = self._run_side = 0
        self.live: dict[int, Stream] = {}
        """By flow key."""
        self.past: OrderedDict[int, StreamPosition] = OrderedDict()
        """Where the latest streams ended, by id."""
        self._last: dict[int, StreamPosition] = {}
        self.end_markers: dict[int, int] = {}
        """By broker's address: the newest eviction behind which no copy is on its way."""
        self.hung_up = 0
        """The newest stream that its client closed with a FIN. A failover can cause a reset."""

    def feed(self, packet: bytes) -> Gap | None:
        """Take a packet in, unless it shows a gap."""
        return self.feed_all([packet])[1]

    def feed_all(self, packets: list[bytes], start: int = 0) -> tuple[int, Gap | None]:
        """Take packets in until one shows a gap. Returns the place of the first that is left."""
        gap, at = None, start
        while at < len(packets):
            segment = parse(packets[at], self._port)
            gap = None if segment is None else self._take(segment)
            if gap is not None:
                break
            at += 1
        self._end_run()
        return at, gap

    def _pass_on(self, stream: Stream, side: int, data: bytes) -> None:
        if stream.id != self._run_stream or side != self._run_side:
            self._end_run()
            self._run_stream, self._run_side = stream.id, side
        self._run.append(data)
        if not self._joins:
            self._end_run()

    def _end_run(self) -> None:
        if self._run:
            data, self._run = b"".join(self._run), []
            self._reader.received(self._run_stream, self._run_side, data)

    def _take(self, segment: Segment) -> Gap | None:
        flow_key, side, flags = segment.flow_key, segment.side, segment.flags
        seq, ack, payload = segment.seq, segment.ack, segment.payload
        stream = self.live.get(flow_key)
        if segment.crafted:
            if flags & RST:
                return self._reset_by_controller(stream, segment)
            if flags == END_MARKER_FLAGS:
                self.end_markers[flow_key >> 16] = seq
            return None
        if flags & SYN:
            return self._handshake(stream, segment)
        if stream is None:
            return self._stray(segment)
        expected = stream.next
        if expected[BROKER] < 0:
            if not flags & RST:
                return Gap(flow_key, BROKER, seq if side == BROKER else ack)
            self.end(stream)
            return None
        offset = ahead(seq, expected[side]) if seq != expected[side] else 0
        if not -_NEAR < offset < _NEAR:
            return self._stray(segment)
        if flags & ACK and ack != expected[1 - side] and 0 < ahead(ack, expected[1 - side]) < _NEAR:
            return Gap(flow_key, 1 - side, ack)
        if flags & RST:
            self.end(stream)
            return None
        if side == CLIENT:
            stream.stalled = not segment.window
        if flags & FIN:
            stream.fin[side] = (seq + len(payload)) & _MASK
        if payload and offset == 0 and not stream.early[side]:
            expected[side] = (seq + len(payload)) & _MASK
            self._pass_on(stream, side, payload)
        elif payload:
            self._place(stream, side, seq, payload)
        if stream.fin[side] == expected[side]:
            expected[side] = (expected[side] + 1) & _MASK
            if side == BROKER:
                self.end(stream)
        return None

    def _handshake(self, stream: Stream | None, segment: Segment) -> Gap | None:
        first = segment.seq if segment.side == CLIENT else (segment.ack - 1) & _MASK
        name = segment.flow_key << 32 | first
        if stream is None or stream.id != name:
            # A SYN that a broker refused, or that found it dead, may be sent to it again.
            if name in self.past and self.past[name].broker >= 0:
                return None
            # Only the broker's answer shows that the flow key's last stream is over.
            if stream and stream.next[BROKER] >= 0 and segment.side == CLIENT:
                return None
            if stream:
                self.end(stream)
            self._end_run()
            stream = self.live[segment.flow_key] = Stream(name, [(first + 1) & _MASK, -1])
            self._reader.opened(name)
        if segment.side == BROKER and stream.next[BROKER] < 0:
            stream.next[BROKER] = (segment.seq + 1) & _MASK
        return None

    def _stray(self, segment: Segment) -> Gap | None:
        """Data from a broker shows a stream whose start we missed, unless it is a late repeat."""
        if segment.side == CLIENT or not segment.payload or segment.flags & RST:
            return None
        last = self._last.get(segment.flow_key)
        if last and last.broker >= 0 and abs(ahead(segment.seq, last.broker)) < _NEAR:
            return None
        return Gap(segment.flow_key, BROKER, segment.seq)

    def _reset_by_controller(self, stream: Stream | None, segment: Segment) -> Gap | None:
        """With ACK, it says how much of the broker's bytes the stranded client has."""
        if stream is None or segment.side != CLIENT:
            return None
        if abs(ahead(segment.seq, stream.next[CLIENT])) > _NEAR:
            return None
        received = stream.next[BROKER]
        if segment.flags & ACK and received >= 0 and 0 < ahead(segment.ack, received) < _NEAR:
            return Gap(segment.flow_key, BROKER, segment.ack)
        self.end(stream, failed=True)
        return None

    def _place(self, stream: Stream, side: int, seq: int, payload: bytes) -> None:
        early = stream.early[side]
        if len(payload) > len(early.get(seq, b"")):
            early[seq] = payload
        if ahead(seq, stream.next[side]) > 0:
            if len(early) % 256 == 0 and sum(map(len, early.values())) > MAX_EARLY_BYTES:
                early.clear()  # if they were real, an acknowledgement will show the gap
            return
        base = stream.next[side]
        for start in sorted(early, key=lambda start: ahead(start, base)):
            seen = ahead(stream.next[side], start)
            if seen < 0:
                break
            if fresh := early.pop(start)[seen:]:
                stream.next[side] = (stream.next[side] + len(fresh)) & _MASK
                self._pass_on(stream, side, fresh)

    def check(self, position: StreamPosition) -> Gap | None:
        """Compare with a broker's own listener, which shows gaps that no packet follows."""
        if position.stream in self.past or position.broker < 0:
            return None
        flow_key = flow_key_of(position.stream)
        stream = self.live.get(flow_key)
        if stream is None or stream.id != position.stream:
            return Gap(flow_key, BROKER, position.broker)
        lacks_client_bytes = ahead(position.client, stream.next[CLIENT]) > 0
        if stream.next[BROKER] < 0:
            return Gap(flow_key, BROKER, position.broker, in_flight=not lacks_client_bytes)
        if lacks_client_bytes:
            return Gap(flow_key, CLIENT, position.client)
        if ahead(position.broker, stream.next[BROKER]) > 0:
            return Gap(flow_key, BROKER, position.broker, in_flight=True)
        if position.ended:
            self.end(stream)
        return None

    def end(self, stream: Stream, *, failed: bool = False) -> None:
        self._end_run()
        stream.ended = True
        if stream.fin[CLIENT] >= 0:
            self.hung_up = stream.id
        del self.live[flow_key_of(stream.id)]
        self.remember(self.position(stream))
        self._reader.closed(stream.id, failed)

    def abandon(self, gap: Gap) -> None:
        """Give up the stream with a gap, and ignore the rest of it."""
        if stream := self.live.get(gap.flow_key):
            self.end(stream, failed=True)
        if gap.side == BROKER:
            self.remember(StreamPosition(gap.flow_key << 32, 0, gap.until, True))

    def remember(self, position: StreamPosition) -> None:
        self.past[position.stream] = self._last[flow_key_of(position.stream)] = position
        if len(self.past) > REMEMBERED_STREAMS:
            _, oldest = self.past.popitem(last=False)
            if self._last.get(flow_key_of(oldest.stream)) is oldest:
                del self._last[flow_key_of(oldest.stream)]

    @staticmethod
    def position(stream: Stream) -> StreamPosition:
        return StreamPosition(stream.id, stream.next[CLIENT], stream.next[BROKER], stream.ended)

    def positions(self) -> list[StreamPosition]:
        return [self.position(stream) for stream in self.live.values()]

    def positions_at(self, origin: int) -> list[StreamPosition]:
        """Those of the streams of the broker with this address."""
        return [self.position(each) for key, each in self.live.items() if key >> 16 == origin]

    def origins(self) -> set[int]:
        """The addresses of the brokers that have streams."""
        return {flow_key >> 16 for flow_key in self.live}

    def resume(self, positions: list[StreamPosition]) -> None:
        """Carry on from where another observer stood."""
        for position in positions:
            if position.ended:
                self.remember(position)
            else:
                self.live[flow_key_of(position.stream)] = Stream(
                    position.stream, [position.client, position.broker]
                )
