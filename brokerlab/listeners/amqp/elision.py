"""Skipping, on a busy standby, the messages that are acked before it would have stored them.

Operations wait for a moment. A publish that can only have reached one queue, its delivery from
that queue and the ack cancel out. Nothing waits once clients may be about to arrive.

The wait grows with the time that consumers take. A fixed one fails at the worst moment: load
slows the consumers, and the standbys then take on all the work that they were spared.
"""

from collections import Counter, deque
from typing import NamedTuple

from brokerlab.listeners.amqp.operations import DeliveryId, Operation, Take
from brokerlab.protocols.amqp.events import Delivered, Published, Queue
from brokerlab.protocols.amqp.message import Message, traits

BUSY_PER_S = 200
"""Below this many publishes a second, replay is immediate."""
PAUSE_S = 1.0
"""A shorter pause does not end the load. An overloaded broker takes its publishes in bursts."""
MAX_STRETCH = 5
"""Of the configured delay."""
_MEASURE_S = 0.1
_MARGIN, _DECAY = 2.0, 0.97


class _Batch(NamedTuple):
    made: float
    operations: list[Operation]
    size: int


class _Count:
    """A point in the feed at which the copy will be counted."""

    def __init__(self) -> None:
        self.skipped: Counter[Queue] = Counter()
        self.next: _Count | None = None


def _is_copied(message: Message) -> bool:
    """Most properties differ from message to message, and are not worth decoding for this."""
    return b"CC" in message.properties and traits(message.properties).copied


class Elision:
    def __init__(self, delay_s: float) -> None:
        self._delay_s = self._wait_s = delay_s
        self._now = self._slowest_s = self._busy_until = 0.0
        self.busy = False
        self._batches: deque[_Batch] = deque()
        self._released = self._filling = 0
        """Batches are numbered; those below `_released` have left."""
        self._waiting: dict[tuple[bytes, bytes], deque[tuple[int, float, Published, _Count]]] = {}
        """With its batch, its time and the next count. One that has left is still followed, to
        time its consumer."""
        self._pairs: dict[DeliveryId, tuple[int, float, Published, _Count, Take, _Count]] = {}
        self._next_count = _Count()
        self._gone: set[int] = set()
        self._counted, self._counted_since = 0, 0.0

    def __bool__(self) -> bool:
        return bool(self._batches)

    def published(self, publish: Published) -> None:
        self._counted += 1
        message = publish.message
        if self.busy and not message.exchange and not _is_copied(message):
            queue = publish.login.vhost, message.routing_key
            if (waiting := self._waiting.get(queue)) is None:
                waiting = self._waiting[queue] = deque()
            waiting.append((self._filling, self._now, publish, self._next_count))

    def delivered(self, delivery: Delivered, take: Take) -> None:
        """The message may be an older one that looks the same, which matters if they expire."""
        waiting = None if take.limited or take.expires else self._waiting.get(delivery.queue)
        if waiting and waiting[0][2].message == delivery.message:
            self._pairs[take.delivery_id] = (*waiting.popleft(), take, self._next_count)

    def settled(self, delivery_ids: list[DeliveryId], acked: bool) -> list[DeliveryId]:
        """Those of the delivery_ids that remain to be settled on the copy."""
        if not self._pairs:
            return delivery_ids
        left = []
        for delivery_id in delivery_ids:
            if (pair := self._pairs.pop(delivery_id, None)) and acked:
                batch, published, publish, count, take, after_delivery = pair
                if self._slowest_s < self._now - published < MAX_STRETCH * self._delay_s:
                    self._slowest_s = self._now - published
                if batch >= self._released:
                    self._gone.add(id(publish))
                    self._gone.add(id(take))
                    while count is not after_delivery and count.next:
                        count.skipped[take.queue] += 1
                        count = count.next
                    continue
            left.append(delivery_id)
        return left

    def count_here(self) -> Counter[Queue]:
        """The messages that are in each queue at this point, and that the copy will never hold.

        It is complete once the operations up to this point have been released.
        """
        count = self._next_count
        self._next_count = count.next = _Count()
        return count.skipped

    def forget(self, queue: Queue) -> None:
        """A queue was deleted or purged: what was published to it will not be delivered."""
        self._waiting.pop(queue, None)

    def release(
        self, fresh: list[Operation], size: int, now: float, hurry: bool
    ) -> tuple[list[Operation], int]:
        """Queue the fresh operations, and return those that are due."""
        self._now = now
        if now - self._counted_since >= _MEASURE_S:
            self._measure(now)
        if hurry:
            self.busy, self._busy_until = False, 0.0
        if fresh:
            self._batches.append(_Batch(now, fresh, size))
            self._filling += 1
        due: list[Operation] = []
        total, gone = 0, self._gone
        while self._batches and (not self.busy or self._batches[0].made + self._wait_s <= now):
            _, operations, size = self._batches.popleft()
            kept = [operation for operation in operations if id(operation) not in gone]
            if len(kept) < len(operations):
                gone.difference_update(map(id, operations))
            due += kept
            total += size * len(kept) // len(operations)
            self._released += 1
        return due, total

    def _measure(self, now: float) -> None:
        rate = self._counted / (now - self._counted_since)
        if rate >= BUSY_PER_S and self._delay_s > 0:
            self._busy_until = now + PAUSE_S
        self.busy = now < self._busy_until
        self._counted, self._counted_since = 0, now
        longest_s = MAX_STRETCH * self._delay_s
        wanted_s = max(self._delay_s, _DECAY * self._wait_s, _MARGIN * self._slowest_s)
        self._wait_s, self._slowest_s = min(wanted_s, longest_s), 0.0
        for queue, waiting in list(self._waiting.items()):
            while waiting and waiting[0][1] < now - longest_s:
                waiting.popleft()
            if not waiting:
                del self._waiting[queue]
