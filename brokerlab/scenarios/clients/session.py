"""One AMQP 0-9-1 connection with one channel and no heartbeats, on asyncio.

pika encodes and decodes the methods. Publishes, confirms and deliveries are packed by hand and
written in batches, because the load generator shares its cores with what it measures.
"""

import asyncio
import socket
import struct
import time
from collections.abc import Callable
from typing import Any, cast
from urllib.parse import unquote, urlsplit

from pika import frame, spec
from pika.amqp_object import Method

_FRAME = struct.Struct(">BHI")
_METHOD_ID = struct.Struct(">I")
_CONFIRM = struct.Struct(">QB")
_UINT64 = struct.Struct(">Q")
_FRAME_MAX = 131072
_FRAME_END = b"\xce"
_CHANNEL = 1

_TCP_INFO = struct.Struct("=120xQQII")  # bytes acked and received, segments out and in
_SEGMENT_HEADER_BYTES = 66  # Ethernet, IPv4, and TCP with timestamps


def _frame(kind: int, payload: bytes) -> bytes:
    return _FRAME.pack(kind, _CHANNEL, len(payload)) + payload + _FRAME_END


def _ignore(*_: object) -> None:
    pass


def publish_head(queue: str, size: int) -> bytes:
    """What precedes the body of each persistent message of this size for this queue."""
    # Mandatory, or a broker that lacks the queue would confirm a message that it dropped.
    method = frame.Method(_CHANNEL, spec.Basic.Publish(routing_key=queue, mandatory=True))
    header = frame.Header(_CHANNEL, size, spec.BasicProperties(delivery_mode=2))
    return method.marshal() + header.marshal()


class Session(asyncio.Protocol):
    """Callbacks get the time at which their bytes were read."""

    def __init__(self, patience_s: float) -> None:
        self.on_answer: Callable[[int, int, bool, bool], None] = _ignore
        """A publish was answered: time, delivery tag, whether earlier ones too, whether taken."""
        self.on_return: Callable[[bytes], None] = _ignore
        self.on_delivery: Callable[[int, bytes], None] = _ignore
        self.on_ready: Callable[[], None] = _ignore
        """Everything read has been handled, or the socket takes writes again."""
        self.server = ""
        self.writable = True
        self.wire_bytes = 0
        self.ended: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._patience_s = patience_s
        self._transport: asyncio.Transport | None = None
        self._cause = ""
        self._searching = False
        self._replies: asyncio.Queue[Any] = asyncio.Queue()
        self._unread = b""
        self._body_max = _FRAME_MAX - 8
        self._tag = self._acked = self._arriving_tag = self._missing_bytes = 0
        self._parts: list[bytes] = []

    async def open(self, url: str) -> None:
        """Connect, log in and open the channel. Any failure is an OSError."""
        parts = urlsplit(url)
        async with asyncio.timeout(self._patience_s):
            await asyncio.get_running_loop().create_connection(
                lambda: self, parts.hostname or "", parts.port or 5672
            )
        self.write(frame.ProtocolHeader().marshal())
        self.server = str((await self._reply()).server_properties.get("cluster_name", ""))
        capabilities = {"consumer_cancel_notify": True, "authentication_failure_close": True}
        tune = await self.call(
            spec.Connection.StartOk(
                client_properties={"product": "brokerlab", "capabilities": capabilities},
                response=f"\0{unquote(parts.username or '')}\0{unquote(parts.password or '')}",
            ),
            channel=0,
        )
        frame_max = min(tune.frame_max or _FRAME_MAX, _FRAME_MAX)
        self._body_max = frame_max - 8
        self.send(spec.Connection.TuneOk(tune.channel_max, frame_max, heartbeat=0), channel=0)
        await self.call(spec.Connection.Open(unquote(parts.path[1:]) or "/"), channel=0)
        await self.call(spec.Channel.Open())

    async def declare(self, queue: str, *, passive: bool = False) -> Any:
        """Declare a durable queue. The answer counts its ready messages and its consumers."""
        return await self.call(spec.Queue.Declare(queue=queue, passive=passive, durable=True))

    async def finds(self, queue: str) -> bool:
        """Whether a queue is there for us. If not, the channel is a new one afterwards."""
        self._searching = True
        answer = await self.call(spec.Queue.Declare(queue=queue, passive=True))
        self._searching = False
        if missing := isinstance(answer, spec.Channel.Close):
            self.send(spec.methods[spec.Channel.CloseOk.INDEX]())
            await self.call(spec.Channel.Open())
        return not missing

    async def call(self, method: Method, channel: int = _CHANNEL) -> Any:
        self.send(method, channel)
        return await self._reply()

    def send(self, method: Method, channel: int = _CHANNEL) -> None:
        self.write(frame.Method(channel, method).marshal())

    def body_frames(self, body: bytes) -> bytes:
        step = self._body_max
        if len(body) <= step:
            return _frame(spec.FRAME_BODY, body)
        return b"".join(
            _frame(spec.FRAME_BODY, body[start : start + step])
            for start in range(0, len(body), step)
        )

    def write(self, data: bytes) -> None:
        if self._transport and not self._transport.is_closing():
            self._transport.write(data)

    async def close(self) -> None:
        """Say goodbye, if the broker is still there to hear it."""
        try:
            if self._transport and not self.ended.done():
                self.on_delivery, self._acked = _ignore, 1 << 64
                await self.call(spec.Connection.Close(200, "done", 0, 0), channel=0)
                self._transport.close()
        except OSError:
            pass
        finally:
            self.abort("closed")
        if self._transport:
            await self.ended

    def abort(self, cause: str) -> None:
        self._cause = self._cause or cause
        if self._transport:
            self._transport.abort()

    async def _reply(self) -> Any:
        async with asyncio.timeout(self._patience_s):
            reply = await self._replies.get()
        if reply is None:
            self._replies.put_nowait(None)
            raise ConnectionError(self._cause)
        return reply

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        assert self._transport
        tcp = self._transport.get_extra_info("socket")
        sent, received, *segments = _TCP_INFO.unpack(
            tcp.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
        )
        self.wire_bytes = sent + received + sum(segments) * _SEGMENT_HEADER_BYTES
        self._cause = self._cause or str(exc or "closed by the other end")
        self.writable = False
        self._replies.put_nowait(None)
        self.ended.set_result(self._cause)

    def pause_writing(self) -> None:
        self.writable = False

    def resume_writing(self) -> None:
        self.writable = True
        self.on_ready()

    def data_received(self, data: bytes) -> None:
        now = time.monotonic_ns()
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
