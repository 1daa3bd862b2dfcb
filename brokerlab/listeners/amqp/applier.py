"""Carrying the planner's operations out on the local broker."""

import asyncio
import time
from dataclasses import dataclass, field

from brokerlab.listeners.amqp.ack_replay import AckReplay
from brokerlab.listeners.amqp.comparison import Comparison
from brokerlab.listeners.amqp.connection import LOCKED, NOT_FOUND, PRECONDITION_FAILED, Refused
from brokerlab.listeners.amqp.definitions import ADDING
from brokerlab.listeners.amqp.operations import (
    Accepted,
    Changed,
    Compare,
    Drop,
    Marker,
    Operation,
    Renew,
    Restore,
    Settle,
    Take,
)
from brokerlab.listeners.amqp.origin_answers import OriginAnswers
from brokerlab.listeners.amqp.planner import Planner
from brokerlab.listeners.amqp.publisher import Publisher
from brokerlab.listeners.amqp.repeats import Repeats
from brokerlab.listeners.replica import Diverged
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.codec import M
from brokerlab.protocols.amqp.events import Commit, Defined, Published, Queue

DELETION_S = 0.5
"""How long the local broker may take to delete a queue whose client has left."""
FULL_S = 3.0
"""How long a full queue may turn away a message that its origin had room for."""
_IF_UNUSED = 1


@dataclass(slots=True)
class _Round:
    """Operations that may be done as all publishes, then all takes, then all settlements."""

    publishes: list[Published] = field(default_factory=list)
    takes: list[Take] = field(default_factory=list)
    settles: list[Settle] = field(default_factory=list)
    accepted: dict[int, Accepted] = field(default_factory=dict)
    """By the id of its publish."""
    makes_room: bool = False
    returns: bool = False
    unsure: set[int] = field(default_factory=set)
    """What a take may not find, and must not find in a later, identical message."""

    def add(self, operation: Operation) -> bool:
        """Returns False if the operation belongs in a later round, or in none."""
        if type(operation) is Published:
            if self.makes_room or (self.unsure and operation.message.fingerprint() in self.unsure):
                return False
            self.publishes.append(operation)
        elif type(operation) is Take and not self.returns:
            self.takes.append(operation)
            self.makes_room |= operation.limited
            if operation.expires or operation.limited or operation.contested:
                self.unsure.add(operation.fingerprint)
        elif type(operation) is Settle:
            self.settles.append(operation)
            self.returns |= operation.outcome != "ack"
        elif type(operation) is Accepted and self.add(operation.publish):
            self.accepted[id(operation.publish)] = operation
        else:
            return False
        return True


