"""A listener's own AMQP connection to the local broker.

It passes names, tables and properties on as the bytes that clients wrote, and pipelines gets,
neither of which a client library does.
"""

import asyncio
from collections.abc import Callable
from typing import Any, NamedTuple, cast

from brokerlab.listeners.replica import Diverged
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.codec import BODY, HEADER, METHOD, M, frame
from brokerlab.protocols.amqp.events import Login
from brokerlab.protocols.amqp.message import Message

CONNECT_S = 10.0

_CAPABILITIES = (b"authentication_failure_close", b"connection.blocked", b"basic.nack")
_PROPERTIES = codec.pack_table(
    {
        b"connection_name": b"S" + codec.pack("S", b"brokerlab listener"),
        b"capabilities": b"F"
        + codec.pack("S", codec.pack_table(dict.fromkeys(_CAPABILITIES, b"t\x01"))),
    }
)


class Refused(Diverged):
    """The broker closed a channel, or the connection, with a reply code."""

    def __init__(self, code: int, text: bytes) -> None:
        super().__init__(f"its broker said: {text.decode(errors='replace')}")
        self.code = code


class Got(NamedTuple):
    tag: int
    message: Message
    redelivered: bool


class Line:
    """One channel. One task uses it at a time."""

    def __init__(self, link: "BrokerConnection", number: int) -> None:
        self.link = link
        self.number = number
        self.failure: Diverged | None = None
        self.published = 0
        self.unconfirmed: set[int] = set()
        self.nacked = 0
        self._awaited = 0
        self._answer: list[Any] = []
        self._got: list[Got] = []
        self._content: list[Any] = []
        self._waiter: asyncio.Future[None] | None = None
        self._last_publish = (b"", b"", b"")

    def send(self, payload: bytes) -> None:
        if not self.failure:
            self.link.write(frame(METHOD, self.number, payload))

    async def _until(self, done: Callable[[], bool]) -> None:
        while not done():
            if self.failure:
                raise self.failure
            self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def call(self, payload: bytes) -> list[Any]:
        self._awaited += 1
        self.send(payload)
        await self._until(lambda: not self._awaited)
        return self._answer

    async def get(self, queue: bytes, count: int) -> list[Got]:
        """Up to this many messages, unacknowledged."""
        self._awaited += count
        got: list[Got] = []
        self._got = got
        if not self.failure:
            self.link.write(frame(METHOD, self.number, codec.encode(M.GET, 0, queue, 0)) * count)
        await self._until(lambda: not self._awaited)
        self._got = []
        return got

    def publish(self, exchange: bytes, key: bytes, message: Message) -> None:
        number, body, most = self.number, message.body, self.link.frame_bytes - 8
        self.published += 1
        self.unconfirmed.add(self.published)
        if self.failure:
            return
        if self._last_publish[:2] != (exchange, key) or not self._last_publish[2]:
            method = frame(METHOD, number, codec.encode(M.PUBLISH, 0, exchange, key, 0))
            self._last_publish = exchange, key, method
        header = b"\x00\x3c\x00\x00%b%b" % (len(body).to_bytes(8), message.properties)
        self.link.write(self._last_publish[2] + frame(HEADER, number, header))
        for at in range(0, len(body), most):
            self.link.write(frame(BODY, number, body[at : at + most]))

    async def confirmed(self) -> None:
        await self._until(lambda: not self.unconfirmed)

    async def close(self) -> None:
        """Once this returns, the channel's messages are on their way back to their queues."""
        if not self.failure:
            try:
                await self.call(codec.encode(M.CHANNEL_CLOSE, 200, b"", 0, 0))
            except Refused:
                return
            self.fail(Diverged("a channel was used after its close"))

    def fail(self, failure: Diverged) -> None:
        self.failure = self.failure or failure
        if self.link.lines.get(self.number) is self:
            del self.link.lines[self.number]
        self._wake()

    def received(self, kind: int, payload: bytes) -> None:
        if kind == METHOD:
            self._method(*codec.decode(payload))
            return
        content = self._content
        if not content:
            return
        if kind == HEADER:
            content += [payload[12:], int.from_bytes(payload[4:12]), []]
        else:
            content[-1].append(payload)
            content[-2] -= len(payload)
        if not content[-2]:
            tag, again, exchange, key, _, properties, _, parts = content
            message = Message(exchange, key, properties, b"".join(parts))
            self._got.append(Got(tag, message, bool(again)))
            self._content = []
            self._answered([])

    def _method(self, method: int, fields: list[Any]) -> None:
        if method == M.GET_OK:
            self._content = fields
        elif method in (M.ACK, M.NACK):
            tag, before = fields[0], len(self.unconfirmed)
            if fields[1] & 1:
                self.unconfirmed = {later for later in self.unconfirmed if later > tag}
            self.unconfirmed.discard(tag)
            self.nacked += (before - len(self.unconfirmed)) * (method == M.NACK)
            if not self.unconfirmed:
                self._wake()
        elif method == M.CHANNEL_CLOSE:
            self.send(codec.encode(M.CHANNEL_CLOSE_OK))
            self.fail(Refused(*fields[:2]))
        elif method not in (M.DELIVER, M.CANCEL, M.RETURN):
            self._answered(fields)

    def _answered(self, fields: list[Any]) -> None:
        self._awaited -= 1
        self._answer = fields
        if not self._awaited:
            self._wake()


