"""Reading a serving broker's queues as they stood at one position in the feed.

Replay waits at that position, but the broker's own clients go on. Every earlier message is
unsettled (the connections' state holds those), or leaves its queue while we watch: to a real
consumer, or to our gets. So do some later ones, which the joiner will replay itself.

A message is sent at once if nothing like it has been published since. To tell the rest apart, we
read twice. The first pass sees all the earlier ones. By the end of the second, all that was
published during the first has been seen too. Of each kind of identical messages we keep the
lesser of: those seen first, less the publishes confirmed by then; and all seen, less the
publishes of the first pass. That is never too few. It may be too many, so those that are kept are
marked as doubtful, and the joiner removes as many as a comparison then shows.

The joiner replays rejects too, so each counts as a publish to the dead-letter exchange. So does
a message that enters a delay queue and is not seen there: it has expired.
"""

import asyncio
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Iterator

from brokerlab.listeners.amqp.applier import Applier
from brokerlab.listeners.amqp.catalog import corrections
from brokerlab.listeners.amqp.dead_letters import next_stops
from brokerlab.listeners.amqp.definitions import Definitions, Exchange
from brokerlab.listeners.amqp.encoding import Part, Preface, Run, SnapshotState, encode
from brokerlab.listeners.amqp.held_messages import HeldMessages, Hold, as_published
from brokerlab.listeners.amqp.planner import Planner
from brokerlab.listeners.replica import Diverged, Snapshot
from brokerlab.listeners.spool import Full, Spool
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.channel_state import Channel
from brokerlab.protocols.amqp.codec import M
from brokerlab.protocols.amqp.events import (
    Commit,
    Confirmed,
    Defined,
    Delivered,
    Event,
    Published,
    Queue,
    Settled,
)
from brokerlab.protocols.amqp.message import DEAD_LETTERED, Message, traits

GRACE_S = 0.1
"""For what no confirm vouches for to pass through the broker."""
POLL_S = 0.01
CONSUMERS_S = 2.0
"""How long real consumers get to work a backlog off. Reading it past them would reorder it."""
PATIENCE_S = 30.0
PART = 1024
PART_BYTES = 1 << 20
UNSENT_BYTES = 32 << 20
"""Reading waits while this much waits for the joiner."""
WIPE_S = 0.1
"""What a joiner may need for each queue before it takes any message."""

_Entry = tuple[Queue, Message]
_Key = tuple[Queue, int]
"""A kind of identical messages in one queue."""


def _kind(vhost: bytes, message: Message) -> int:
    return hash((vhost, message.exchange, message.routing_key, message.fingerprint()))


def _content(message: Message) -> int:
    """Equal for a message before and after it is dead-lettered."""
    return hash((traits(message.properties).digest, message.body))


class _Batch:
    """Messages that are not yet enough for a part."""

    def __init__(self) -> None:
        self.entries: list[_Entry] = []
        self.size = 0

    def add(self, queue: Queue, message: Message) -> bool:
        """Returns whether it is now full."""
        self.entries.append((queue, message))
        self.size += len(message.body) + len(message.properties) + 100
        return len(self.entries) >= PART or self.size >= PART_BYTES


