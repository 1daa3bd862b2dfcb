"""A RabbitMQ broker's copy, as the listener sees it."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import closing
from functools import partial
from itertools import groupby
from typing import IO, Any

from brokerlab.formats.errors import BadInput
from brokerlab.formats.listener_config import ListenerConfig
from brokerlab.listeners.amqp import saved_messages
from brokerlab.listeners.amqp.alarms import Alarms
from brokerlab.listeners.amqp.applier import Applier
from brokerlab.listeners.amqp.dead_letters import Stop, later_stops
from brokerlab.listeners.amqp.definitions import Definitions
from brokerlab.listeners.amqp.definitions_store import DefinitionsStore
from brokerlab.listeners.amqp.encoding import (
    ConfirmedOperation,
    Part,
    Preface,
    Run,
    SnapshotState,
    Summary,
    decode,
    encode,
)
from brokerlab.listeners.amqp.held_messages import CHANNEL_LOAD, as_published
from brokerlab.listeners.amqp.loader import Loader
from brokerlab.listeners.amqp.local_copy import LocalCopy
from brokerlab.listeners.amqp.merge import Merge
from brokerlab.listeners.amqp.planner import Planner
from brokerlab.listeners.amqp.repeats import Repeats
from brokerlab.listeners.amqp.snapshot import DonorSnapshot
from brokerlab.listeners.amqp.summarizer import Summarizer
from brokerlab.listeners.replica import Diverged, Replica, ReplicaContext, Snapshot
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.channel_state import AUTO_DELETE, EXCLUSIVE
from brokerlab.protocols.amqp.codec import M
from brokerlab.protocols.amqp.connection_state import ConnectionState
from brokerlab.protocols.amqp.events import Commit, Defined, Delivered, Published, Queue

_FEW_MESSAGES = 20
"""So many may be caught on their way through the queues when an alarm stops replay."""


def amqp_replicas(config: ListenerConfig) -> Callable[[ReplicaContext], Replica]:
    """Check the file that a copy starts from, and return what makes one."""
    try:
        DefinitionsStore(config.state).read()
    except OSError as error:
        raise BadInput(str(error)) from None
    return partial(AmqpReplica, Repeats())


class AmqpReplica(Replica):
    def __init__(self, repeats: Repeats, context: ReplicaContext) -> None:
        self._context = context
        self._repeats = repeats
        self._store = DefinitionsStore(context.config.state)
        stored = self._store.read()
        self._copy = LocalCopy(context, stored.definitions)
        self._copy.broker.aliases = stored.aliases
        self._alarms = Alarms(self._copy.management)
        self._follow([])

    def _follow(self, connections: list[ConnectionState]) -> None:
        self._planner = Planner(self._copy, connections)
        self._applier = Applier(self._planner, self._repeats)
        self._summarizer = Summarizer(self._planner, self._applier)

    def opened(self, stream: int) -> None:
        self._planner.opened(stream)

    def received(self, stream: int, side: int, data: bytes) -> None:
        self._planner.received(stream, side, data)

    def closed(self, stream: int, failed: bool) -> None:
        self._planner.closed(stream, failed)

    def operations(self, now: float, flush: bool) -> tuple[list[Any], int]:
        return self._planner.operations(now, flush)

    async def apply(self, operations: list[Any]) -> None:
        self._save()
        await self._applier.apply(operations)

    async def upkeep(self, now: float, up_to_date: bool) -> None:
        await self._applier.retry_turned_away()
        await self._applier.ack_replay.upkeep(now, up_to_date)
        up_to_date &= not self._planner.elision
        self._save(anew=up_to_date and self._store.is_long)
        self._planner.upkeep(now, up_to_date)
        self._copy.broker.upkeep(now)

    def _save(self, *, anew: bool = False) -> None:
        write = self._store.rewrite if anew else self._store.append
        try:
            write(self._copy.catalog.definitions, self._copy.broker.aliases)
        except OSError as error:
            self._context.warn(f"{self._store.path}: {error.strerror}")

    async def release_prefetched(self) -> None:
        await self._applier.retry_turned_away()
        if self._applier.turned_away:
            raise Diverged("one of its queues is too full for a confirmed message")
        await self._applier.ack_replay.hasten_all()
        await self._applier.ack_replay.put_prefetched_back()
        await self._applier.ack_replay.sync()
        self._planner.contested.failed_over()
        for queue, alias in self._copy.broker.aliases.items():
            if (declared := self._planner.definitions.queues.get(queue)) and not declared.owner:
                self._context.warn(
                    f"the server-named queue {codec.text(queue.name)} is called "
                    f"{codec.text(alias)} on {self._context.config.broker}"
                )

    def is_idle(self) -> bool:
        applier = self._applier
        return not (self._planner.elision or applier.turned_away) and applier.ack_replay.is_idle

    def obstacle(self) -> str:
        return self._alarms.obstacle

    def unreplicated(self) -> list[str]:
        queues = {*self._copy.catalog.unreplicated, *self._applier.comparison.bypassed}
        return sorted(map(_shown, queues & self._copy.catalog.definitions.queues.keys()))

    async def summarize(self) -> bytes:
        summary = await self._summarizer.summarize(bool(self._alarms.obstacle))
        return encode(summary) if summary else b""

    def compare(self, summary: bytes, is_primary: bool) -> None:
        if summary and is_primary:
            try:
                self._planner.compare(decode(summary, Summary), time.monotonic())
            except Diverged as error:
                self._context.warn(str(error))

    def is_undecided(self) -> bool:
        return self._applier.comparison.is_undecided(time.monotonic())

    async def adopt(self) -> None:
        await self._alarms.check()
        listing = await self._copy.management.listing()
        self._context.capture()
        self._copy.reconcile(listing, self._applier.applied_until)

    def snapshot(self) -> Snapshot:
        return DonorSnapshot(self._planner, self._applier)

    async def require_room(self) -> None:
        await self._alarms.require_none()

    async def is_overfull(self, summary: bytes) -> bool:
        if not summary:
            return False
        return is_far_more(await self._summarizer.count_messages(), decode(summary, Summary).depths)

    async def discard(self) -> None:
        with closing(Loader(self._copy)) as loader:
            await loader.delete_replicated_queues()

    async def load(self, state: bytes, parts: AsyncIterator[bytes]) -> None:
        await self._alarms.require_none()
        given, preface = decode(state, SnapshotState), await _preface(parts)
        self._copy.start_from(Definitions.from_steps(given.steps + preface.steps))
        self._follow(given.connections)
        loader = Loader(self._copy)
        await loader.wipe(preface.policies)
        self._save(anew=True)
        renewing = asyncio.create_task(loader.keep_queues_alive())
        try:
            await self._load_unsettled(loader, given.connections)
            async for part in parts:
                for run in decode(part, Part).runs:
                    await self._load_run(loader, run)
            await loader.finish()
        finally:
            renewing.cancel()
            loader.close()
            await asyncio.gather(renewing, return_exceptions=True)
        self._applier.comparison.is_first_after_load = True

    async def _load_unsettled(self, loader: Loader, connections: list[ConnectionState]) -> None:
        """Each is held at once, since a length limit counts only the messages that are ready."""
        for queue, deliveries in _unsettled(connections):
            settings = self._copy.catalog.settings(queue)
            size = 1 if settings.is_limited else CHANNEL_LOAD
            for start in range(0, len(deliveries) if settings.is_replicated else 0, size):
                some = deliveries[start : start + size]
                await loader.publish(queue, [as_published(one.message, settings) for one in some])
                await loader.confirmed()
                takes = list(filter(None, map(self._planner.take_for, some)))
                await self._applier.ack_replay.run(takes, [])

    async def _load_run(self, loader: Loader, run: Run) -> None:
        queue, messages, applier = run.queue, run.decoded(), self._applier
        if any(message.expires for message in messages):
            self._planner.activity.expiring.add(queue)
        for position in run.doubtful:
            stops = [Stop(queue, message := messages[position])]
            if message.expires or self._copy.catalog.settings(queue).drops:
                stops += later_stops(self._copy.catalog, queue, message)
            for stop in stops:
                applier.ack_replay.suspect(stop.queue, stop.message.fingerprint())
                applier.comparison.doubt(stop.queue, 1)
        await loader.add(queue, messages, run.ages_s)

    async def merge_snapshot(
        self, state: bytes, parts: AsyncIterator[bytes], volatile_only: bool = False
    ) -> int:
        await self._alarms.require_none()
        given, preface = decode(state, SnapshotState), await _preface(parts)
        theirs = Definitions.from_steps(given.steps + preface.steps)
        merge = Merge(self._copy, volatile_only)
        lasting = {queue for queue, declared in theirs.queues.items() if not declared.owner}
        await merge.add_definitions(theirs, preface.policies)
        for queue, deliveries in _unsettled(given.connections):
            if queue in lasting:
                settings = self._copy.catalog.settings(queue)
                messages = [as_published(one.message, settings) for one in deliveries]
                await merge.add_messages(queue, messages)
        async for part in parts:
            for run in decode(part, Part).runs:
                if run.queue in lasting:
                    await merge.add_messages(run.queue, run.decoded())
        self._save()
        return merge.added

    async def save_messages(self, file: IO[bytes]) -> int:
        return await saved_messages.save(self._copy, file)

    def confirmed(self, kept: list[Published | Commit | Defined]) -> list[bytes]:
        found: list[bytes] = []
        for event in kept:
            accepted, _ = self._planner.accepted(event.source)
            if isinstance(event, Defined):
                method, fields = codec.decode(event.payload)
                lasting = method == M.QUEUE_DECLARE and not fields[2] & (EXCLUSIVE | AUTO_DELETE)
                if event.answered and (lasting or method in (M.EXCHANGE_DECLARE, M.QUEUE_BIND)):
                    found.append(encode(ConfirmedOperation(defined=event)))
                continue
            for publish in event.publishes if isinstance(event, Commit) else [event]:
                if publish.confirming and publish.number <= accepted:
                    found.append(encode(ConfirmedOperation(publish)))
        return found

    def merge(self, confirmed: list[bytes]) -> None:
        operations = [decode(one, ConfirmedOperation) for one in confirmed]
        self._planner.merge([one.published or one.defined for one in operations])

    def close(self) -> None:
        self._save()
        self._alarms.close()
        self._copy.broker.close()


def is_far_more(ours: dict[Queue, int], theirs: dict[Queue, int]) -> bool:
    """In all, or in one queue: a few large messages may be what fills a broker."""
    counts = [(count, theirs.get(queue, 0)) for queue, count in ours.items()]
    counts.append((sum(ours.values()), sum(theirs.values())))
    return any(own > 2 * other + _FEW_MESSAGES for own, other in counts)


def _shown(queue: Queue) -> str:
    name = queue.name if queue.vhost == b"/" else b"/".join(queue)
    return name.decode(errors="replace")


async def _preface(parts: AsyncIterator[bytes]) -> Preface:
    return decode(await anext(parts, b""), Preface)


def _unsettled(connections: Iterable[ConnectionState]) -> list[tuple[Queue, list[Delivered]]]:
    found: list[Delivered] = []
    for connection in connections:
        for channel in connection.channels.values():
            found += (one for held in channel.uncommitted_settlements for one in held.deliveries)
            found += channel.unsettled.values()
    found.sort(key=lambda delivery: delivery.queue)
    return [(queue, list(group)) for queue, group in groupby(found, lambda one: one.queue)]
