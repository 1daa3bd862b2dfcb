"""The messages of one queue that the listener holds unacknowledged.

They are taken with gets: a consumer would compete with real ones, and keep an auto-delete or an
expiring queue alive. A quorum queue is read with a brief consumer, since each get costs it a
sync, and it refuses gets if it has a single active consumer. So is the whole
of a long classic queue that has no consumers, which is several times as fast.

They are spread over channels, since acks and requeues get slow behind many held messages, and
closing a channel returns all of its messages to a classic queue at once and in order.
"""

import asyncio
import math
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator

from brokerlab.listeners.amqp.connection import (
    ACCESS_REFUSED,
    LOCKED,
    NOT_FOUND,
    BrokerChannel,
    Fetched,
    Refused,
)
from brokerlab.listeners.amqp.definitions import passive_declare
from brokerlab.listeners.amqp.local_copy import LocalCopy
from brokerlab.listeners.amqp.queue_settings import CLASSIC, QUORUM, QueueSettings
from brokerlab.listeners.replica import Diverged
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.codec import M
from brokerlab.protocols.amqp.events import Queue
from brokerlab.protocols.amqp.message import Message, times_returned, without_header

CHANNEL_LOAD = 512
LANES = 16
"""A channel has one get at its queue at a time, and a queue that confirms to a publisher syncs
between any two. Gets on many channels share each wait."""
GETS_A_LANE = 4
MIN_CONSUMED = 16
"""Fewer messages of a quorum queue are taken faster with gets."""
CONSUME_S = 1.0
MIN_DIVERTED, MAX_DIVERTED = 4, 2000
"""Bounds on a diversion's prefetch. A quorum queue gives no consumer more."""
READ_PATIENCE_S = 30.0
BATCH_BYTES = 1 << 20
"""Of messages that are published anew at once. An alarm keeps them held until it clears."""


class Hold:
    """Identifies a held message. It keeps the content only if that may be published again."""

    __slots__ = ("channel", "message", "tag")

    def __init__(self, fetched: Fetched, keep: bool) -> None:
        self.channel, self.tag = fetched.channel, fetched.tag
        self.message = fetched.message if keep else None


def as_published(message: Message, settings: QueueSettings) -> Message:
    """A delivered message without the count that a quorum queue has added."""
    if settings.type != QUORUM:
        return message
    properties = message.properties
    for header in (b"x-delivery-count", b"x-acquired-count"):
        properties = without_header(properties, header)
    return Message(message.exchange, message.routing_key, properties, message.body)