class BrokerConnection(asyncio.Protocol):
    def __init__(self, login: Login, blocked: Callable[[str], None]) -> None:
        self._login = login
        self._blocked = blocked
        self.lines: dict[int, Line] = {}
        self.failure: Diverged | None = None
        self.frame_bytes = self.most_lines = 0
        self._last_number = 0
        self._rest = bytearray()
        self._unsent: list[bytes] = []
        self._opened = asyncio.Event()

    @classmethod
    async def open(
        cls, host: str, port: int, login: Login, blocked: Callable[[str], None]
    ) -> "BrokerConnection":
        link = cls(login, blocked)
        try:
            async with asyncio.timeout(CONNECT_S):
                await asyncio.get_running_loop().create_connection(lambda: link, host, port)
                await link._opened.wait()
        except OSError as error:
            link.close()
            raise Diverged(f"it cannot reach its broker: {str(error) or 'no answer'}") from None
        except asyncio.CancelledError:
            link.close()
            raise
        if link.failure:
            raise link.failure
        return link

    _transport: asyncio.Transport | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.write(codec.GREETING)

    def connection_lost(self, error: Exception | None) -> None:
        self._fail(Diverged("it lost the connection to its broker"))

    def _fail(self, failure: Diverged) -> None:
        self.failure = self.failure or failure
        for line in list(self.lines.values()):
            line.fail(self.failure)
        self._opened.set()

    def write(self, data: bytes) -> None:
        if not self._unsent:
            asyncio.get_running_loop().call_soon(self._flush)
        self._unsent.append(data)

    def _flush(self) -> None:
        if self._transport and not self._transport.is_closing():
            self._transport.write(b"".join(self._unsent))
        self._unsent = []

    def data_received(self, data: bytes) -> None:
        try:
            for kind, number, payload in codec.split(self._rest, data):
                if line := self.lines.get(number):
                    line.received(kind, payload)
                elif not number and kind == METHOD:
                    self._method(*codec.decode(payload))
        except codec.Malformed as error:
            self._fail(Diverged(f"its broker does not speak AMQP 0-9-1: {error}"))
            self.close()

    def _say(self, method: int, *fields: Any) -> None:
        self.write(frame(METHOD, 0, codec.encode(method, *fields)))

    def _method(self, method: int, fields: list[Any]) -> None:
        login = self._login
        if method == M.START:
            self._say(M.START_OK, _PROPERTIES, login.mechanism, login.response, b"en_US")
        elif method == M.TUNE:
            self.most_lines, self.frame_bytes = fields[0] or 2047, fields[1] or 1 << 17
            # No heartbeats: the broker is on this host, and a busy listener is not a dead one.
            self._say(M.TUNE_OK, self.most_lines, self.frame_bytes, 0)
            self._say(M.OPEN, login.vhost, b"", 0)
        elif method == M.OPEN_OK:
            self._opened.set()
        elif method == M.BLOCKED:
            self._blocked(fields[0].decode(errors="replace"))
        elif method == M.CLOSE:
            self._say(M.CLOSE_OK)
            self._fail(Refused(*fields[:2]))
            self.close()

    async def line(self) -> Line:
        if self.failure:
            raise self.failure
        if len(self.lines) >= self.most_lines:
            raise Diverged(f"its broker allows only {self.most_lines} channels")
        while (number := self._last_number % self.most_lines + 1) in self.lines:
            self._last_number = number
        self._last_number = number
        line = self.lines[number] = Line(self, number)
        await line.call(codec.encode(M.CHANNEL_OPEN, b""))
        return line

    def close(self) -> None:
        if not self.failure and self._opened.is_set():
            self._say(M.CLOSE, 200, b"", 0, 0)
        self._fail(Diverged("its connection to its broker was closed"))
        self._flush()
        if self._transport:
            self._transport.close()
