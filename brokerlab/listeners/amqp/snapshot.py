"""Reading a serving broker's queues as they stood at one place in the feed, the *cut*.

Replay waits at the cut, but the broker's own clients go on. Every message from before the cut is
unsettled (the connections' state holds those), or leaves its queue while we watch: to a real
consumer, or to our gets. So do some published after the cut, which the joiner will replay itself.

To tell the two apart, we look twice. The first look sees all the old ones. By the end of the
second, all that was published during the first has been seen too. Of each kind of identical
messages we keep the lesser of: those seen first, less the publishes confirmed by then; and all
seen, less the publishes of the first look. That is never too few, and too many only by identical
ones that were published while we read.
"""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from typing import NamedTuple

from brokerlab.listeners.amqp.ack_replay import AckReplay
from brokerlab.listeners.amqp.definitions import Definitions
from brokerlab.listeners.amqp.encoding import Part, SnapshotState, encode
from brokerlab.listeners.amqp.held_messages import HeldMessages
from brokerlab.listeners.amqp.local_broker import NOT_FOUND, Broker
from brokerlab.listeners.amqp.planner import Planner
from brokerlab.listeners.replica import Diverged, ReplicaContext, Snapshot
from brokerlab.listeners.spool import Full, Spool
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.channel_state import PASSIVE, Channel
from brokerlab.protocols.amqp.codec import M
from brokerlab.protocols.amqp.events import (
    Commit,
    Confirmed,
    Delivered,
    Event,
    Published,
    Queue,
    Settled,
)
from brokerlab.protocols.amqp.message import DEAD_LETTERED, Message

GRACE_S = 0.1
"""For what no confirm vouches for to pass through the broker."""
POLL_S = 0.01
CONSUMERS_S = 2.0
"""How long real consumers get to work a backlog off. Reading it past them would reorder it."""
PATIENCE_S = 30.0
PART = 256
PART_BYTES = 1 << 20


class Gone(NamedTuple):
    """The first part of a snapshot: what has expired, or did not survive a restart."""

    queues: list[Queue]
    exchanges: list[Queue]


async def find_gone(broker: Broker, definitions: Definitions) -> Gone:
    gone = Gone([], [])
    for queue in list(definitions.queues):
        if await broker.count(queue) is None:
            gone.queues.append(queue)
    for exchange in list(definitions.exchanges):
        passive = codec.encode(M.EXCHANGE_DECLARE, 0, exchange.name, b"", PASSIVE, b"")
        if await broker.attempt(exchange.vhost, passive, NOT_FOUND) is None:
            gone.exchanges.append(exchange)
    return gone


def _kind(vhost: bytes, message: Message) -> int:
    return hash((vhost, message.exchange, message.routing_key, message.fingerprint()))


