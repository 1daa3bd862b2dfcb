"""Sparing a busy standby the messages that are gone before it would have stored them.

Operations wait for a moment. A publish that can only have reached one queue, its delivery from
that queue and the ack cancel out. Nothing waits once clients may be about to arrive.
"""

from collections import deque
from typing import NamedTuple

from brokerlab.listeners.amqp.events import Delivered, Published, Queue
from brokerlab.listeners.amqp.message import traits
from brokerlab.listeners.amqp.operations import Claim, Operation, Take

BUSY_PER_S = 200
"""Below this many publishes a second, replay is immediate."""
_MEASURE_S = 0.1


class _Batch(NamedTuple):
    due: float
    operations: list[Operation]
    size: int


class Elision:
    def __init__(self, delay_s: float) -> None:
        self._delay_s = delay_s
        self.busy = False
        self._batches: deque[_Batch] = deque()
        self._released = self._filling = 0
        """Batches are numbered; those below `_released` have left."""
        self._waiting: dict[tuple[bytes, bytes], deque[tuple[int, Published]]] = {}
        self._pairs: dict[Claim, tuple[int, Published, Take]] = {}
        self._gone: set[int] = set()
        self._counted, self._counted_since = 0, 0.0

    def __bool__(self) -> bool:
        return bool(self._batches)

    def published(self, publish: Published) -> None:
        self._counted += 1
        message = publish.message
        if self.busy and not message.exchange and not traits(message.properties).copied:
            queue = publish.login.vhost, message.routing_key
            if queue not in self._waiting:
                self._waiting[queue] = deque()
            self._waiting[queue].append((self._filling, publish))

    def delivered(self, delivery: Delivered, take: Take) -> None:
        waiting = self._waiting.get(delivery.queue)
        if waiting and not take.limited and waiting[0][1].message == delivery.message:
            self._pairs[take.claim] = (*waiting.popleft(), take)

    def settled(self, claims: list[Claim], acked: bool) -> list[Claim]:
        """Those of the claims that remain to be settled on the copy."""
        if not self._pairs:
            return claims
        left = []
        for claim in claims:
            pair = self._pairs.pop(claim, None)
            if pair and acked and pair[0] >= self._released:
                self._gone.add(id(pair[1]))
                self._gone.add(id(pair[2]))
            else:
                left.append(claim)
        return left

    def forget(self, queue: Queue) -> None:
        """A queue was deleted or purged: what was published to it will not be delivered."""
        self._waiting.pop(queue, None)

    def release(
        self, fresh: list[Operation], size: int, now: float, hurry: bool
    ) -> tuple[list[Operation], int]:
        """Queue the fresh operations, and return those that are due."""
        if now - self._counted_since >= _MEASURE_S:
            rate = self._counted / (now - self._counted_since)
            self.busy = rate >= BUSY_PER_S and self._delay_s > 0
            self._counted, self._counted_since = 0, now
        self.busy &= not hurry
        if fresh:
            self._batches.append(_Batch(now + self._delay_s, fresh, size))
            self._filling += 1
        due: list[Operation] = []
        total, gone = 0, self._gone
        while self._batches and (not self.busy or self._batches[0].due <= now):
            _, operations, size = self._batches.popleft()
            kept = [operation for operation in operations if id(operation) not in gone]
            if len(kept) < len(operations):
                gone.difference_update(map(id, operations))
            due += kept
            total += size * len(kept) // len(operations)
            self._released += 1
        if due:
            self._expire()
        return due, total

    def _expire(self) -> None:
        for queue, waiting in list(self._waiting.items()):
            while waiting and waiting[0][0] < self._released:
                waiting.popleft()
            if not waiting:
                del self._waiting[queue]