class Applier:
    def __init__(self, planner: Planner, repeats: Repeats) -> None:
        self._planner = planner
        self._repeats = repeats
        self._copy = planner.copy
        self._broker = planner.copy.broker
        self._answers = OriginAnswers(self._broker, planner)
        self._publisher = Publisher(self._copy, self._answers, self._publish_refused)
        self.ack_replay = AckReplay(planner)
        self.comparison = Comparison(planner, self.ack_replay, repeats)
        self.turned_away: list[tuple[float, Accepted]] = []
        """Confirmed messages that wait for room in a full queue, each with its deadline."""
        self.applied_until = 0.0
        self.reached_marker = asyncio.Event()

    async def apply(self, operations: list[Operation]) -> None:
        current = _Round()
        for operation in operations:
            if current.add(operation):
                continue
            await self._run(current)
            current = _Round()
            if not current.add(operation):
                await self._change(operation)
        await self._run(current)

    async def _run(self, current: _Round) -> None:
        await self.retry_turned_away()
        if current.publishes:
            for publish in await self._publisher.publish(current.publishes):
                if accepted := current.accepted.get(id(publish)):
                    self.turned_away.append((time.monotonic() + FULL_S, accepted))
                elif publish.confirming and not self._copy.catalog.has_rejecting_queues:
                    raise Diverged("its broker failed to store a message")
        if current.takes or current.settles:
            await self.ack_replay.run(current.takes, current.settles)

    async def retry_turned_away(self) -> None:
        """The delivery that made room at the origin may come after the confirm in the feed."""
        while self.turned_away:
            deadline, accepted = self.turned_away[0]
            queue, *others = accepted.queues
            if others or await self._copy.writer.write(queue, [accepted.publish.message]):
                if others or time.monotonic() > deadline:
                    self.turned_away.clear()
                    name = codec.text(queue.name)
                    raise Diverged(f"its copy of {name} is too full for a confirmed message")
                return
            del self.turned_away[0]

    async def _change(self, operation: Operation) -> None:
        broker = self._broker
        match operation:
            case Commit():
                await self._publisher.commit(operation)
            case Defined():
                await self._define(operation)
            case Renew(queue):
                await self.ack_replay.renew(queue)
            case Drop(queue):
                await self._before_removal(queue, deleted=True)
                # A local consumer may have come since, and the queue is then its own.
                delete = codec.encode(M.QUEUE_DELETE, 0, queue.name, _IF_UNUSED)
                await broker.attempt(queue.vhost, delete, NOT_FOUND, LOCKED, PRECONDITION_FAILED)
            case Restore(queue, methods):
                await self._before_removal(queue, deleted=True)
                await self._await_deletion(queue)
                for method in methods:
                    await broker.attempt(queue.vhost, method, NOT_FOUND, PRECONDITION_FAILED)
            case Changed(queue):
                self._publisher.accepted_kinds.clear()
                if queue and queue not in self._planner.definitions.queues:
                    await self.ack_replay.forget(queue)
                    broker.forget(queue)
            case Marker():
                self.applied_until = operation.time
                self.reached_marker.set()
            case Compare():
                await self.comparison.run(operation)

    async def _before_removal(self, queue: Queue, *, deleted: bool) -> None:
        self._publisher.accepted_kinds.clear()
        await self.ack_replay.hasten_all()
        await self.ack_replay.sync()  # a reject must find its queue and its bindings still there
        if deleted:
            await self.ack_replay.forget(queue)
        else:
            await self.ack_replay.put_prefetched_back(queue)

    async def _await_deletion(self, queue: Queue) -> None:
        deadline = time.monotonic() + DELETION_S
        while await self._broker.count(queue) is not None and time.monotonic() < deadline:
            await asyncio.sleep(0.002)

    async def _define(self, event: Defined) -> None:
        answers = self._answers
        if answers.is_refused(event):
            return
        method, fields = codec.decode(event.payload)
        name = Queue(event.login.vhost, fields[1])
        # What the origin has answered needs no check of rights. The rest goes as its client.
        as_client = not (event.answered or self._broker.owns(name))
        if as_client and answers.is_replaced(event.login):
            as_client = False
            if not await answers.was_accepted(event):
                return
        if method not in ADDING:
            await self._before_removal(name, deleted=method == M.QUEUE_DELETE and not fields[2])
        login = event.login if as_client else None
        try:
            try:
                await self._broker.call(name.vhost, event.payload, login)
            except Refused as refusal:
                if refusal.code != LOCKED or not self._raced(name):
                    raise
                await self._await_deletion(name)  # its owner has just moved to another broker
                await self._broker.call(name.vhost, event.payload, login)
        except Refused as refusal:
            named = [Queue(name.vhost, one) for one in fields[1:3] if isinstance(one, bytes)]
            if self._raced(*named):
                text = codec.text(name.name)
                self._copy.context.warn(f"clients of two brokers changed {text} at the same time")
            elif event.answered or await answers.was_accepted(event):
                if not (as_client and answers.replace(event.login, refusal)):
                    self._diverge(event, refusal)
                await self._define(event)

    def _raced(self, *names: Queue) -> bool:
        self._copy.context.capture()
        return any(self._planner.touched_here.get(name, False) for name in names)

    def _publish_refused(self, publish: Published, refusal: Refused) -> None:
        exchange = Queue(publish.login.vhost, publish.message.exchange)
        if refusal.code != NOT_FOUND or not self._raced(exchange):
            self._diverge(publish, refusal)

    def _diverge(self, event: Published | Defined, refusal: Refused) -> None:
        """Raise Diverged. If a rejoin has not helped before, have the client reset as well."""
        reason = f"{refusal}, which another broker accepted"
        cause = event.login, str(refusal).translate(dict.fromkeys(b"0123456789"))
        if refusal.code != NOT_FOUND and self._repeats.count(cause, time.monotonic()) > 1:
            self._copy.context.reset(event.source.stream, reason)
        raise Diverged(reason) from None
