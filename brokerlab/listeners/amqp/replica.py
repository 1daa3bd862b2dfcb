"""A RabbitMQ broker's copy: the ledger, the replica and rejoin, as the pipeline sees them."""

from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any

from brokerlab.formats.errors import BadInput
from brokerlab.formats.listener_config import ListenerConfig
from brokerlab.listeners.amqp.applier import Applier
from brokerlab.listeners.amqp.definitions import Definitions
from brokerlab.listeners.amqp.definitions_file import seeds
from brokerlab.listeners.amqp.definitions_store import Store
from brokerlab.listeners.amqp.encoding import Part, Promise, SnapshotState, decode, encode
from brokerlab.listeners.amqp.loader import Loader
from brokerlab.listeners.amqp.local_broker import Broker
from brokerlab.listeners.amqp.planner import Planner, State
from brokerlab.listeners.amqp.snapshot import Donation, Gone, find_gone
from brokerlab.listeners.replica import Replica, ReplicaContext, Snapshot
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.channel_state import AUTO_DELETE, EXCLUSIVE
from brokerlab.protocols.amqp.codec import M
from brokerlab.protocols.amqp.events import Commit, Defined, Delivered, Published


def amqp_replicas(config: ListenerConfig) -> Callable[[ReplicaContext], Replica]:
    """Check the files that a copy starts from, and return what makes one."""
    try:
        Store(config.state).read()
        return partial(
            AmqpReplica, seeds(config.definitions) if config.definitions else Definitions()
        )
    except (OSError, ValueError) as error:
        raise BadInput(str(error)) from None


class AmqpReplica(Replica):
    def __init__(self, seeded: Definitions, around: ReplicaContext) -> None:
        self._around = around
        self._store = Store(around.config.state)
        definitions, self._ever, aliases = self._store.read()
        self._seeded = seeded
        self._broker = Broker(around, aliases)
        self._planner = Planner(around, State(definitions))
        self._replica = Applier(self._broker, self._planner, around.capture, around.warn)

    def opened(self, stream: int) -> None:
        self._planner.opened(stream)

    def received(self, stream: int, side: int, data: bytes) -> None:
        self._planner.received(stream, side, data)

    def closed(self, stream: int, failed: bool) -> None:
        self._planner.closed(stream)

    def operations(self, now: float, flush: bool) -> tuple[list[Any], int]:
        return self._planner.operations(now, flush)

    async def apply(self, operations: list[Any]) -> None:
        self._save(self._planner.definitions)
        await self._replica.apply(operations)

    async def upkeep(self, now: float, up_to_date: bool) -> None:
        up_to_date &= not self._planner.elision
        self._save(self._planner.definitions, anew=up_to_date and self._store.is_long)
        self._planner.tend(now, up_to_date)
        self._broker.upkeep(now)
        await self._replica.shadows.upkeep(now)
        self._replica.judge_refusals(now, up_to_date)

    def _save(self, definitions: Definitions, *, anew: bool = False) -> None:
        try:
            (self._store.rewrite if anew else self._store.append)(definitions, self._broker.aliases)
        except OSError as error:
            self._around.warn(f"{self._store.path}: {error.strerror}; a rejoin may be inexact")

    async def release_prefetched(self) -> None:
        await self._replica.shadows.put_spares_back()

    def is_idle(self) -> bool:
        return not self._planner.elision and self._replica.shadows.is_idle

    async def adopt(self) -> None:
        definitions = self._planner.definitions
        definitions.add(self._seeded)
        _remove(definitions, await find_gone(self._broker, definitions))

    def snapshot(self) -> Snapshot:
        return Donation(self._around, self._planner, self._broker, self._replica.shadows)

    async def load(self, encoded: bytes, parts: AsyncIterator[bytes]) -> None:
        given = decode(encoded, SnapshotState)
        state = State(given.definitions(), {one.stream: one for one in given.connections})
        present = self._ever
        present.add(self._seeded)
        first = decode(await anext(parts), Part)
        _remove(state.definitions, Gone(first.gone_queues, first.gone_exchanges))
        save = partial(self._save, present)
        loader = Loader(self._broker, present, state.definitions, save, self._around.warn)
        await loader.wipe()
        planner = Planner(self._around, state)
        replica = Applier(self._broker, planner, self._around.capture, self._around.warn)
        # Held at once: a length limit counts only the messages that are ready.
        unsettled = _unsettled(state)
        while unsettled:
            declared = state.definitions.queues.get(unsettled[0].queue)
            size = 1 if declared and declared.is_limited else 256
            some, unsettled = unsettled[:size], unsettled[size:]
            await loader.publish([(delivery.queue, delivery.message) for delivery in some])
            await replica.shadows.run(list(filter(None, map(planner.take_for, some))), [])
        async for part in parts:
            await loader.publish(decode(part, Part).messages)
        await loader.finish()
        self._planner, self._replica = planner, replica
        self._save(state.definitions, anew=True)

    def confirmed(self, kept: list[Published | Commit | Defined]) -> list[bytes]:
        promised: list[bytes] = []
        for event in kept:
            accepted, _ = self._planner.accepted(event.source)
            if isinstance(event, Defined):
                method, fields = codec.decode(event.payload)
                lasting = method == M.QUEUE_DECLARE and not fields[2] & (EXCLUSIVE | AUTO_DELETE)
                if event.answered and (lasting or method in (M.EXCHANGE_DECLARE, M.QUEUE_BIND)):
                    promised.append(encode(Promise(defined=event)))
                continue
            for publish in event.publishes if isinstance(event, Commit) else [event]:
                if publish.confirming and publish.number <= accepted:
                    promised.append(encode(Promise(publish)))
        return promised

    def merge(self, confirmed: list[bytes]) -> None:
        promises = [decode(one, Promise) for one in confirmed]
        self._planner.merge([one.published or one.defined for one in promises])

    def close(self) -> None:
        self._save(self._planner.definitions)
        self._broker.close()


def _remove(definitions: Definitions, gone: Gone) -> None:
    for queue in gone.queues:
        definitions.drop_queue(queue)
    for exchange in gone.exchanges:
        definitions.drop_exchange(exchange)


def _unsettled(state: State) -> list[Delivered]:
    found: list[Delivered] = []
    for conversation in state.conversations.values():
        for channel in conversation.channels.values():
            found += (one for held in channel.uncommitted_settlements for one in held.deliveries)
            found += channel.unsettled.values()
    return sorted(found, key=lambda delivery: delivery.queue)
