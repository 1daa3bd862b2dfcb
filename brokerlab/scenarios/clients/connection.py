"""One connection of a built-in client, on asyncio: what is the same in every protocol.

Messages are read and written in batches, because the load generator shares its cores with what it
measures.
"""

import asyncio
import contextlib
import socket
import ssl
import struct
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any, cast
from urllib.parse import SplitResult

from brokerlab.protocols.tcp import UNTAPPED_MARK
from brokerlab.scenarios.clients.plan import Exchange

_TCP_INFO = struct.Struct("=120xQQII")  # bytes acked and received, segments out and in
_SILENT_PERIODS = 1.5
_SEGMENT_HEADER_BYTES = 66  # Ethernet, IPv4, and TCP with timestamps


def ignore(*_: object) -> None:
    pass


@cache
def _tls_context(ca: str | Path | None) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=ca)


class Connection(asyncio.Protocol, ABC):
    """A connection to a broker. Its callbacks get the time at which their bytes were read."""

    def __init__(self, timeout_s: float, keepalive_s: int = 0) -> None:
        self.on_answer: Callable[[int, int, bool, bool], None] = ignore
        """A publish was answered: time, its number from 1, whether earlier ones too, if taken."""
        self.on_return: Callable[[bytes], None] = ignore
        self.on_delivery: Callable[[int, bytes], None] = ignore
        self.on_ready: Callable[[], None] = ignore
        """Everything read has been handled, or the socket takes writes again."""
        self.server = ""
        """The broker's name or, if it gives none, our own end as `address:port`."""
        self.writable = True
        self.wire_bytes = 0
        self.ended: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._timeout_s, self._keepalive_s = timeout_s, keepalive_s
        self._read_at = 0
        """When bytes last came."""
        self._transport: asyncio.Transport | None = None
        self._duplicate: socket.socket | None = None
        self._cause = ""
        self._replies: asyncio.Queue[Any] = asyncio.Queue()

    @abstractmethod
    async def open(self, url: str, ca: str | Path | None = None) -> None:
        """Connect and log in, trusting `ca` under TLS. Any failure is an OSError."""

    async def declare_all(self, queues: Iterable[str]) -> None:
        """Declare the queues, if the protocol has any."""

    async def declare_exchange(self, exchange: Exchange) -> None:
        """Declare an exchange with its queues and bindings, if the protocol has any."""

    async def enable_confirms(self) -> None:
        """Ask the broker to answer every publish, if it has to be asked."""

    @abstractmethod
    async def consume(self, queue: str, window: int) -> None: ...

    def describe(self, body: bytes) -> tuple[int, int]:
        """During `on_delivery`: the delivery's label and flags, if the protocol has any."""
        return 0, 0

    @abstractmethod
    def message(self, queue: str, body: bytes) -> bytes:
        """The next publish, to be given to `write`."""

    @abstractmethod
    async def _close_gracefully(self) -> None: ...

    @abstractmethod
    def _send_heartbeat(self) -> None: ...

    def keep_alive(self) -> None:
        """From now on, give a sign of life twice in each period, and hang up on a silent broker."""
        if not self._keepalive_s or self.ended.done():
            return
        if time.monotonic_ns() - self._read_at > _SILENT_PERIODS * self._keepalive_s * 1e9:
            self.abort("the broker was silent for longer than `keepalive` allows")
            return
        self._send_heartbeat()
        asyncio.get_running_loop().call_later(self._keepalive_s / 2, self.keep_alive)

    async def _connect(self, url: SplitResult, default_port: int, ca: str | Path | None) -> None:
        loop, host = asyncio.get_running_loop(), url.hostname or ""
        tls = _tls_context(ca) if url.scheme.endswith("s") else None
        kind = socket.SOCK_STREAM | socket.SOCK_NONBLOCK
        with contextlib.ExitStack() as on_failure:
            raw = on_failure.enter_context(socket.socket(type=kind, proto=socket.IPPROTO_TCP))
            if tls:
                raw.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, UNTAPPED_MARK)
            async with asyncio.timeout(self._timeout_s):
                await loop.sock_connect(raw, (host, url.port or default_port))
                on_failure.pop_all()
                await loop.create_connection(
                    lambda: self, sock=raw, ssl=tls, server_hostname=host if tls else None
                )

    def write(self, data: bytes) -> None:
        if self._transport and not self._transport.is_closing():
            self._transport.write(data)

    async def close(self) -> bool:
        """Close in good order if the broker still answers, and return whether it did."""
        has_answered = False
        try:
            if self._transport and not self.ended.done():
                await self._close_gracefully()
                has_answered = True
                if not self._transport.is_closing():
                    self._transport.close()
        except OSError:
            pass
        finally:
            self.abort("closed")
        if self._transport:
            await self.ended
        return has_answered

    def abort(self, cause: str) -> None:
        self._cause = self._cause or cause
        if self._transport:
            self._transport.abort()

    async def _reply(self) -> Any:
        async with asyncio.timeout(self._timeout_s):
            reply = await self._replies.get()
        if reply is None:
            self._replies.put_nowait(None)
            raise ConnectionError(self._cause)
        return reply

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._socket = transport.get_extra_info("socket")
        if transport.get_extra_info("ssl_object"):
            # A TLS transport closes its socket before `connection_lost` can read the counters.
            self._socket = self._duplicate = self._socket.dup()

    def connection_lost(self, exc: Exception | None) -> None:
        sent, received, *segments = _TCP_INFO.unpack(
            self._socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
        )
        if self._duplicate:
            self._duplicate.close()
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
