"""A RabbitMQ broker's copy: the ledger, the replica and rejoin, as the pipeline sees them."""

from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any

from brokerlab.formats.errors import BadInput
from brokerlab.formats.listener_config import ListenerConfig
from brokerlab.listeners.amqp import definitions as stored
from brokerlab.listeners.amqp import wire
from brokerlab.listeners.amqp.broker import Broker
from brokerlab.listeners.amqp.channel import AUTO_DELETE, EXCLUSIVE
from brokerlab.listeners.amqp.definitions import Definitions
from brokerlab.listeners.amqp.donor import Donation, Gone, find_gone
from brokerlab.listeners.amqp.events import Commit, Defined, Delivered, Published
from brokerlab.listeners.amqp.ledger import Ledger, State
from brokerlab.listeners.amqp.loader import Loader
from brokerlab.listeners.amqp.replica import Replica
from brokerlab.listeners.amqp.seeds import seeds
from brokerlab.listeners.amqp.wire import M
from brokerlab.listeners.copy import Copy, Snapshot, Surroundings

FILE = "definitions.json"
SAVE_S = 0.2


def amqp_copies(config: ListenerConfig) -> Callable[[Surroundings], Copy]:
    """Check the files that a copy starts from, and return what makes one."""
    try:
        stored.load(config.state / FILE)
    except (ValueError, LookupError, TypeError, OSError, wire.Malformed) as error:
        raise BadInput(f"{config.state / FILE}: damaged ({error}); remove it") from None
    try:
        return partial(AmqpCopy, seeds(config.definitions) if config.definitions else Definitions())
    except ValueError as error:
        raise BadInput(str(error)) from None


class AmqpCopy(Copy):
    def __init__(self, seeded: Definitions, around: Surroundings) -> None:
        self._around = around
        self._path = around.config.state / FILE
        definitions, aliases = stored.load(self._path)
        self._seeded = seeded
        self._broker = Broker(around, aliases)
        self._saved_changes, self._saved_at = definitions.changes, 0.0
        self._begin(State(definitions))

    def _begin(self, state: State) -> None:
        around = self._around
        self._ledger = Ledger(around, state)
        self._replica = Replica(self._broker, self._ledger, around.capture, around.warn)

    def opened(self, stream: int) -> None:
        self._ledger.opened(stream)

    def received(self, stream: int, side: int, data: bytes) -> None:
        self._ledger.received(stream, side, data)

    def closed(self, stream: int, failed: bool) -> None:
        self._ledger.closed(stream)

    def operations(self, now: float, flush: bool) -> tuple[list[Any], int]:
        return self._ledger.operations(now, flush)

    async def apply(self, operations: list[Any]) -> None:
        await self._replica.apply(operations)

    async def upkeep(self, now: float, up_to_date: bool) -> None:
        if now - self._saved_at >= SAVE_S:
            self._saved_at = now
            self._save_changes()
            self._broker.check()
        self._ledger.tend(now, up_to_date)
        self._broker.upkeep(now)
        await self._replica.shadows.upkeep(now)
        self._replica.judge_refusals(now, up_to_date and not self._ledger.elision)

    def _save(self) -> None:
        definitions = self._ledger.definitions
        self._saved_changes = definitions.changes
        try:
            stored.save(self._path, definitions, self._broker.aliases)
        except OSError as error:
            self._around.warn(f"{self._path}: {error.strerror}; a rejoin may leave old queues")

    def _save_changes(self) -> None:
        if self._ledger.definitions.changes != self._saved_changes:
            self._save()

    async def make_way(self) -> None:
        await self._replica.shadows.put_spares_back()

    def is_idle(self) -> bool:
        return not self._ledger.elision and self._replica.shadows.is_idle

    async def adopt(self) -> None:
        definitions = self._ledger.definitions
        definitions.add(self._seeded)
        _remove(definitions, await find_gone(self._broker, definitions))

    def cut(self) -> Snapshot:
        return Donation(self._around, self._ledger, self._broker, self._replica.shadows)

    async def load(self, state: State, parts: AsyncIterator[Any]) -> None:
        present = self._ledger.definitions
        present.add(self._seeded)
        _remove(state.definitions, await anext(parts))
        loader = Loader(self._broker, present, state.definitions, self._save, self._around.warn)
        await loader.wipe()
        ledger = Ledger(self._around, state)
        replica = Replica(self._broker, ledger, self._around.capture, self._around.warn)
        # Held at once: a length limit counts only the messages that are ready.
        unsettled = _unsettled(state)
        while unsettled:
            declared = state.definitions.queues.get(unsettled[0].queue)
            size = 1 if declared and declared.drops else 256
            some, unsettled = unsettled[:size], unsettled[size:]
            await loader.publish([(delivery.queue, delivery.message) for delivery in some])
            await replica.shadows.run(list(filter(None, map(ledger.take_for, some))), [])
        async for part in parts:
            await loader.publish(part)
        await loader.finish()
        self._ledger, self._replica = ledger, replica
        self._save()

    def confirmed(self, kept: list[Published | Commit | Defined]) -> list[Any]:
        promised: list[Any] = []
        for event in kept:
            accepted, _ = self._ledger.accepted(event.source)
            if isinstance(event, Defined):
                method, fields = wire.decode(event.payload)
                lasting = method == M.QUEUE_DECLARE and not fields[2] & (EXCLUSIVE | AUTO_DELETE)
                if event.answered and (lasting or method in (M.EXCHANGE_DECLARE, M.QUEUE_BIND)):
                    promised.append(event)
                continue
            for publish in event.publishes if isinstance(event, Commit) else [event]:
                if publish.confirming and publish.number <= accepted:
                    promised.append(publish)
        return promised

    def merge(self, confirmed: list[Any]) -> None:
        self._ledger.merge(confirmed)

    def close(self) -> None:
        self._save_changes()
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
