"""Replaying publishes with their clients' own logins.

All clients of one login share a channel, which keeps their order. A refusal closes that channel
and drops whatever follows it, so the first message of each kind goes alone.
"""

from collections.abc import Callable
from itertools import groupby

from brokerlab.listeners.amqp.connection import Line, Refused
from brokerlab.listeners.amqp.local_broker import Broker
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.codec import M
from brokerlab.protocols.amqp.events import Commit, Login, Published, Queue, Source
from brokerlab.protocols.amqp.message import DIRECT_REPLY, traits

MAX_LOGIN_CHANGES = 8
"""In one batch. Each costs a wait for confirms; past this, order holds within each login only."""
MAX_KINDS = 10_000


class Publisher:
    def __init__(
        self,
        broker: Broker,
        is_doomed: Callable[[Source, int], bool],
        refused: Callable[[Published, Refused], None],
        warn: Callable[[str], None],
    ) -> None:
        self._broker = broker
        self._is_doomed = is_doomed
        self._refused = refused
        self._warn = warn
        self._lines: dict[Login, Line] = {}
        self._replying: set[Line] = set()
        self.accepted_kinds: set[object] = set()

    async def _line(self, login: Login) -> Line:
        link, line = await self._broker.link(login), self._lines.get(login)
        if line is None or line.failure:
            self._lines = {known: one for known, one in self._lines.items() if not one.failure}
            self._replying.intersection_update(self._lines.values())
            line = await link.line()
            await line.call(codec.encode(M.CONFIRM, 0))
            self._lines[login] = line
        return line

    def _send(self, line: Line, publish: Published) -> None:
        message = publish.message
        key = message.routing_key
        if not message.exchange and key.startswith(b"amq."):
            if key.startswith(DIRECT_REPLY):
                return  # it names a channel of the other broker
            key = self._broker.name(Queue(publish.login.vhost, key))
        if traits(message.properties).direct_reply and line not in self._replying:
            # A broker takes such a message only from a channel that awaits the reply.
            line.send(codec.encode(M.CONSUME, 0, DIRECT_REPLY, b"replies", 2 | 8, b""))
            self._replying.add(line)
        line.publish(message.exchange, key, message)

    async def publish(self, publishes: list[Published]) -> None:
        runs = [(login, list(run)) for login, run in groupby(publishes, lambda p: p.login)]
        if len(runs) > MAX_LOGIN_CHANGES:
            logins = dict.fromkeys(login for login, _ in runs)
            runs = [(login, [p for p in publishes if p.login == login]) for login in logins]
        if len(self.accepted_kinds) > MAX_KINDS:
            self.accepted_kinds.clear()
        for login, run in runs:
            batch: list[Published] = []
            for publish in run:
                message = publish.message
                size_class = (len(message.body) - 1) >> 20
                kind = login, message.exchange, traits(message.properties).risk, size_class
                if kind in self.accepted_kinds:
                    batch.append(publish)
                    continue
                await self._together(login, batch)
                batch = []
                if await self._alone(publish):
                    self.accepted_kinds.add(kind)
            await self._together(login, batch)

    async def _together(self, login: Login, batch: list[Published]) -> None:
        batch = [p for p in batch if not self._is_doomed(p.source, p.number)]
        if not batch:
            return
        line = await self._line(login)
        numbers = []
        for publish in batch:
            self._send(line, publish)
            numbers.append(line.published)
        try:
            await self._confirmed(line)
        except Refused:
            # Some that went before the refused one may be stored unconfirmed, and come twice.
            self.accepted_kinds.clear()
            for number, publish in zip(numbers, batch, strict=True):
                if number in line.unconfirmed:
                    await self._alone(publish)

    async def _alone(self, publish: Published) -> bool:
        if self._is_doomed(publish.source, publish.number):
            return False
        try:
            line = await self._line(publish.login)
            self._send(line, publish)
            await self._confirmed(line)
        except Refused as refusal:
            self._refused(publish, refusal)
            return False
        return not publish.message.routing_key.startswith(DIRECT_REPLY)

    async def _confirmed(self, line: Line) -> None:
        await line.confirmed()
        if line.nacked:
            line.nacked = 0
            self._warn("a copy of a queue turned messages away, as a full one does")

    async def commit(self, commit: Commit) -> None:
        first = commit.publishes[0]
        if self._is_doomed(first.source, first.number):
            return
        try:
            line = await (await self._broker.link(first.login)).line()
            await line.call(codec.encode(M.TX))
            for publish in commit.publishes:
                self._send(line, publish)
            await line.call(codec.encode(M.COMMIT))
            self._replying.discard(line)
            await line.close()
        except Refused as refusal:
            self._refused(commit.publishes[-1], refusal)
