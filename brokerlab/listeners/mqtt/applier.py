"""Carries the planner's operations out on the local broker, through the clients' stand-ins."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from itertools import count, groupby
from typing import Any

from brokerlab.listeners.mqtt.connection import BrokerConnection
from brokerlab.listeners.mqtt.logins import Logins
from brokerlab.listeners.mqtt.operations import (
    Arrive,
    Attach,
    Barrier,
    Detach,
    Diverge,
    Message,
    Operation,
    Settle,
    Subscribe,
    Unsubscribe,
)
from brokerlab.listeners.mqtt.planner import Planner
from brokerlab.listeners.mqtt.stand_ins import StandIns
from brokerlab.listeners.replica import Diverged, ReplicaContext

MAX_VISITS = 200
MAX_UNANSWERED = 10_000

Task = Callable[[], Awaitable[None]]


class Applier:
    def __init__(self, context: ReplicaContext, planner: Planner) -> None:
        self._context, self._planner = context, planner
        self.logins = Logins(context, planner)
        self.stand_ins = StandIns(self.logins, planner)
        self._busy: set[BrokerConnection] = set()
        """The connections with publishes that the broker may not have handled yet."""
        self._retaining: dict[bytes, BrokerConnection] = {}
        self._retained: dict[bytes, Message] = {}
        """By topic, the last that this batch has had retained."""
        self._barriers: dict[int, tuple[Task, asyncio.Event]] = {}
        self._barrier_numbers = count()
        self._pinged = 0.0

    async def in_turn(self, task: Task) -> None:
        """Have `apply` run a task after all that is planned so far, and wait for it."""
        number, done = next(self._barrier_numbers), asyncio.Event()
        self._barriers[number] = task, done
        self._planner.pending.append(Barrier(number))
        try:
            await done.wait()
        finally:
            del self._barriers[number]

    async def apply(self, operations: Sequence[Operation]) -> None:
        for kind, run in groupby(operations, type):
            alike: list[Any] = list(run)
            if kind is Message:
                await self._publish(alike)
            elif kind is Settle:
                await self._settle(alike)
            elif kind is Detach:  # a failover brings these by the thousand
                await self._sync()
                await asyncio.gather(*map(self.stand_ins.detach, alike))
            else:
                for operation in alike:
                    await self._change(operation)
        await self._mend_retained()
        await self._end_visits()
        await self.stand_ins.trim()

    async def _settle(self, settles: list[Settle]) -> None:
        for login, keys, are_twins in settles:
            if login.client not in self.stand_ins or self.stand_ins.visit_count:
                await self._sync()
            await self.stand_ins.settle(login, keys, are_twins)

    async def _change(self, operation: Operation) -> None:
        is_plain = isinstance(operation, Attach) and not operation.at_once
        if not is_plain or self.stand_ins.visit_count:
            await self._sync()
        match operation:
            case Arrive(login):
                self._planner.arrivals[login.client] -= 1
                if not self._planner.arrivals[login.client]:
                    del self._planner.arrivals[login.client]
                self.stand_ins.give_way(login.client)
            case Attach():
                await self.stand_ins.attach(operation)
            case Subscribe() | Unsubscribe():
                await self._change_subscriptions(operation)
            case Barrier(number) if number in self._barriers:
                task, done = self._barriers[number]
                await task()
                done.set()
            case Diverge(reason):
                raise Diverged(reason)

    async def _change_subscriptions(self, operation: Subscribe | Unsubscribe) -> None:
        if not (connection := await self.stand_ins.connection_for(operation.login)):
            self._context.warn(
                f"client {operation.login} came to {self._context.config.broker} before the "
                "newest changes to its session did: it may lack a subscription"
            )
            return
        if isinstance(operation, Subscribe):
            connection.subscribe(operation.subscriptions, retained=operation.retained)
        else:
            connection.unsubscribe(operation.filters)
        await connection.sync()

    async def _connection_for(self, message: Message) -> BrokerConnection:
        if (sender := message.sender) is None:
            return self.logins.own
        if connection := self.stand_ins.open_for(sender):
            return connection
        if self.stand_ins.visit_count >= MAX_VISITS:
            await self._end_visits()
        # If its id is in use here, its messages go under another, with the same account.
        return await self.stand_ins.connection_for(sender) or await self.stand_ins.alias_for(sender)

    async def _publish(self, messages: list[Message]) -> None:
        planner = self._planner
        now = planner.tick()
        for message in messages:
            content = message.content
            planner.replayed_serial = max(planner.replayed_serial, message.serial)
            if message.accepted is False:
                continue
            if content.expiry_s:
                if (left_s := content.expiry_s - math.floor(now - message.at)) <= 0:
                    continue
                content = content._replace(expiry_s=left_s)
            connection = await self._connection_for(message)
            if connection.is_privileged and not self._may_skip_acl(message):
                continue
            if content.retain and not await self._may_retain(message, connection):
                content = content._replace(retain=False)
            connection.publish(message, content)
            self._busy.add(connection)
            if len(connection.unanswered) >= MAX_UNANSWERED:
                await self._sync()

    def _may_skip_acl(self, message: Message) -> bool:
        """Whether a message may go in the listener's name, since its client's login is refused.

        Its own broker may have refused it in silence. Comparison would then remove it from the
        sessions here, but a client that is connected here would have it already.
        """
        if message.accepted or not self._planner.has_local_clients():
            return True
        assert message.sender
        cause = f"its broker refuses the login of client {message.sender}"
        session = self._planner.state.sessions.get(message.sender.client)
        if session and session.holder is not None and session.login == message.sender:
            self._context.reset(session.holder, cause)
            if message.content.qos:
                raise Diverged(cause)
        self._context.warn(f"{self._context.config.broker} lacks a message: {cause}")
        return False

    async def _may_retain(self, message: Message, connection: BrokerConnection) -> bool:
        if self.logins.is_loading:
            return True
        topic = message.content.topic
        if self._retaining.get(topic, connection) is not connection:
            await self._sync()
        if connection not in self._busy:  # or the last look at the feed is only moments old
            await self.logins.catch_up()
        if self._planner.overtaker(message):
            return False
        self._retaining[topic], self._retained[topic] = connection, message
        return True

    async def _mend_retained(self) -> None:
        """A local client's newer message may have reached the broker just before ours did."""
        while self._retained:
            await self._sync()
            await self.logins.catch_up()
            replayed, self._retained = self._retained, {}
            for topic, old in replayed.items():
                new = self._planner.overtaker(old)
                differs = new and new.content.payload != old.content.payload
                if new and differs and await self.logins.own.retained(topic) == old.content.payload:
                    self._context.warn(
                        "clients of different brokers had messages retained on one topic at the "
                        "same moment: some subscribers get the newer one twice"
                    )
                    await self._publish([new])

    async def _sync(self) -> None:
        """Wait until the broker has handled all that was published."""
        while self._busy:
            busy, self._busy, self._retaining = self._busy, set(), {}
            for answered in [connection.sync() for connection in busy]:
                await answered
            for connection in busy:
                unanswered = [message for _, message in connection.unanswered]
                connection.unanswered.clear()
                refused, connection.refused = connection.refused, []
                for message in refused:
                    await self._refused(message, is_suspect=connection.is_alias)
                if unanswered and not connection.is_open:
                    # Mosquitto hangs up over some faults without a word, as it does at a takeover.
                    objected = bool(connection.objection) or connection.is_alias
                    await self._repeat(unanswered, objected)

    async def _repeat(self, messages: list[Message], objected: bool) -> None:
        """Their connection was closed, by the real client's arrival or over one of them."""
        await self.logins.check_broker()
        if not objected:
            await self._publish(messages)
        elif len(messages) > 1:
            for message in messages:
                if message.content.qos:  # one at QoS 0 may have gone through
                    await self._publish([message])
                    await self._sync()
        elif messages[0].accepted is not False:
            await self._refused(messages[0], is_suspect=True)

    async def _refused(self, message: Message, is_suspect: bool) -> None:
        """A refusal is right unless the message's own broker is known to have taken it."""
        name, topic = self._context.config.broker, message.content.topic.decode()
        if message.sender and message.accepted:
            await self._publish([Message(message.content, None, message.serial, message.at)])
        elif message.sender and is_suspect:
            self._context.warn(
                f"{name} refused a message of client {message.sender}; if its own broker took it, "
                "give all brokers the same ACL and limits"
            )
        elif message.sender:
            if message.serial > 0:  # or an equal message that is settled would stay in its place
                self._planner.ledger.withdraw(message)
        elif topic.startswith("$SYS"):
            self._context.warn(f"{name} lacks a bridge's state, since its ACL keeps $SYS/# closed")
        else:
            root = topic.partition("/")[0] + "/" if topic.startswith("$") else ""
            raise Diverged(
                f"its broker refuses a message on {topic!r} that another took; give all brokers "
                f"the same limits, and the listener `topic readwrite {root}#`"
            )

    async def _end_visits(self, *, lingering: bool = False) -> None:
        await self._sync()
        await self.stand_ins.end_visits(lingering=lingering)

    async def flush(self) -> None:
        """Have the broker hold just what the operations so far leave there."""
        await self._sync()
        await self.stand_ins.flush()

    async def prepare_for_clients(self) -> None:
        await self._end_visits(lingering=True)
        await self.flush()

    async def upkeep(self, now: float) -> None:
        own = self.logins.own
        await self.stand_ins.trim()
        await self._end_visits()
        if now - self._pinged > min(own.keep_alive_s, 60) / 2:
            self._pinged = now
            for connection in (own, *self.stand_ins.connections()):
                connection.sync()

    def close(self) -> None:
        self.stand_ins.close()
        self.logins.close()
