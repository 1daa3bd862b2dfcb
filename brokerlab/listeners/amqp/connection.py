"""A listener's own AMQP connection to the local broker.

It passes names, tables and properties on as the bytes that clients wrote, and pipelines gets,
neither of which a client library does.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, cast

from brokerlab.listeners.replica import Diverged
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.codec import BODY, HEADER, METHOD, M, frame
from brokerlab.protocols.amqp.events import Login
from brokerlab.protocols.amqp.message import Message

CONNECT_S = 10.0
CONNECTION_FORCED, ACCESS_REFUSED, NOT_FOUND, LOCKED = 320, 403, 404, 405
PRECONDITION_FAILED, NOT_ALLOWED = 406, 530

_CAPABILITIES = (b"authentication_failure_close", b"connection.blocked", b"basic.nack")
_WITH_CONTENT = frozenset((M.GET_OK, M.RETURN))
_DELIVER = M.DELIVER.to_bytes(4)
_TOP_PRIORITY = codec.table_from_json({"x-priority": 2**31 - 1})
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


class Address(NamedTuple):
    host: str
    port: int
    tls: bool = False


class Fetched(NamedTuple):
    """A message that the listener holds unacknowledged."""

    channel: "BrokerChannel"
    tag: int
    message: Message
    redelivered: bool


def _delivery(payload: bytes) -> tuple[int, int, bytes, bytes]:
    """A basic.deliver's tag, `redelivered`, exchange and routing key. Faster than `decode`."""
    at = 5 + payload[4]
    key_at = at + 10 + payload[at + 9]
    tag = int.from_bytes(payload[at : at + 8])
    return tag, payload[at + 8], payload[at + 10 : key_at], payload[key_at + 1 :]


