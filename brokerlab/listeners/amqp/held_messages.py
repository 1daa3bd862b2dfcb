"""The messages of one queue that the listener holds unacknowledged.

They are taken with gets: a consumer would compete with real ones, and keep an auto-delete or an
expiring queue alive. They are spread over channels, since acks and requeues get slow behind
many held messages, and closing a channel returns all of its messages at once and in order.
"""

import asyncio
from collections import defaultdict, deque
from collections.abc import Iterable

from brokerlab.listeners.amqp.connection import Got, Line, Refused
from brokerlab.listeners.amqp.definitions import passive_declare
from brokerlab.listeners.amqp.local_broker import LOCKED, NOT_FOUND, Broker
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.codec import M
from brokerlab.protocols.amqp.events import Queue

CHANNEL_LOAD = 512
LANES = 16
"""A channel has one get at its queue at a time, and a queue that confirms to a publisher syncs
between any two. Gets on many channels share each wait."""
GETS_A_LANE = 4

Hold = tuple[Line, int]


class HeldMessages:
    def __init__(self, broker: Broker, queue: Queue) -> None:
        self._broker = broker
        self._queue = queue
        self._held: dict[Line, set[int]] = {}
        self._lanes: dict[int, Line] = {}
        self.spares: dict[int, deque[Hold]] = {}
        """Looked at and not wanted yet, by fingerprint."""
        self.used = self.search_after = 0.0

    @property
    def is_empty(self) -> bool:
        return not any(self._held.values())

    async def fetch(self, count: int, *, in_order: bool = True) -> list[tuple[Hold, Got]]:
        """At most one channel's load. A queue that is gone, or locked, is empty."""
        count = min(count, CHANNEL_LOAD)
        lanes = 1 if in_order else max(1, min(LANES, count // GETS_A_LANE))
        lines = [await self._lane(lane) for lane in range(lanes)]
        if lanes == 1:
            return await self._get(lines[0], count)
        gets = (self._get(line, (count + lane) // lanes) for lane, line in enumerate(lines))
        return [found for some in await asyncio.gather(*gets) for found in some]

    async def _lane(self, number: int) -> Line:
        line = self._lanes.get(number)
        load = CHANNEL_LOAD << len(self._held) // 8
        if line is None or line.failure or len(self._held[line]) >= load:
            line = self._lanes[number] = await self._broker.line(self._queue)
            self._held[line] = set()
        return line

    async def _get(self, line: Line, count: int) -> list[tuple[Hold, Got]]:
        try:
            found = await line.get(self._broker.name(self._queue), count)
        except Refused as refusal:
            if refusal.code not in (NOT_FOUND, LOCKED):
                raise
            return []
        self._held[line].update(got.tag for got in found)
        return [((line, got.tag), got) for got in found]

    def spare(self, fingerprint: int) -> Hold | None:
        while holds := self.spares.get(fingerprint):
            hold = holds.popleft()
            if not holds:
                del self.spares[fingerprint]
            if not hold[0].failure:
                return hold
        return None

    def _by_line(self, holds: Iterable[Hold]) -> dict[Line, list[int]]:
        groups = defaultdict(list)
        for line, tag in holds:
            if line in self._held:
                self._held[line].remove(tag)
                groups[line].append(tag)
        return groups

    def remove(self, holds: Iterable[Hold], *, reject: bool) -> None:
        for line, tags in self._by_line(holds).items():
            method, last = M.NACK if reject else M.ACK, max(tags)
            if not self._held[line] or last < min(self._held[line]):
                line.send(codec.encode(method, last, 1))
            else:
                for tag in tags:
                    line.send(codec.encode(method, tag, 0))

    async def put_back(self, holds: Iterable[Hold]) -> None:
        groups = self._by_line(holds)
        lines = [line for line in self._held if line in groups]
        lanes = [line for line in lines if line in self._lanes.values()]
        for line in [line for line in lines if line not in lanes]:
            await self._return(line, groups[line])
        await asyncio.gather(*(self._return(line, groups[line]) for line in lanes))

    async def _return(self, line: Line, tags: list[int]) -> None:
        if not self._held[line]:
            await self._close(line)
            return
        for tag in sorted(tags):
            line.send(codec.encode(M.NACK, tag, 2))
        await self._heard(line)

    async def _heard(self, line: Line) -> None:
        """Wait until the queue has had what we sent on a channel."""
        try:
            await line.call(passive_declare(self._broker.name(self._queue)))
        except Refused:
            del self._held[line]

    async def settled(self) -> None:
        for line in [line for line in self._held if not line.failure]:
            await self._heard(line)

    async def put_spares_back(self) -> None:
        spares, self.spares = self.spares, {}
        await self.put_back(hold for holds in spares.values() for hold in holds)

    async def _close(self, line: Line) -> None:
        del self._held[line]
        self._lanes = {number: other for number, other in self._lanes.items() if other is not line}
        await line.close()

    async def tidy(self) -> None:
        for line, held in list(self._held.items()):
            if line.failure or not (held or line in self._lanes.values()):
                await self._close(line)

    async def close(self) -> None:
        self.spares = {}
        for line in list(self._held):
            await self._close(line)