class Donation(Snapshot):
    def __init__(
        self, around: ReplicaContext, planner: Planner, broker: Broker, shadows: AckReplay
    ) -> None:
        steps = list(planner.definitions.steps())
        self.state = encode(SnapshotState(steps, list(planner.state.conversations.values())))
        self._is_read = asyncio.Event()
        self._around = around
        self._planner = planner
        self._broker = broker
        self._shadows = shadows
        self._queues = dict(planner.definitions.queues)
        self._shelves: list[HeldMessages] = []
        self._gone = Gone([], [])
        limit = around.config.spool_limit
        self._old: Spool[list[tuple[Queue, Message]]] = Spool(around.config.state, limit)
        self._part: list[tuple[Queue, Message]] = []
        self._part_bytes = 0
        self._failure: Diverged | None = None
        self._is_first_look = True
        self._published: Counter[int] = Counter()
        self._is_reading = False
        self._unconfirmed: dict[object, int] = {}
        self._confirmed: Counter[int] = Counter()
        """Those of them that were in their queues before the first look."""
        self._seen: Counter[tuple[Queue, int]] = Counter()
        """In the second look."""
        self._requeued: Counter[tuple[Queue, int]] = Counter()
        self._delivered: Counter[Queue] = Counter()
        self._old_deliveries = 0
        planner.watchers.append(self._watch)

    def _watch(self, events: list[Event]) -> None:
        for event in events:
            match event:
                case Published() | Commit() if self._is_first_look:
                    for one in event.publishes if isinstance(event, Commit) else [event]:
                        kind = _kind(one.login.vhost, one.message)
                        self._published[kind] += 1
                        if one.confirming and not self._is_reading:
                            self._unconfirmed[one.source, one.number] = kind
                case Confirmed(accepted=True) if not self._is_reading:
                    for one in event.publishes:
                        if kind := self._unconfirmed.pop((one.source, one.number), 0):
                            self._confirmed[kind] += 1
                case Delivered(queue=queue, message=message):
                    self._delivered[queue] += not event.redelivered
                    is_new = self._saw(queue, message, event.redelivered)
                    self._old_deliveries += is_new and not self._is_later(queue, message)
                case Settled(outcome="requeue"):
                    self._requeued.update(
                        (one.queue, _kind(one.queue.vhost, one.message)) for one in event.deliveries
                    )

    def _is_later(self, queue: Queue, message: Message) -> bool:
        return _kind(queue.vhost, message) in self._published

    def _saw(self, queue: Queue, message: Message, again: bool) -> bool:
        key = queue, _kind(queue.vhost, message)
        if again and self._requeued[key]:
            self._requeued[key] -= 1
            return False
        if not self._is_first_look and DEAD_LETTERED not in message.properties:
            self._seen[key] += 1
        elif queue in self._queues:
            self._part.append((queue, message))
            self._part_bytes += len(message.body) + 200
            if len(self._part) >= PART or self._part_bytes >= PART_BYTES:
                self._store()
        return True

    def _store(self) -> None:
        try:
            self._old.put(self._part, self._part_bytes)
        except Full as error:
            self._failure = Diverged(str(error))
        self._part, self._part_bytes = [], 0

    def _channels_here(self) -> Iterator[Channel]:
        for stream, conversation in self._planner.state.conversations.items():
            if self._around.is_local(stream):
                yield from conversation.channels.values()

    async def _pause(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
        await self._around.catch_up()
        if self._failure:
            raise self._failure

    async def _enqueued(self) -> None:
        """Wait until all that local clients have published so far is in its queues."""
        last = [(c, c.unanswerable) for c in self._channels_here() if c.next_confirm]
        await self._pause(GRACE_S if any(self._channels_here()) else 0)
        deadline = time.monotonic() + PATIENCE_S
        while any(
            channel.unconfirmed
            and next(iter(channel.unconfirmed.values())).number <= number
            and self._planner.accepted(channel.source)[1]
            for channel, number in last
        ):
            if time.monotonic() > deadline:
                raise Diverged("its broker is not confirming")
            await self._pause(POLL_S)

    async def _look(self) -> None:
        await self._enqueued()
        self._is_reading = True
        # A message may move from a queue that dead-letters to one that does not.
        order = sorted(self._queues, key=lambda q: not self._queues[q].arguments)
        consumed = [queue for queue in order if queue in self._planner.consumers_here]
        worked_off = await self._worked_off(consumed)
        for queue in order:
            declared = self._queues[queue]
            if declared.owner or declared.is_stream or queue in worked_off:
                continue
            self._shelves.append(shelf := HeldMessages(self._broker, queue))
            # Of a priority queue, newer messages may come first.
            for _ in range(5 if b"x-max-priority" in declared.arguments else 1):
                left = await self._broker.count(queue) or 0
                while left > 0 and (found := await shelf.fetch(left)):
                    left -= len(found)
                    await self._around.catch_up()
                    for _, got in found:
                        self._saw(queue, got.message, got.redelivered)
            if shelf.is_empty:
                await self._shelves.pop().close()
        await self._delivered_all()

    async def _worked_off(self, queues: list[Queue]) -> set[Queue]:
        """Those of the queues whose present messages their own consumers take soon enough."""
        backlog = {queue: await self._broker.count(queue) or 0 for queue in queues}
        done = {queue for queue in queues if backlog[queue] <= 0}
        if len(done) == len(queues):
            return done
        await self._pause(GRACE_S)
        before, deadline = self._delivered.copy(), time.monotonic() + CONSUMERS_S
        while (busy := set(queues) - done) and time.monotonic() < deadline:
            for queue in busy:
                in_order = b"x-max-priority" not in self._queues[queue].arguments
                passed = in_order and self._delivered[queue] - before[queue] >= backlog[queue]
                if passed or not await self._broker.count(queue):
                    done.add(queue)
            await self._pause(POLL_S)
        return done

    async def _delivered_all(self) -> None:
        """Wait for old messages that have left their queues and not yet reached the wire."""
        deadline = time.monotonic() + PATIENCE_S
        while consuming := [c.source.stream for c in self._channels_here() if c.consumers]:
            before = self._old_deliveries
            await self._pause(GRACE_S)
            flowing = self._is_first_look and self._old_deliveries > before
            if not flowing and not any(map(self._around.is_stalled, consuming)):
                return
            if time.monotonic() > deadline:
                if flowing and not any(map(self._around.is_stalled, consuming)):
                    return
                raise Diverged("a consumer does not read what its broker has sent it")

    async def read(self) -> None:
        try:
            await self._shadows.put_spares_back()
            await self._shadows.settled()
            await self._look()
            self._is_first_look = False
            await self._look()
            self._store()
            await self._pause(0)
            found = await find_gone(self._broker, self._planner.definitions)
            self._gone = found._replace(queues=[q for q in found.queues if q in self._queues])
            self._is_read.set()
        finally:
            self._planner.watchers.remove(self._watch)
            await asyncio.shield(self._put_back())

    async def _put_back(self) -> None:
        while self._shelves:
            await self._shelves.pop(0).close()

    async def parts(self) -> AsyncIterator[bytes]:
        await self._is_read.wait()
        yield encode(Part([], *self._gone))
        # Of a kind published after the cut, the number to keep is known only after a whole pass.
        config, first = self._around.config, Counter[tuple[Queue, int]]()
        again: Spool[list[tuple[Queue, Message]]] = Spool(config.state, 2 * config.spool_limit)
        while self._old:
            part = self._old.take()
            keys = ((queue, _kind(queue.vhost, message)) for queue, message in part)
            first.update(key for key in keys if key[1] in self._published)
            again.put(part, PART_BYTES)
            yield encode(Part())
        self._old = again
        keep = {
            key: count + min(-self._confirmed[key[1]], self._seen[key] - self._published[key[1]])
            for key, count in first.items()
        }
        while self._old:
            kept = []
            for queue, message in self._old.take():
                key = queue, _kind(queue.vhost, message)
                if key in keep:
                    keep[key] -= 1
                if keep.get(key, 0) >= 0:
                    kept.append((queue, message))
            yield encode(Part(kept))

    def close(self) -> None:
        if self._watch in self._planner.watchers:
            self._planner.watchers.remove(self._watch)
        self._old.clear()
