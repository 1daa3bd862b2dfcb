"""The newest captured packets, kept to repair other listeners' gaps."""

from collections import deque

from brokerlab.protocols.tcp import (
    FIN,
    RST,
    SYN,
    Gap,
    Segment,
    StreamPosition,
    ahead,
    flow_key_of,
    parse,
)

KEEP_S = 5.0


class RepairBuffer:
    def __init__(self, port: int, limit: int) -> None:
        self._port = port
        self._limit = limit
        self._batches: deque[tuple[float, int, list[bytes]]] = deque()
        self._bytes = 0

    def add(self, packets: list[bytes], now: float) -> None:
        size = sum(map(len, packets))
        self._batches.append((now, size, packets))
        self._bytes += size
        self.trim(now)

    def trim(self, now: float) -> None:
        batches = self._batches
        while batches and (self._bytes > self._limit or batches[0][0] < now - KEEP_S):
            self._bytes -= batches.popleft()[1]

    def missing(self, gap: Gap, positions: list[StreamPosition], since: float) -> list[bytes]:
        """What is new to one who stands at `positions`, up to the last packet that `gap` needs.

        Other streams' packets come along in their order: a delivery must not be repaired ahead of
        the publish that caused it.
        """
        standing = {
            flow_key_of(position.stream): (position.client, position.broker)
            for position in positions
        }
        found: list[bytes] = []
        needed = 0
        for packet in (p for at, _, packets in self._batches if at >= since for p in packets):
            segment = parse(packet, self._port)
            if segment is None or segment.crafted:
                continue
            if segment.flags & SYN:
                standing.pop(segment.flow_key, None)
            elif not _is_new(segment, standing.get(segment.flow_key)):
                continue
            found.append(packet)
            if (segment.flow_key, segment.side) == gap[:2] and (
                segment.flags & SYN or ahead(segment.seq, gap.until) < 0
            ):
                needed = len(found)
        return found[:needed]


def _is_new(segment: Segment, standing: tuple[int, int] | None) -> bool:
    if segment.flags & (FIN | RST) or (segment.payload and standing is None):
        return True
    if standing is None or not segment.payload:
        return False
    known = standing[segment.side]
    return known < 0 or ahead(segment.seq + len(segment.payload), known) > 0
