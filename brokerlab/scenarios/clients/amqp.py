"""One AMQP 0-9-1 connection with one channel. pika encodes the methods."""

import struct
import time
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from pika import frame, spec
from pika.amqp_object import Method

from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.message import Message
from brokerlab.protocols.mark import BUILT_IN_MARK
from brokerlab.scenarios.clients.connection import Connection, ignore
from brokerlab.scenarios.clients.plan import Exchange
from brokerlab.scenarios.tap import amqp_identity

_FRAME = struct.Struct(">BHI")
_METHOD_ID = struct.Struct(">I")
_CONFIRM = struct.Struct(">QB")
_UINT64 = struct.Struct(">Q")
_FRAME_MAX = 131072
_FRAME_END = b"\xce"
_CHANNEL = 1


def _frame(kind: int, payload: bytes) -> bytes:
    return _FRAME.pack(kind, _CHANNEL, len(payload)) + payload + _FRAME_END


@lru_cache(maxsize=64)
def _publish_head(exchange: str, key: str, size: int) -> bytes:
    """What precedes the body of each persistent message of this size and route."""
    # Mandatory, or a broker that lacks the queue would confirm a message that it dropped.
    method = frame.Method(_CHANNEL, spec.Basic.Publish(0, exchange, key, mandatory=True))
    header = frame.Header(_CHANNEL, size, spec.BasicProperties(delivery_mode=2))
    return method.marshal() + header.marshal()