class HeldMessages:
    def __init__(self, copy: LocalCopy, queue: Queue, *, as_a_whole: bool = False) -> None:
        """With `as_a_whole`, all of the queue is read and then put back, and none is settled."""
        self._as_a_whole = as_a_whole
        self._copy = copy
        self._broker = copy.broker
        self._queue = queue
        self._settings = copy.catalog.settings(queue)
        self._held: dict[BrokerChannel, dict[int, Hold]] = {}
        self._lanes: dict[int, BrokerChannel] = {}
        self._reached_end = False
        self._diversion: BrokerChannel | None = None
        self._diversion_prefetch = 0
        self._being_published: set[Hold] = set()
        self._turn = asyncio.Lock()
        self.prefetched: dict[int, deque[Hold]] = {}
        """Looked at and not wanted yet, by fingerprint."""
        self.used = self.search_after = 0.0

    @property
    def is_empty(self) -> bool:
        return not any(self._held.values())

    @property
    def republishes(self) -> bool:
        """Whether putting back takes publishes, which an alarm blocks."""
        return self._settings.limits_deliveries

    def count(self) -> int:
        return sum(map(len, self._held.values()))

    def oldest(self) -> Hold | None:
        return next((hold for some in self._held.values() for hold in some.values()), None)

    async def fetch(self, count: int, *, in_order: bool = True) -> list[tuple[Hold, Fetched]]:
        """At most one channel's load. A queue that is gone, locked or a stream is empty."""
        self._settings = await self._copy.settings(self._queue)
        fetching = self._fetch(min(count, CHANNEL_LOAD), in_order)
        if not self._settings.limits_deliveries:
            return await fetching

        async def in_turn() -> list[tuple[Hold, Fetched]]:
            async with self._turn:
                return await fetching

        # Messages that arrived after a cancellation could only be returned at a cost.
        return await self._broker.finish(in_turn())

    async def _fetch(self, count: int, in_order: bool) -> list[tuple[Hold, Fetched]]:
        settings, self._reached_end = self._settings, True
        if not settings.is_replicated:
            return []
        if settings.type == QUORUM and (settings.single_active or count >= MIN_CONSUMED):
            counted = await self._broker.count(self._queue)
            if counted and counted.ready:
                self._reached_end = counted.ready <= count
                return await self._consume(min(count, counted.ready))
            if settings.single_active:
                self._reached_end = not counted or counted.ready == 0
                return []
        if count == CHANNEL_LOAD and self._may_consume_backlog():
            counted = await self._broker.count(self._queue)
            if counted and (counted.ready or 0) > count and not counted.consumers:
                self._reached_end = False
                return await self._consume(count)
        lanes = 1 if in_order else max(1, min(LANES, count // GETS_A_LANE))
        channels = [await self._lane(lane) for lane in range(lanes)]
        if lanes == 1:
            found = await self._get(channels[0], count)
        else:
            gets = (self._get(one, (count + lane) // lanes) for lane, one in enumerate(channels))
            found = [one for some in await asyncio.gather(*gets) for one in some]
        self._reached_end = len(found) < count
        return found

    def _may_consume_backlog(self) -> bool:
        declared = self._copy.catalog.definitions.queues.get(self._queue)
        is_lasting = declared and declared.method and not declared.auto_delete
        is_plain = self._settings.type == CLASSIC and not self._settings.single_active
        return bool(self._as_a_whole and is_lasting and is_plain)

    async def read_ready(
        self, requeued: Callable[[], int] = lambda: 0
    ) -> AsyncIterator[list[tuple[Hold, Fetched]]]:
        """Hold every message that is ready now, and perhaps later ones.

        `requeued` counts those that consumers have returned, which come ahead of the rest.
        """
        counted, requeued_before, taken = await self._broker.count(self._queue), requeued(), 0
        # A quorum queue's count of none is not trusted: one without a leader gives it too.
        is_classic = self._copy.catalog.queue_type(self._queue) == CLASSIC
        if self._diversion:
            await self._sync(self._diversion)  # behind all that was delivered before the count
            yield self._keep(self._diversion.deliveries())
        if counted is None or ((is_classic or counted.consumers) and counted.ready == 0):
            return
        backlog = counted.ready or None
        deadline = time.monotonic() + READ_PATIENCE_S
        while True:
            found = await self.fetch(min(max(backlog or 1, taken), CHANNEL_LOAD))
            taken += len(found)
            yield found
            if self._reached_end:
                return
            if backlog and taken < backlog + requeued() - requeued_before:
                deadline = time.monotonic() + READ_PATIENCE_S if found else deadline
            elif backlog and not self._settings.has_priorities:
                return
            if time.monotonic() > deadline:
                name = codec.text(self._queue.name)
                raise Diverged(f"its clients leave it no chance to read all of queue {name}")

    @property
    def is_diverting(self) -> bool:
        return self._diversion is not None

    @property
    def is_diversion_half_full(self) -> bool:
        limit = self._diversion_prefetch
        return bool(self._diversion and limit and 2 * self._diversion.credit <= limit)

    async def divert(self, expected: int) -> None:
        """Take the queue's messages ahead of its consumers, from now until `put_all_back`.

        A delivery that is on its way when a consumer is cancelled counts toward a delivery limit.
        So under one, we ask for no more than are `expected`, and in the end wait for them all.
        """
        self._settings = await self._copy.settings(self._queue)
        if not self._settings.is_replicated:
            return
        if self._settings.limits_deliveries:
            self._diversion_prefetch = min(max(expected, MIN_DIVERTED), MAX_DIVERTED)

        async def subscribe() -> None:
            async with self._turn:
                channel = await self._broker.channel(self._queue)
                try:
                    await channel.subscribe(
                        self._broker.name(self._queue), self._diversion_prefetch
                    )
                except Refused as refusal:
                    if refusal.code not in (NOT_FOUND, LOCKED, ACCESS_REFUSED):
                        raise
                    return  # as beside an exclusive consumer
                self._diversion, self._held[channel] = channel, {}

        await self._broker.finish(subscribe())

    async def _lane(self, number: int) -> BrokerChannel:
        channel = self._lanes.get(number)
        load: float = CHANNEL_LOAD << len(self._held) // 8
        if self._as_a_whole and self._settings.type == CLASSIC:
            load = math.inf  # each channel's messages would be requeued past all those before
        if channel is None or channel.failure or len(self._held[channel]) >= load:
            channel = self._lanes[number] = await self._broker.channel(self._queue)
            self._held[channel] = {}
        return channel

    async def _get(self, channel: BrokerChannel, count: int) -> list[tuple[Hold, Fetched]]:
        return await self._hold(channel.get(self._broker.name(self._queue), count))

    async def _consume(self, count: int) -> list[tuple[Hold, Fetched]]:
        channel = await self._lane(0)
        found = await self._hold(channel.consume(self._broker.name(self._queue), count, CONSUME_S))
        self._reached_end &= len(found) == count
        return found

    async def _hold(self, fetching: Awaitable[list[Fetched]]) -> list[tuple[Hold, Fetched]]:
        try:
            fetched = await fetching
        except Refused as refusal:
            if refusal.code not in (NOT_FOUND, LOCKED):
                raise
            return []
        return self._keep(fetched)

    def _keep(self, fetched: list[Fetched]) -> list[tuple[Hold, Fetched]]:
        keeps_content = self._settings.limits_deliveries
        found = [(Hold(one, keeps_content), one) for one in fetched if not one.channel.failure]
        for hold, _ in found:
            self._held[hold.channel][hold.tag] = hold
        return found

    def take_prefetched(self, fingerprint: int) -> Hold | None:
        while holds := self.prefetched.get(fingerprint):
            hold = holds.popleft()
            if not holds:
                del self.prefetched[fingerprint]
            if not hold.channel.failure:
                return hold
        return None

    def keep_prefetched(self, fingerprint: int, hold: Hold) -> None:
        self.prefetched.setdefault(fingerprint, deque()).append(hold)

    def _release(self, holds: Iterable[Hold]) -> dict[BrokerChannel, list[int]]:
        groups = defaultdict(list)
        for hold in holds:
            if self._held.get(hold.channel, {}).pop(hold.tag, None):
                groups[hold.channel].append(hold.tag)
        return groups

    def remove(self, holds: Iterable[Hold], *, reject: bool) -> None:
        for channel, tags in self._release(holds).items():
            method, last, kept = M.NACK if reject else M.ACK, max(tags), self._held[channel]
            if not kept or last < next(iter(kept)):
                channel.send(codec.encode(method, last, 1))
            else:
                for tag in tags:
                    channel.send(codec.encode(method, tag, 0))

    async def requeue(self, holds: Iterable[Hold]) -> None:
        """Return messages as a consumer does, which counts toward a delivery limit."""
        groups = self._release(holds)
        channels = [channel for channel in self._held if channel in groups]
        lanes = [channel for channel in channels if channel in self._lanes.values()]
        for channel in channels:
            if channel not in lanes:
                await self._requeue(channel, groups[channel])
        await asyncio.gather(*(self._requeue(channel, groups[channel]) for channel in lanes))

    async def _requeue(self, channel: BrokerChannel, tags: list[int]) -> None:
        if not self._held[channel] and self._settings.type != QUORUM:
            await self._close(channel)
            return
        for tag in sorted(tags):
            channel.send(codec.encode(M.NACK, tag, 2))
        await self._sync(channel)

    async def put_back(self, holds: list[Hold]) -> None:
        """Return messages that were only looked at, at no cost to them.

        Under a delivery limit each is published anew, and acked once that is confirmed.
        """
        kept = [(hold, hold.message) for hold in holds if hold.message]
        order = {channel: place for place, channel in enumerate(self._held)}
        kept.sort(key=lambda one: (order.get(one[0].channel, 0), one[0].tag))
        expiry, ttl_s = self._copy.expiry, self._settings.ttl_s
        for batch in self._batches(kept):
            self._being_published = {hold for hold, _ in batch}
            messages = [as_published(message, self._settings) for _, message in batch]
            now = time.monotonic()
            for message in messages:
                if ttl_s is not None or message.expires:
                    expiry.left(self._queue, message)
                    expiry.republished(self._queue, ttl_s, message, expiry.age_s(message, now), now)
            refused = await self._copy.writer.write(self._queue, messages)
            self.remove((one[0] for at, one in enumerate(batch) if at not in refused), reject=False)
            self._being_published = set()
        await self.requeue(holds)
        if kept:
            await self.sync()

    def _batches(self, kept: list[tuple[Hold, Message]]) -> Iterator[list[tuple[Hold, Message]]]:
        """Each is made when it is asked for, of those that are held even then."""
        batch, size = [], 0
        for hold, message in kept:
            if hold.tag in self._held.get(hold.channel, ()) and not hold.channel.failure:
                batch.append((hold, message))
                size += len(message.body)
            if len(batch) == CHANNEL_LOAD or size >= BATCH_BYTES:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def requeue_unpublished(self) -> int:
        """Return, at the cost of one delivery, those that can spare it. Says how many those are.

        It waits for no answer, so it may be called while `put_all_back` is blocked.
        """
        limit = self._settings.delivery_limit or 0
        holds = [
            hold
            for some in self._held.values()
            for hold in some.values()
            if hold.message and hold not in self._being_published
            if times_returned(hold.message.properties) < limit
        ]
        for channel, tags in self._release(holds).items():
            for tag in tags:
                channel.send(codec.encode(M.NACK, tag, 2))
        return len(holds)

    async def put_prefetched_back(self) -> None:
        prefetched, self.prefetched = self.prefetched, {}
        await self.put_back([hold for holds in prefetched.values() for hold in holds])

    async def end_diversion(self) -> None:
        async with self._turn:
            diversion, self._diversion = self._diversion, None
            if diversion and not diversion.failure:
                await diversion.await_prefetch(CONSUME_S)
                self._keep(await diversion.unsubscribe())

    async def put_all_back(self) -> None:
        """Return every message, and close the channels."""
        if self._settings.type == QUORUM:
            await self.end_diversion()
        async with self._turn:
            if self._settings.type == QUORUM:
                await self.put_back([h for some in self._held.values() for h in some.values()])
            await self.close()

    async def _sync(self, channel: BrokerChannel) -> None:
        try:
            await channel.call(passive_declare(self._broker.name(self._queue)))
        except Refused:
            self._held.pop(channel, None)

    async def sync(self) -> None:
        """Wait until the queue has had all that was sent to it."""
        for channel in [channel for channel in self._held if not channel.failure]:
            await self._sync(channel)

    async def _close(self, channel: BrokerChannel) -> None:
        del self._held[channel]
        self._lanes = {number: lane for number, lane in self._lanes.items() if lane is not channel}
        await channel.close()

    async def close_unused_channels(self) -> None:
        for channel, held in list(self._held.items()):
            if channel.failure or not (held or channel in self._lanes.values()):
                await self._close(channel)

    async def close(self) -> None:
        self.prefetched = {}
        for channel in list(self._held):
            await self._close(channel)
