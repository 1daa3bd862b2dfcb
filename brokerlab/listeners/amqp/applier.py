"""Carrying the ledger's operations out on the local broker."""

import asyncio
import time
from collections.abc import Callable
from typing import NamedTuple

from brokerlab.listeners.amqp.ack_replay import AckReplay
from brokerlab.listeners.amqp.connection import Refused
from brokerlab.listeners.amqp.definitions import ADDING
from brokerlab.listeners.amqp.local_broker import LOCKED, NOT_FOUND, PRECONDITION_FAILED, Broker
from brokerlab.listeners.amqp.operations import (
    Changed,
    Drop,
    Operation,
    Renew,
    Restore,
    Settle,
    Take,
)
from brokerlab.listeners.amqp.planner import Planner
from brokerlab.listeners.amqp.publisher import Publisher
from brokerlab.listeners.replica import Diverged
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.codec import M
from brokerlab.protocols.amqp.events import Commit, Defined, Published, Queue, Source

VERDICT_S = 2.0
"""A channel that is still open this long after a method has had that method accepted."""
VANISH_S = 0.5
"""How long the local broker may take to delete a queue whose client has left."""


class Refusal(NamedTuple):
    """The copy refused a method on which its origin had not yet spoken."""

    number: int
    at: float
    cause: str


class Applier:
    def __init__(
        self,
        broker: Broker,
        planner: Planner,
        capture: Callable[[], object],
        warn: Callable[[str], None],
    ) -> None:
        self._broker = broker
        self._planner = planner
        self._capture = capture
        self._warn = warn
        self.shadows = AckReplay(broker, planner, capture)
        self._publisher = Publisher(broker, self._is_doomed, self._publish_refused, warn)
        self._refusals: dict[Source, Refusal] = {}

    async def apply(self, operations: list[Operation]) -> None:
        """In rounds of publishes, then takes and settlements, as long as order allows."""
        publishes: list[Published] = []
        takes: list[Take] = []
        settles: list[Settle] = []
        limited = returned = False
        unsure: set[int] = set()
        """What a take may not find, and must not find in a later, identical message."""
        for operation in operations:
            if type(operation) is Published:
                ends_round = limited or bool(unsure and operation.message.fingerprint() in unsure)
            elif type(operation) is Take:
                ends_round = returned
            else:
                ends_round = type(operation) is not Settle
            if ends_round:
                await self._round(publishes, takes, settles)
                publishes, takes, settles, unsure = [], [], [], set()
                limited = returned = False
            if type(operation) is Published:
                publishes.append(operation)
            elif type(operation) is Take:
                takes.append(operation)
                limited |= operation.limited
                if operation.expires or operation.contested:
                    unsure.add(operation.fingerprint)
            elif type(operation) is Settle:
                settles.append(operation)
                returned |= operation.outcome != "ack"
            else:
                await self._change(operation)
        await self._round(publishes, takes, settles)

    async def _round(
        self, publishes: list[Published], takes: list[Take], settles: list[Settle]
    ) -> None:
        if publishes:
            await self._publisher.publish(publishes)
        if takes or settles:
            await self.shadows.run(takes, settles)

    async def _change(self, operation: Operation) -> None:
        broker = self._broker
        match operation:
            case Commit():
                await self._publisher.commit(operation)
            case Defined():
                await self._define(operation)
            case Renew(queue):
                await broker.count(queue)
            case Drop(queue):
                await self._before_removal(queue, deleted=True)
                # If unused: a local consumer may have come since, and the queue is then its own.
                delete = codec.encode(M.QUEUE_DELETE, 0, queue.name, 1)
                await broker.attempt(queue.vhost, delete, NOT_FOUND, LOCKED, PRECONDITION_FAILED)
            case Restore(queue, methods):
                await self._before_removal(queue, deleted=True)
                await self._vanished(queue)
                for method in methods:
                    await broker.attempt(queue.vhost, method, NOT_FOUND, PRECONDITION_FAILED)
            case Changed(queue):
                self._publisher.accepted_kinds.clear()
                if queue and queue not in self._planner.definitions.queues:
                    await self.shadows.forget(queue)
                    broker.forget(queue)

    async def _before_removal(self, queue: Queue, *, deleted: bool) -> None:
        self._publisher.accepted_kinds.clear()
        await self.shadows.settled()  # a reject must find its queue and its bindings still there
        await (self.shadows.forget(queue) if deleted else self.shadows.put_spares_back(queue))

    async def _vanished(self, queue: Queue) -> None:
        deadline = time.monotonic() + VANISH_S
        while await self._broker.count(queue) is not None and time.monotonic() < deadline:
            await asyncio.sleep(0.002)

    async def _define(self, event: Defined) -> None:
        if self._is_doomed(event.source, event.number):
            return
        method, fields = codec.decode(event.payload)
        name = Queue(event.login.vhost, fields[1])
        if method not in ADDING:
            await self._before_removal(name, deleted=method == M.QUEUE_DELETE and not fields[2])
        # What the origin has answered needs no check of rights. The rest goes as its client.
        login = None if event.answered or self._broker.is_held(name) else event.login
        try:
            try:
                await self._broker.call(name.vhost, event.payload, login)
            except Refused as refusal:
                if refusal.code != LOCKED or not self._raced(name):
                    raise
                await self._vanished(name)  # its owner has just moved to another broker
                await self._broker.call(name.vhost, event.payload, login)
        except Refused as refusal:
            named = [Queue(name.vhost, field) for field in fields[1:3] if isinstance(field, bytes)]
            if self._raced(*named):
                self._warn(
                    f"clients of two brokers changed {codec.text(name.name)} at the same time"
                )
            elif event.answered:
                raise Diverged(f"{refusal}, which another broker accepted") from None
            else:
                self._suspect(event.source, event.number, refusal)

    def _raced(self, *names: Queue) -> bool:
        self._capture()
        return any(self._planner.touched_here.get(name, False) for name in names)

    def _publish_refused(self, publish: Published, refusal: Refused) -> None:
        exchange = Queue(publish.login.vhost, publish.message.exchange)
        if refusal.code != NOT_FOUND or not self._raced(exchange):
            self._suspect(publish.source, publish.number, refusal)

    def _suspect(self, source: Source, number: int, refusal: Refused) -> None:
        self._refusals.setdefault(source, Refusal(number, time.monotonic(), str(refusal)))

    def _is_doomed(self, source: Source, number: int) -> bool:
        """The origin drops all that follows a refused method, and so do we."""
        return source in self._refusals and number >= self._refusals[source].number

    def judge_refusals(self, now: float, up_to_date: bool) -> None:
        for source, refusal in list(self._refusals.items()):
            accepted, is_open = self._planner.accepted(source)
            if accepted >= refusal.number or (is_open and now - refusal.at > VERDICT_S):
                del self._refusals[source]
                raise Diverged(f"{refusal.cause}, which another broker accepted")
            if up_to_date and not is_open:
                del self._refusals[source]
