"""Reading a serving broker's queues as they stood at one position in the feed.

Replay waits at that position, but the broker's own clients go on. Every earlier message is
unsettled (the connections' state holds those), or leaves its queue while we watch: to a real
consumer, or to us. So do some later ones, which the joiner will replay itself.

The `Tally` tells the two apart. The first pass sees all earlier messages, and the second all that
entered during the first. That decides every message but those of which twins keep coming. Their
queues are then sampled, in quick passes, for a moment at which no twin is in flight. Meanwhile we
take the place of their consumers, since a delivery shows only some time after it left its queue.
"""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress

from brokerlab.listeners.amqp.applier import Applier
from brokerlab.listeners.amqp.catalog import corrections
from brokerlab.listeners.amqp.dead_letters import upstream_first
from brokerlab.listeners.amqp.definitions import Definitions
from brokerlab.listeners.amqp.encoding import Preface, SnapshotState, encode
from brokerlab.listeners.amqp.held_messages import HeldMessages, Hold
from brokerlab.listeners.amqp.local_broker import for_each
from brokerlab.listeners.amqp.planner import Planner
from brokerlab.listeners.amqp.queue_settings import QUORUM
from brokerlab.listeners.amqp.snapshot_parts import SnapshotParts
from brokerlab.listeners.amqp.tally import Age, Tally
from brokerlab.listeners.replica import Diverged, Snapshot
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.channel_state import Channel
from brokerlab.protocols.amqp.codec import M
from brokerlab.protocols.amqp.events import (
    ChannelEnded,
    Commit,
    Confirmed,
    Defined,
    Delivered,
    Event,
    Published,
    Queue,
    Settled,
)
from brokerlab.protocols.amqp.message import Message

