"""Replaying publishes.

All clients of one login share a channel, which keeps their order. A refusal closes that channel
and drops whatever follows it, so the first message of each kind goes alone.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from itertools import groupby

from brokerlab.listeners.amqp.connection import BrokerChannel, Refused
from brokerlab.listeners.amqp.local_copy import LocalCopy
from brokerlab.listeners.amqp.origin_answers import OriginAnswers
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.codec import M
from brokerlab.protocols.amqp.events import Commit, Login, Published, Queue
from brokerlab.protocols.amqp.message import DIRECT_REPLY, traits

MAX_LOGIN_CHANGES = 8
"""In one batch. Each costs a wait for confirms; past this, order holds within each login only."""
MAX_KINDS = 10_000


class Publisher:
    def __init__(
        self,
        copy: LocalCopy,
        answers: OriginAnswers,
        refused: Callable[[Published, Refused], None],
    ) -> None:
        """`refused` is told of what the origin accepted and the local broker will not."""
        self._broker = copy.broker
        self._catalog = copy.catalog
        self._answers = answers
        self._refused = refused
        self._channels: dict[Login, BrokerChannel] = {}
        self._replying: set[BrokerChannel] = set()
        self._nacked: list[Published] = []
        self.accepted_kinds: set[object] = set()

    async def _channel(self, login: Login) -> BrokerChannel:
        await self._broker.connection(login, publishes=True)  # marks it as in use
        channel = self._channels.get(login)
        if channel is None or channel.failure:
            self._channels = {key: one for key, one in self._channels.items() if not one.failure}
            self._replying.intersection_update(self._channels.values())
            channel = self._channels[login] = await self._broker.confirming_channel(login)
        return channel

    def _send(self, channel: BrokerChannel, publish: Published) -> int:
        message = publish.message
        key = message.routing_key
        if not message.exchange and key.startswith(b"amq."):
            key = self._broker.name(Queue(publish.login.vhost, key))
        if traits(message.properties).direct_reply and channel not in self._replying:
            # A broker takes such a message only from a channel that awaits the reply.
            no_ack, nowait = 2, 8
            channel.send(codec.encode(M.CONSUME, 0, DIRECT_REPLY, b"replies", no_ack | nowait, b""))
            self._replying.add(channel)
        return channel.publish(message.exchange, key, message)

    def _kind(self, publish: Published) -> object:
        """Equal for publishes of which a broker accepts all or none."""
        message, login, guarded = publish.message, publish.login, self._catalog.guarded_topics
        is_guarded = guarded and (login.vhost, message.exchange) in guarded
        key = message.routing_key if is_guarded else b""
        mebibytes = (len(message.body) - 1) >> 20
        return login, message.exchange, key, traits(message.properties).risk, mebibytes

    async def publish(self, publishes: list[Published]) -> list[Published]:
        """Returns those that a queue turned away."""
        publishes = [publish for publish in publishes if not _is_direct_reply(publish)]
        runs = [(login, list(run)) for login, run in groupby(publishes, lambda p: p.login)]
        if len(runs) > MAX_LOGIN_CHANGES:
            logins = dict.fromkeys(login for login, _ in runs)
            runs = [(login, [p for p in publishes if p.login == login]) for login in logins]
        if len(self.accepted_kinds) > MAX_KINDS:
            self.accepted_kinds.clear()
        for login, run in runs:
            batch: list[Published] = []
            for publish in run:
                if (kind := self._kind(publish)) in self.accepted_kinds:
                    batch.append(publish)
                    continue
                await self._together(login, batch)
                batch = []
                if await self._alone(publish):
                    self.accepted_kinds.add(kind)
            await self._together(login, batch)
        nacked, self._nacked = self._nacked, []
        return nacked

    async def _together(self, login: Login, batch: list[Published]) -> None:
        batch = [publish for publish in batch if not self._answers.is_refused(publish)]
        if not batch:
            return
        unconfirmed = dict(enumerate(batch))
        try:
            await self._send_all(batch, unconfirmed, self._answers.login_for(login))
        except Refused:
            # Some that went before the refused one may be stored unconfirmed, and come twice.
            self.accepted_kinds.clear()
            for publish in unconfirmed.values():
                await self._alone(publish)

    async def _send_all(
        self, batch: list[Published], unconfirmed: dict[int, Published], login: Login
    ) -> None:
        """If this raises, `unconfirmed` is left with those that were not confirmed, by position."""
        channel = await self._channel(login)
        first = channel.published + 1
        for publish in batch:
            self._send(channel, publish)
        try:
            await channel.confirmed()
        except Refused:
            for position in list(unconfirmed):
                if first + position not in channel.unconfirmed:
                    del unconfirmed[position]
            raise
        finally:
            self._nacked += (batch[number - first] for number in sorted(channel.nacked))
            channel.nacked.clear()

    async def _alone(self, publish: Published) -> bool:
        return await self._replay(publish, partial(self._send_all, [publish], {}))

    async def _replay(self, last: Published, send: Callable[[Login], Awaitable[None]]) -> bool:
        """Send what ends with this publish if its origin accepted it. Returns whether it did."""
        answers = self._answers
        if answers.is_refused(last):
            return False
        if answers.is_replaced(last.login) and not await answers.was_accepted(last):
            return False
        try:
            await send(answers.login_for(last.login))
        except Refused as refusal:
            if not await answers.was_accepted(last):
                return False
            if answers.replace(last.login, refusal):
                return await self._replay(last, send)
            self._refused(last, refusal)
            return False
        return True

    async def commit(self, commit: Commit) -> None:
        async def send(login: Login) -> None:
            channel = await (await self._broker.connection(login, publishes=True)).open_channel()
            await channel.call(codec.encode(M.TX))
            for publish in commit.publishes:
                if not _is_direct_reply(publish):
                    self._send(channel, publish)
            await channel.call(codec.encode(M.COMMIT))
            self._replying.discard(channel)
            await channel.close()

        await self._replay(commit.publishes[-1], send)


def _is_direct_reply(publish: Published) -> bool:
    """Such a reply is for a channel of the other broker, and enters no queue."""
    return not publish.message.exchange and publish.message.routing_key.startswith(DIRECT_REPLY)