class DonorSnapshot(Snapshot):
    def __init__(self, planner: Planner, applier: Applier) -> None:
        self._steps = list(planner.definitions.steps())
        self.state = encode(SnapshotState(self._steps, list(planner.connections.values())))
        self._planner = planner
        self._applier = applier
        self._copy = planner.copy
        self._context = planner.context
        self._position = time.monotonic()
        self._copy.catalog.stamp_changes(self._position - POLL_S)
        self._queues = dict(planner.definitions.queues)
        self._delay_queues = set(filter(self._is_delay_queue, self._queues))
        self._held: list[HeldMessages] = []
        self._purgeable: dict[Queue, list[tuple[HeldMessages, list[Hold]]]] = {}
        """Held since before any purge that the feed has yet to show, which will not reach them."""
        self._failure: Diverged | None = None
        # On their way to the joiner.
        self._certain, self._uncertain = _Batch(), _Batch()
        self._unsent: deque[bytes] = deque()
        self._unsent_bytes = 0
        self._has_preface = self._is_read = False
        self._progress = asyncio.Event()
        config = self._context.config
        self._deferred: Spool[list[_Entry]] = Spool(config.state, config.spool_limit)
        self._deferred_kinds: Counter[tuple[Queue, int]] = Counter()
        self._deferred_queues: set[Queue] = set()
        """Once a message waits for the second pass, so do all behind it."""
        # What local clients have done since the position.
        self._is_first_pass = True
        self._is_reading = False
        self._published: Counter[int] = Counter()
        self._unconfirmed: dict[object, int] = {}
        self._confirmed: Counter[int] = Counter()
        """Those of them that were in their queues before the first pass."""
        self._dead_letters: Counter[_Key] = Counter()
        """Those that replay makes too, and that one of the passes sees."""
        self._may_arrive: Counter[_Key] = Counter()
        """The most that replay makes, less those seen in the second pass."""
        self._delayed: Counter[_Key] = Counter()
        """Put into a delay queue during the first pass, and not yet seen there."""
        self._expires_into: dict[_Key, list[_Key]] = {}
        self._emptied: set[Queue] = set()
        """Purged or deleted."""
        self._read_queues: set[Queue] = set()
        self._seen_later: Counter[tuple[Queue, int]] = Counter()
        self._requeued: Counter[tuple[Queue, int]] = Counter()
        self._requeued_in: Counter[Queue] = Counter()
        self._delivered: Counter[Queue] = Counter()
        self._old_deliveries = 0
        self._may_die_again: set[int] = set()
        """The contents of messages that replay may dead-letter at the joiner too."""
        planner.watchers.append(self._watch)

    def _is_delay_queue(self, queue: Queue) -> bool:
        """Whether its messages can leave it only by expiring into another."""
        settings = self._copy.catalog.settings(queue)
        is_used = queue in self._planner.consumers_here or self._queues[queue].owner
        return settings.dead_letter_exchange is not None and not (is_used or settings.is_limited)

    def _watch(self, events: list[Event]) -> None:
        for event in events:
            match event:
                case Published():
                    self._saw_publish(event)
                case Commit():
                    for publish in event.publishes:
                        self._saw_publish(publish)
                case Confirmed(accepted=True) if not self._is_reading:
                    for one in event.publishes:
                        if kind := self._unconfirmed.pop((one.source, one.number), 0):
                            self._confirmed[kind] += 1
                case Delivered(queue=queue, message=message):
                    if not event.redelivered:
                        self._delivered[queue] += 1
                    is_unseen = self._saw(queue, message, event.redelivered)
                    if is_unseen and _kind(queue.vhost, message) not in self._published:
                        self._old_deliveries += 1
                case Settled(outcome="requeue"):
                    for delivery in event.deliveries:
                        queue = delivery.queue
                        self._requeued[queue, _kind(queue.vhost, delivery.message)] += 1
                        self._requeued_in[queue] += 1
                case Settled(outcome="reject"):
                    for delivery in event.deliveries:
                        self._saw_reject(delivery)
                case Defined():
                    method, fields = codec.decode(event.payload)
                    if method in (M.QUEUE_PURGE, M.QUEUE_DELETE):
                        self._emptied.add(Queue(event.login.vhost, fields[1]))
                    if method == M.QUEUE_PURGE and event.answered:
                        self._saw_purge(Queue(event.login.vhost, fields[1]))

    def _saw_purge(self, queue: Queue) -> None:
        for held, holds in self._purgeable.pop(queue, ()):
            held.remove(holds, reject=False)

    def _saw_reject(self, delivery: Delivered) -> None:
        catalog = self._copy.catalog
        self._may_die_again.add(_content(delivery.message))
        stops = next_stops(catalog, delivery.queue, delivery.message)
        # A reject in the second pass may go unseen, and an old twin that expired be taken for it.
        is_ambiguous = catalog.settings(delivery.queue).drops or delivery.message.expires
        for queue, message in stops:
            key = queue, _kind(queue.vhost, message)
            if self._is_first_pass or not is_ambiguous:
                self._may_arrive[key] += 1
            expires = catalog.settings(queue).ttl_s is not None
            is_followed = expires and len(stops) == 1 and self._saw_delay(queue, message)
            may_pass_unseen = queue in self._read_queues and catalog.settings(queue).drops
            if self._is_first_pass and (is_followed or not may_pass_unseen):
                self._dead_letters[key] += 1

    def _saw_delay(self, queue: Queue, message: Message) -> bool:
        """A message that expires enters a queue. Returns whether it is followed from there."""
        if queue not in self._delay_queues:
            return False
        catalog, key = self._copy.catalog, (queue, _kind(queue.vhost, message))
        targets = [
            (target, _kind(target.vhost, dead))
            for target, dead in next_stops(catalog, queue, message)
            if target not in self._delay_queues and not catalog.settings(target).drops
        ]
        self._may_arrive.update(targets)
        if targets and self._is_first_pass:
            self._delayed[key] += 1
            self._expires_into[key] = targets
            self._dead_letters.update(dict.fromkeys(targets, 0))  # so that they are deferred
        return bool(targets)

    def _saw_publish(self, publish: Published) -> None:
        if self._copy.catalog.has_ttls or publish.message.expires:
            self._may_die_again.add(_content(message := publish.message))
            exchange = Exchange(publish.login.vhost, message.exchange)
            reached = self._copy.catalog.reach(exchange, message.routing_key)
            if len(reached) == 1:  # of several, it may be routed to only some
                [queue] = reached
                if message.expires or self._copy.catalog.settings(queue).ttl_s is not None:
                    self._saw_delay(queue, message)
        if self._is_first_pass:
            kind = _kind(publish.login.vhost, publish.message)
            self._published[kind] += 1
            if publish.confirming and not self._is_reading:
                self._unconfirmed[publish.source, publish.number] = kind

    def _saw(self, queue: Queue, message: Message, redelivered: bool) -> bool:
        """Take note of a message that has left its queue. Returns False if it has before."""
        is_quiet = not (self._published or self._requeued or self._dead_letters)
        key = queue, 0 if is_quiet and self._is_first_pass else _kind(queue.vhost, message)
        if redelivered and self._requeued[key]:
            self._requeued[key] -= 1
            return False
        if self._delayed.get(key):
            self._delayed[key] -= 1
        if not self._is_first_pass and DEAD_LETTERED not in message.properties:
            self._seen_later[key] += 1
        elif not self._is_first_pass and self._may_arrive[key]:
            self._may_arrive[key] -= 1
            self._seen_later[key] += 1
        elif (
            key[1] in self._published or key in self._dead_letters or queue in self._deferred_queues
        ):
            self._deferred_queues.add(queue)
            self._deferred_kinds[key] += 1
            if self._uncertain.add(queue, message):
                self._defer()
        elif self._certain.add(queue, message):
            self._send_certain()
        return True

    def _defer(self) -> None:
        batch, self._uncertain = self._uncertain, _Batch()
        try:
            self._deferred.put(batch.entries, batch.size)
        except Full as error:
            self._failure = Diverged(str(error))

    def _send_certain(self) -> None:
        if self._has_preface:
            batch, self._certain = self._certain, _Batch()
            self._send(self._part(batch.entries, certain=True))

    def _send(self, part: bytes) -> None:
        self._unsent.append(part)
        self._unsent_bytes += len(part)
        self._progress.set()

    def _part(self, entries: list[_Entry], *, certain: bool) -> bytes:
        runs: dict[Queue, Run] = {}
        now, catalog = time.monotonic(), self._copy.catalog
        for queue, message in entries:
            if queue not in self._queues:
                continue
            if (run := runs.get(queue)) is None:
                run = runs[queue] = Run(queue)
            settings, position = catalog.settings(queue), len(run.messages)
            is_dead_twice = (
                DEAD_LETTERED in message.properties and _content(message) in self._may_die_again
            )
            if is_dead_twice or (not certain and _kind(queue.vhost, message) in self._published):
                run.doubtful.append(position)
            if settings.ttl_s is not None or message.expires:
                if settings.dead_letter_exchange is not None:
                    self._may_die_again.add(_content(message))
                if (age_s := self._copy.expiry.age_s(message, now)) is not None:
                    run.ages_s[position] = age_s
            run.add(as_published(message, settings))
        return encode(Part(list(runs.values())))

    def _channels_here(self) -> Iterator[Channel]:
        for stream, connection in self._planner.connections.items():
            if self._context.is_local(stream):
                yield from connection.channels.values()

    async def _pause(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
        await self._context.catch_up()
        if self._failure:
            raise self._failure

    async def _await_confirms(self) -> None:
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

    async def _read_pass(self) -> None:
        await self._await_confirms()
        self._is_reading = True
        settings = {queue: self._copy.catalog.settings(queue) for queue in self._queues}
        readable = [q for q in settings if settings[q].is_replicated and not self._queues[q].owner]
        # A message may move from a queue that dead-letters to one that does not.
        readable.sort(key=lambda queue: settings[queue].dead_letter_exchange is None)
        for queue in readable:
            if queue in self._delay_queues:
                await self._read_queue(queue)
        readable = [queue for queue in readable if queue not in self._delay_queues]
        worked_off = await self._await_consumers(
            [queue for queue in readable if queue in self._planner.consumers_here]
        )
        for queue in readable:
            if queue not in worked_off:
                await self._read_queue(queue)
        await self._await_deliveries()

    async def _read_queue(self, queue: Queue) -> None:
        self._held.append(held := HeldMessages(self._copy, queue))
        async for found in held.read_ready(lambda: self._requeued_in[queue]):
            purgeable = self._purgeable.setdefault(queue, [])  # a purge meanwhile discards it
            if found:
                await self._pause(0)
                purgeable.append((held, [hold for hold, _ in found]))
            for _, got in found:
                self._saw(queue, got.message, got.redelivered)
            await self._await_joiner()
        self._read_queues.add(queue)
        if held.is_empty:
            await self._held.pop().close()

    async def _await_joiner(self) -> None:
        """One that is stuck must not keep the messages that are held from their consumers."""
        deadline = time.monotonic() + PATIENCE_S + WIPE_S * len(self._queues)
        while self._unsent_bytes > UNSENT_BYTES:
            if time.monotonic() > deadline:
                raise Diverged("the joiner has stopped taking messages")
            await self._pause(POLL_S)

    async def _ready(self, queue: Queue) -> float:
        count = await self._copy.broker.count(queue)
        if count is None:
            return 0
        # With consumers, a count of none of them is what a slow quorum queue gives.
        return float("inf") if count.ready is None or not count.consumers else count.ready

    async def _await_consumers(self, queues: list[Queue]) -> set[Queue]:
        """Those of the queues whose present messages their own consumers take soon enough."""
        backlog = {queue: await self._ready(queue) for queue in queues}
        done = {queue for queue in queues if not backlog[queue]}
        if len(done) == len(queues):
            return done
        await self._pause(GRACE_S)
        before, deadline = self._delivered.copy(), time.monotonic() + CONSUMERS_S
        while (busy := set(queues) - done) and time.monotonic() < deadline:
            for queue in busy:
                in_order = not self._copy.catalog.settings(queue).has_priorities
                passed = in_order and self._delivered[queue] - before[queue] >= backlog[queue]
                if passed or not await self._ready(queue):
                    done.add(queue)
            await self._pause(POLL_S)
        return done

    async def _await_deliveries(self) -> None:
        """Wait for old messages that have left their queues and not yet reached the wire."""
        deadline = time.monotonic() + PATIENCE_S
        while consuming := [c.source.stream for c in self._channels_here() if c.consumers]:
            before = self._old_deliveries
            await self._pause(GRACE_S)
            is_flowing = self._is_first_pass and self._old_deliveries > before
            stalled = list(filter(self._context.is_stalled, consuming))
            is_late = time.monotonic() > deadline
            if not stalled and (is_late or not is_flowing):
                return
            if is_late:
                reason = "a consumer does not read what its broker has sent it"
                for stream in stalled:
                    self._context.reset(stream, reason + ", which keeps a standby from joining")
                raise Diverged(reason)

    async def _send_preface(self) -> None:
        listing = await self._copy.management.listing()
        await self._pause(0)
        copy = self._copy
        copy.reconcile(listing, self._position)
        definitions = Definitions.from_steps(self._steps)
        listed = listing.definitions(copy.broker.feed_names())
        steps = corrections(definitions, listed, copy.catalog.changed_since(self._position))
        for step in steps:
            definitions.apply(*step)
        self._queues = definitions.queues
        republishes = any(copy.catalog.settings(q).limits_deliveries for q in self._queues)
        if republishes and await copy.management.alarms():
            raise Diverged("its broker has an alarm, and could not put back what it reads")
        self._send(encode(Preface(steps, copy.catalog.policies)))
        self._has_preface = True

    async def read(self) -> None:
        try:
            if self._applier.turned_away:
                raise Diverged("one of its queues is too full for a confirmed message")
            await self._copy.broker.finished()  # an earlier reading may still be putting back
            await self._applier.ack_replay.hasten_all()
            await self._applier.ack_replay.put_prefetched_back()
            await self._applier.ack_replay.sync()
            await self._send_preface()
            await self._read_pass()
            self._is_first_pass = False
            await self._read_pass()
            self._send_certain()
            self._defer()
            if self._failure:
                raise self._failure
            self._is_read = True
        except BaseException as error:
            self._failure = Diverged(str(error) or "the snapshot was given up")
            raise
        finally:
            self._progress.set()
            self._stop_watching()
            await self._copy.broker.finish(self._put_back())

    async def _put_back(self) -> None:
        while self._held:
            await self._held.pop(0).put_all_back()

    async def parts(self) -> AsyncIterator[bytes]:
        while self._unsent or not self._is_read:
            if self._failure:
                raise self._failure
            if self._unsent:
                self._unsent_bytes -= len(part := self._unsent.popleft())
                yield part
            else:
                self._progress.clear()
                await self._progress.wait()
        to_keep = self._to_keep()
        while self._deferred:
            kept = []
            for queue, message in self._deferred.take():
                if (key := (queue, _kind(queue.vhost, message))) in to_keep:
                    to_keep[key] -= 1
                if to_keep.get(key, 0) >= 0:
                    kept.append((queue, message))
            yield self._part(kept, certain=False)

    def _to_keep(self) -> dict[_Key, int]:
        """Of each deferred kind that replay adds to, how many were there at the position."""
        replayed = self._dead_letters.copy()
        for key, expired in self._delayed.items():
            # An older twin may have been taken for it, and then its arrival shows that it expired.
            targets = self._expires_into[key]
            replayed[key] -= max(expired, *(self._seen_later[target] for target in targets))
            if key[0] not in self._emptied:
                replayed.update(dict.fromkeys(targets, expired))
        return {
            key: count + min(-self._confirmed[key[1]], self._seen_later[key] - added)
            for key, count in self._deferred_kinds.items()
            if (added := self._published[key[1]] + replayed[key]) or key[1] in self._published
        }

    def _stop_watching(self) -> None:
        if self._watch in self._planner.watchers:
            self._planner.watchers.remove(self._watch)

    def close(self) -> None:
        self._stop_watching()
        self._deferred.clear()