GRACE_S = 0.1
"""For what no confirm vouches for to pass through the broker."""
POLL_S = 0.01
CONSUMERS_S = 2.0
"""How long real consumers get to work a backlog off. Reading it past them would reorder it."""
SAMPLING_S = 0.4
ENOUGH_SAMPLES = 20
"""For one of them to find a broker that keeps up with nothing left to enqueue."""
PATIENCE_S = 30.0
UNSENT_BYTES = 32 << 20
"""Reading waits while this much waits for the joiner."""
WIPE_S = 0.1
"""What a joiner may need for each queue before it takes any message."""
ALARM_S = 2.0
"""RabbitMQ raises shorter alarms only to slow publishers down."""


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
        self._tally = Tally(self._copy.catalog, self._copy.broker.feed_names())
        self._parts = SnapshotParts(self._copy, self._tally)
        self._held: dict[Queue, HeldMessages] = {}
        self._purgeable: dict[Queue, list[Hold]] = {}
        """Held since before any purge that the feed has yet to show, which will not reach them."""
        self._requeued: Counter[Queue] = Counter()
        self._delivered: Counter[Queue] = Counter()
        self._later: Counter[Queue] = Counter()
        """How many messages were seen that may have entered after the position."""
        self._old_deliveries = 0
        planner.watchers.append(self._watch)

    def _watch(self, events: list[Event]) -> None:
        tally, now = self._tally, time.monotonic()
        for event in events:
            match event:
                case Published():
                    tally.published(event, now)
                case Commit():
                    for publish in event.publishes:
                        tally.published(publish, now)
                case Confirmed():
                    for publish in event.publishes:
                        tally.confirmed(publish, accepted=event.accepted)
                case ChannelEnded():
                    tally.channel_ended(event.source, now)
                case Delivered(queue=queue, message=message, redelivered=redelivered):
                    if not redelivered:
                        self._delivered[queue] += 1
                    if self._saw(queue, message, redelivered, by_client=True) is Age.OLD:
                        self._old_deliveries += 1
                case Settled(outcome="requeue"):
                    for delivery in event.deliveries:
                        tally.requeued(delivery, now)
                        self._requeued[delivery.queue] += 1
                case Settled(outcome="reject"):
                    for delivery in event.deliveries:
                        tally.rejected(delivery, now)
                case Defined():
                    self._saw_definition(event)

    def _saw_definition(self, event: Defined) -> None:
        method, fields = codec.decode(event.payload)
        queue = Queue(event.login.vhost, fields[1])
        if method in (M.QUEUE_PURGE, M.QUEUE_DELETE):
            self._tally.emptied(queue)
        if method == M.QUEUE_PURGE and event.answered:
            holds = self._purgeable.pop(queue, [])
            if held := self._held.get(queue):
                held.remove(holds, reject=False)

    def _saw(self, queue: Queue, message: Message, redelivered: bool, *, by_client: bool) -> Age:
        age = self._tally.saw(queue, message, redelivered=redelivered, by_client=by_client)
        if age is not Age.OLD:
            self._later[queue] += 1
        if age is not Age.NEW:
            self._parts.add(queue, message, age)
        return age

    def _channels_here(self) -> Iterator[Channel]:
        for stream, connection in self._planner.connections.items():
            if self._context.is_local(stream):
                yield from connection.channels.values()

    async def _pause(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
        await self._context.catch_up()
        if self._parts.failure:
            raise self._parts.failure

    async def _await_confirms(self) -> None:
        """Wait until all that local clients have published so far is in its queues."""
        last = [(c, c.unanswerable) for c in self._channels_here() if c.next_confirm]
        await self._pause(GRACE_S if any(self._channels_here()) else 0)
        deadline = time.monotonic() + PATIENCE_S
        ask_at = time.monotonic() + ALARM_S
        while any(
            channel.unconfirmed
            and next(iter(channel.unconfirmed.values())).number <= number
            and self._planner.accepted(channel.source)[1]
            for channel, number in last
        ):
            if time.monotonic() > deadline:
                raise Diverged("its broker is not confirming")
            if self._held and time.monotonic() > ask_at:
                if await self._copy.management.alarms():
                    raise Diverged("its broker has an alarm, and consumers need what it has read")
                ask_at = time.monotonic() + ALARM_S
            await self._pause(POLL_S)

    def _layers(self, queues: set[Queue]) -> list[list[Queue]]:
        """Those that can be read, in an order in which no expiring message slips past."""
        catalog, planner = self._copy.catalog, self._planner
        readable, sources = [], set()
        for queue, declared in (self._queues | planner.definitions.queues).items():
            settings = catalog.settings(queue)
            if queue not in queues or declared.owner or not settings.is_replicated:
                continue
            readable.append(queue)
            # Of a queue with no consumer, we may never have seen a message with an expiration.
            may_drop = queue in planner.activity.expiring or queue not in planner.consumers_here
            if settings.dead_letter_exchange is not None and (settings.drops or may_drop):
                sources.add(queue)
        return upstream_first(catalog, readable, sources)

    async def _await_dead_letters(self, layer: list[Queue]) -> None:
        """A quorum queue passes them on in a process of its own, after it has answered us."""
        settings = map(self._copy.catalog.settings, layer)
        if any(
            s.type == QUORUM and s.drops and s.dead_letter_exchange is not None for s in settings
        ):
            await self._pause(GRACE_S)

    async def _read_pass(self) -> None:
        await self._await_confirms()
        self._tally.begin_pass(time.monotonic() - GRACE_S)
        catalog = self._copy.catalog
        # What passes through a newer queue may end in an older one.
        queues = {*self._queues, *filter(catalog.dead_letter_targets, catalog.definitions.queues)}
        for layer in self._layers(queues):
            consumed = [queue for queue in layer if queue in self._planner.consumers_here]
            worked_off = await self._await_consumers(consumed)
            for queue in layer:
                if queue not in worked_off:
                    await self._read_queue(queue)
                    if self._held[queue].is_empty:
                        await self._held.pop(queue).close()
            await self._await_dead_letters(layer)
        await self._await_deliveries()
        self._tally.end_pass(queues)

    async def _sample(self, queues: set[Queue]) -> None:
        """Read these queues again and again, until the tally has no doubt or time is up."""
        tally, layers = self._tally, self._layers(queues)
        tally.begin_samples()
        await self._divert(queues)
        deadline, samples = time.monotonic() + SAMPLING_S, 0

        def goes_on() -> bool:
            is_filling = any(held.is_diversion_half_full for held in self._held.values())
            return time.monotonic() < deadline and not is_filling and bool(tally.in_doubt())

        while goes_on():
            while goes_on():
                await self._pause(0)
                now, samples = time.monotonic(), samples + 1
                is_late = now > deadline - SAMPLING_S / 2
                tally.begin_pass(now - GRACE_S, trusts_least=is_late and samples > ENOUGH_SAMPLES)
                for layer in layers:
                    for queue in layer:
                        await self._read_queue(queue)
                    await self._await_dead_letters(layer)
                await self._pause(0)
                tally.end_pass(queues)
            await self._await_deliveries()

    async def _divert(self, queues: set[Queue]) -> None:
        elapsed_s = time.monotonic() - self._position
        for queue in queues & self._planner.consumers_here.keys():
            declared = self._planner.definitions.queues.get(queue)
            # Its last real consumer may leave meanwhile, and must then take the queue with it.
            if declared and not (declared.owner or declared.auto_delete):
                expected = self._later[queue] / elapsed_s * 2 * SAMPLING_S
                await self._held_of(queue).divert(round(expected))

    def _held_of(self, queue: Queue) -> HeldMessages:
        if queue not in self._held:
            self._held[queue] = HeldMessages(self._copy, queue, as_a_whole=True)
        return self._held[queue]

    async def _read_queue(self, queue: Queue) -> None:
        async for found in self._held_of(queue).read_ready(lambda: self._requeued[queue]):
            purgeable = self._purgeable.setdefault(queue, [])  # a purge meanwhile discards it
            if found:
                await self._pause(0)
                purgeable += (hold for hold, _ in found)
            for _, got in found:
                self._saw(queue, got.message, got.redelivered, by_client=False)
            await self._await_joiner()

    async def _await_joiner(self) -> None:
        """One that is stuck must not keep the messages that are held from their consumers."""
        deadline = time.monotonic() + PATIENCE_S + WIPE_S * len(self._queues)
        while self._parts.unsent_bytes > UNSENT_BYTES:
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
            is_flowing = self._tally.is_first_pass and self._old_deliveries > before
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
        suspects = {
            queue: Counter({fingerprint: len(outcomes) for fingerprint, outcomes in some.items()})
            for queue, some in self._applier.ack_replay.suspects.items()
        }
        self._parts.begin(Preface(steps, copy.catalog.policies), self._queues, suspects)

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
            await self._read_pass()
            if in_doubt := self._tally.in_doubt():
                await self._sample(in_doubt)
            self._stop_watching()
            self._parts.finish()
        except BaseException as error:
            self._parts.fail(Diverged(str(error) or "the snapshot was given up"))
            raise
        finally:
            self._stop_watching()
            await self._copy.broker.finish(self._put_back())

    def _watch_purges(self, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, Defined):
                self._saw_definition(event)

    async def _put_back(self) -> None:
        self._planner.watchers.append(self._watch_purges)
        # Consumers wait for what was diverted from them.
        queues = sorted(self._held, key=lambda one: not self._held[one].is_diverting)
        republished = {queue: held for queue in queues if (held := self._held[queue]).republishes}
        try:
            await for_each(self._release, queues)
            watching = asyncio.create_task(self._yield_to_alarm(list(republished.values())))
            try:
                for queue in republished:
                    await self._put_queue_back(queue)
            finally:
                watching.cancel()
        finally:
            self._planner.watchers.remove(self._watch_purges)

    async def _release(self, queue: Queue) -> None:
        """Do as much of putting back as no alarm can block."""
        held = self._held[queue]
        await (held.end_diversion() if held.republishes else self._put_queue_back(queue))

    async def _put_queue_back(self, queue: Queue) -> None:
        self._context.capture()
        await self._held.pop(queue).put_all_back()

    async def _yield_to_alarm(self, queues: list[HeldMessages]) -> None:
        """Consumers are what clears an alarm, so their messages must not wait for it to clear."""
        had_alarm = has_alarm = False
        while not (had_alarm and has_alarm):
            await asyncio.sleep(ALARM_S)
            with suppress(Diverged):
                had_alarm, has_alarm = has_alarm, bool(await self._copy.management.alarms())
        if count := sum(held.requeue_unpublished() for held in queues):
            self._context.warn(
                f"{self._context.config.broker} got an alarm while it was copied: {count} messages "
                "of quorum queues went back to their consumers at the cost of one delivery"
            )

    def parts(self) -> AsyncIterator[bytes]:
        return self._parts.encoded()

    def _stop_watching(self) -> None:
        if self._watch in self._planner.watchers:
            self._planner.watchers.remove(self._watch)

    def close(self) -> None:
        self._stop_watching()
        self._parts.close()