class BrokerChannel:
    """One channel. One task uses it at a time."""

    def __init__(self, connection: "BrokerConnection", number: int) -> None:
        self.connection = connection
        self.number = number
        self.failure: Diverged | None = None
        self.published = 0
        self.unconfirmed: set[int] = set()
        self.nacked: set[int] = set()
        self.returned: list[Message] = []
        self.credit = 0
        """How many more messages its consumer's prefetch allows."""
        self._consumer = b""
        self._confirmed_below = 1
        self._content_method = 0
        self._awaited = 0
        self._answer: list[Any] = []
        self._got: list[Fetched] = []
        self._content: list[Any] = []
        self._waiter: asyncio.Future[None] | None = None
        self._route: tuple[bytes, bytes, bool] | None = None
        self._publish_frame = b""

    def send(self, payload: bytes) -> None:
        if not self.failure:
            self.connection.write(frame(METHOD, self.number, payload))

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

    async def get(self, queue: bytes, count: int) -> list[Fetched]:
        """Up to this many messages, unacknowledged."""
        self._awaited += count
        got: list[Fetched] = []
        self._got = got
        if not self.failure:
            self.connection.write(
                frame(METHOD, self.number, codec.encode(M.GET, 0, queue, 0)) * count
            )
        await self._until(lambda: not self._awaited)
        self._got = []
        return got

    async def consume(self, queue: bytes, count: int, patience_s: float) -> list[Fetched]:
        """Up to this many messages, unacknowledged, through a consumer that is then cancelled."""
        await self.subscribe(queue, count)
        before = -1
        while before < len(self._got) < count:
            before = len(self._got)
            await self.await_prefetch(patience_s)
        return await self.unsubscribe()

    async def subscribe(self, queue: bytes, prefetch: int) -> None:
        """Start a consumer that goes before all others. A prefetch of 0 is no limit."""
        await self.call(codec.encode(M.QOS, 0, prefetch, 0))
        self._got, self.credit = [], prefetch
        [self._consumer] = await self.call(codec.encode(M.CONSUME, 0, queue, b"", 0, _TOP_PRIORITY))

    def deliveries(self) -> list[Fetched]:
        """What the consumer has got since the last call."""
        got, self._got = self._got, []
        return got

    async def await_prefetch(self, patience_s: float) -> None:
        """Wait at most this long for the consumer to get all that its prefetch allows."""
        with suppress(TimeoutError):
            async with asyncio.timeout(patience_s):
                await self._until(lambda: self.credit <= 0)

    async def unsubscribe(self) -> list[Fetched]:
        """Cancel the consumer, and return its last deliveries."""
        await self.call(codec.encode(M.CANCEL, self._consumer, 0))
        return self.deliveries()

    def publish(
        self, exchange: bytes, key: bytes, message: Message, *, mandatory: bool = False
    ) -> int:
        """Send a message, and return its number on this channel."""
        number, body, most = self.number, message.body, self.connection.frame_bytes - 8
        self.published += 1
        self.unconfirmed.add(self.published)
        if self.failure:
            return self.published
        if self._route != (exchange, key, mandatory):
            self._route = exchange, key, mandatory
            self._publish_frame = frame(METHOD, number, codec.encode(M.PUBLISH, 0, *self._route))
        header = b"\x00\x3c\x00\x00%b%b" % (len(body).to_bytes(8), message.properties)
        self.connection.write(self._publish_frame + frame(HEADER, number, header))
        for at in range(0, len(body), most):
            self.connection.write(frame(BODY, number, body[at : at + most]))
        return self.published

    async def confirmed(self, but: int = 0) -> None:
        """Wait until at most `but` publishes are unconfirmed."""
        await self._until(lambda: len(self.unconfirmed) <= but)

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
        if self.connection.channels.get(self.number) is self:
            del self.connection.channels[self.number]
        self._wake()

    def received(self, kind: int, payload: bytes) -> None:
        if kind == METHOD and payload.startswith(_DELIVER):
            self._content_method, self._content = M.DELIVER, list(_delivery(payload))
            return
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
            self._content = []
            self._message(content[:-3], content[-3], b"".join(content[-1]))

    def _message(self, fields: list[Any], properties: bytes, body: bytes) -> None:
        if self._content_method == M.GET_OK:
            tag, again, exchange, key, _ = fields
            message = Message(exchange, key, properties, body)
            self._got.append(Fetched(self, tag, message, bool(again)))
            self._answered([])
        elif self._content_method == M.DELIVER:
            tag, again, exchange, key = fields
            message = Message(exchange, key, properties, body)
            self._got.append(Fetched(self, tag, message, bool(again)))
            self.credit -= 1
            if not self.credit:
                self._wake()
        else:
            self.returned.append(Message(fields[2], fields[3], properties, body))

    def _method(self, method: int, fields: list[Any]) -> None:
        if method in _WITH_CONTENT:
            self._content_method, self._content = method, fields
        elif method in (M.ACK, M.NACK):
            first = last = fields[0]
            if fields[1] & 1:
                first, self._confirmed_below = self._confirmed_below, last + 1
            if method == M.NACK:
                self.nacked |= self.unconfirmed.intersection(range(first, last + 1))
            self.unconfirmed.difference_update(range(first, last + 1))
            self._wake()
        elif method == M.CHANNEL_CLOSE:
            self.send(codec.encode(M.CHANNEL_CLOSE_OK))
            self.fail(Refused(*fields[:2]))
        elif method != M.CANCEL:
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
        self.channels: dict[int, BrokerChannel] = {}
        self.failure: Diverged | None = None
        self.frame_bytes = self.max_channels = 0
        self._last_number = 0
        self._rest = bytearray()
        self._unsent: list[bytes] = []
        self._opened = asyncio.Event()
        self._transport: asyncio.Transport | None = None

    @classmethod
    async def open(
        cls, address: Address, login: Login, blocked: Callable[[str], None]
    ) -> "BrokerConnection":
        connection = cls(login, blocked)
        try:
            async with asyncio.timeout(CONNECT_S):
                await asyncio.get_running_loop().create_connection(
                    lambda: connection, address.host, address.port, ssl=address.tls or None
                )
                await connection._opened.wait()
        except OSError as error:
            connection.close()
            raise Diverged(f"it cannot reach its broker: {str(error) or 'no answer'}") from None
        except asyncio.CancelledError:
            connection.close()
            raise
        if connection.failure:
            raise connection.failure
        return connection

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.write(codec.GREETING)

    def connection_lost(self, error: Exception | None) -> None:
        self._fail(Diverged("it lost the connection to its broker"))

    def _fail(self, failure: Diverged) -> None:
        self.failure = self.failure or failure
        for channel in list(self.channels.values()):
            channel.fail(self.failure)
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
                if channel := self.channels.get(number):
                    channel.received(kind, payload)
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
            self.max_channels, self.frame_bytes = fields[0] or 2047, fields[1] or 1 << 17
            # No heartbeats: the broker is on this host, and a busy listener is not a dead one.
            self._say(M.TUNE_OK, self.max_channels, self.frame_bytes, 0)
            self._say(M.OPEN, login.vhost, b"", 0)
        elif method == M.OPEN_OK:
            self._opened.set()
        elif method == M.BLOCKED:
            self._blocked(fields[0].decode(errors="replace"))
        elif method == M.CLOSE:
            self._say(M.CLOSE_OK)
            self._fail(Refused(*fields[:2]))
            self.close()

    async def open_channel(self) -> BrokerChannel:
        if self.failure:
            raise self.failure
        if len(self.channels) >= self.max_channels:
            raise Diverged(f"its broker allows only {self.max_channels} channels")
        while (number := self._last_number % self.max_channels + 1) in self.channels:
            self._last_number = number
        self._last_number = number
        channel = self.channels[number] = BrokerChannel(self, number)
        await channel.call(codec.encode(M.CHANNEL_OPEN, b""))
        return channel

    def close(self) -> None:
        if not self.failure and self._opened.is_set():
            self._say(M.CLOSE, 200, b"", 0, 0)
        self._fail(Diverged("its connection to its broker was closed"))
        self._flush()
        if self._transport:
            self._transport.close()