class AmqpConnection(Connection):
    def __init__(self, timeout_s: float, keepalive_s: int = 0, exchange: str = "") -> None:
        """With an `exchange`, the queue that a message is for is its routing key."""
        super().__init__(timeout_s, keepalive_s)
        self._exchange = exchange
        self._searching = False
        self._unread = b""
        self._body_max = _FRAME_MAX - 8
        self._tag = self._acked = self._arriving_tag = self._missing_bytes = 0
        self._parts: list[bytes] = []
        self._deliver = self._properties = b""

    async def open(self, url: str, ca: str | Path | None = None) -> None:
        """Connect, log in and open the channel. Any failure is an OSError."""
        parts = urlsplit(url)
        await self._connect(parts, 5672, ca)
        self.write(frame.ProtocolHeader().marshal())
        self.server = str((await self._reply()).server_properties.get("cluster_name", ""))
        capabilities = {"consumer_cancel_notify": True, "authentication_failure_close": True}
        tune = await self.call(
            spec.Connection.StartOk(
                client_properties=dict([BUILT_IN_MARK, ("capabilities", capabilities)]),
                response=f"\0{unquote(parts.username or '')}\0{unquote(parts.password or '')}",
            ),
            channel=0,
        )
        frame_max = min(tune.frame_max or _FRAME_MAX, _FRAME_MAX)
        self._body_max = frame_max - 8
        self.send(spec.Connection.TuneOk(tune.channel_max, frame_max, self._keepalive_s), channel=0)
        await self.call(spec.Connection.Open(unquote(parts.path[1:]) or "/"), channel=0)
        await self.call(spec.Channel.Open())

    async def declare_all(self, queues: Iterable[str]) -> None:
        for queue in queues:
            await self.declare(queue)

    async def declare_exchange(self, exchange: Exchange) -> None:
        await self.call(spec.Exchange.Declare(0, exchange.name, exchange.type, durable=True))
        for queue, key in exchange.bindings:
            await self.declare(queue)
            await self.call(spec.Queue.Bind(0, queue, exchange.name, key))

    async def enable_confirms(self) -> None:
        await self.call(spec.Confirm.Select())

    async def consume(self, queue: str, window: int) -> None:
        await self.call(spec.Basic.Qos(prefetch_count=window))
        await self.call(spec.Basic.Consume(queue=queue))

    def describe(self, body: bytes) -> tuple[int, int]:
        _, (_, _, again, exchange, key) = codec.decode(self._deliver)
        message = Message(exchange, key, self._properties, body)
        return amqp_identity.identity(message)[1], amqp_identity.flags(message, bool(again & 1))

    def message(self, queue: str, body: bytes) -> bytes:
        return _publish_head(self._exchange, queue, len(body)) + self._body_frames(body)

    def _send_heartbeat(self) -> None:
        self.write(frame.Heartbeat().marshal())

    async def _close_gracefully(self) -> None:
        self.on_delivery, self._acked = ignore, 1 << 64
        await self.call(spec.Connection.Close(200, "done", 0, 0), channel=0)

    async def declare(self, queue: str, *, passive: bool = False) -> Any:
        """Declare a durable queue. The answer counts its ready messages and its consumers."""
        return await self.call(spec.Queue.Declare(queue=queue, passive=passive, durable=True))

    async def look_for(self, queue: str) -> Any:
        """None if a queue is there for us. If not, the broker's refusal, and the channel is new."""
        self._searching = True
        answer = await self.call(spec.Queue.Declare(queue=queue, passive=True))
        self._searching = False
        if not isinstance(answer, spec.Channel.Close):
            return None
        self.send(spec.methods[spec.Channel.CloseOk.INDEX]())
        await self.call(spec.Channel.Open())
        return answer

    async def call(self, method: Method, channel: int = _CHANNEL) -> Any:
        self.send(method, channel)
        return await self._reply()

    def send(self, method: Method, channel: int = _CHANNEL) -> None:
        self.write(frame.Method(channel, method).marshal())

    def _body_frames(self, body: bytes) -> bytes:
        step = self._body_max
        if len(body) <= step:
            return _frame(spec.FRAME_BODY, body)
        return b"".join(
            _frame(spec.FRAME_BODY, body[start : start + step])
            for start in range(0, len(body), step)
        )

    def data_received(self, data: bytes) -> None:
        now = self._read_at = time.monotonic_ns()
        data = self._unread + data
        start, end = 0, len(data)
        while end - start >= 8:
            kind, _, size = _FRAME.unpack_from(data, start)
            payload, after = start + 7, start + size + 8
            if after > end:
                break
            if kind == spec.FRAME_METHOD:
                self._method(now, data, payload, after)
            elif kind == spec.FRAME_HEADER:
                (self._missing_bytes,) = _UINT64.unpack_from(data, payload + 4)
                self._properties = data[payload + 12 : after - 1]
                self._content(now, b"")
            elif kind == spec.FRAME_BODY:
                self._content(now, data[payload : after - 1])
            start = after
        self._unread = data[start:]
        if self._tag > self._acked:
            self._acked = self._tag
            ack = _METHOD_ID.pack(spec.Basic.Ack.INDEX) + _CONFIRM.pack(self._tag, True)
            self.write(_frame(spec.FRAME_METHOD, ack))
        self.on_ready()

    def _method(self, now: int, data: bytes, payload: int, after: int) -> None:
        (index,) = _METHOD_ID.unpack_from(data, payload)
        match index:
            case spec.Basic.Deliver.INDEX:
                (self._arriving_tag,) = _UINT64.unpack_from(data, payload + 5 + data[payload + 4])
                self._deliver = data[payload : after - 1]
            case spec.Basic.Ack.INDEX | spec.Basic.Nack.INDEX:
                tag, flags = _CONFIRM.unpack_from(data, payload + 4)
                self.on_answer(now, tag, bool(flags & 1), index == spec.Basic.Ack.INDEX)
            case spec.Basic.Return.INDEX:
                self._arriving_tag = 0
            case spec.Basic.Cancel.INDEX:
                self.abort("the broker cancelled the consumer")
            case _:
                method = spec.methods[index]().decode(data[: after - 1], payload + 4)
                expected = self._searching and isinstance(method, spec.Channel.Close)
                if not expected and isinstance(method, spec.Connection.Close | spec.Channel.Close):
                    self.abort(f"{method.reply_code} {method.reply_text!s}")
                else:
                    self._replies.put_nowait(method)

    def _content(self, now: int, part: bytes) -> None:
        self._parts.append(part)
        self._missing_bytes -= len(part)
        if self._missing_bytes:
            return
        body = b"".join(self._parts)
        self._parts.clear()
        if self._arriving_tag:
            self._tag = self._arriving_tag
            self.on_delivery(now, body)
        else:
            self.on_return(body)
