"""Carries one diverted TLS connection between a program and its broker, and opens it on the way.

Each end gets what the other did: a close_notify, a FIN or a reset. A broker that stalls in its
handshake stalls the program's too.
"""

import asyncio
import contextlib
import socket
import ssl
import struct
import time
from collections.abc import Iterator
from typing import cast

from brokerlab.protocols import tcp
from brokerlab.scenarios.tap.client_identity import Parting
from brokerlab.scenarios.tap.link import Link

_READ_BYTES = 1 << 18
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


def reset(connection: socket.socket) -> None:
    """Make the socket's close a reset."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)


class _End(asyncio.Protocol):
    """The TLS connection to the program, or that to the broker."""

    def __init__(
        self, relay: "Relay", connection: socket.socket, context: ssl.SSLContext, server: str | None
    ) -> None:
        self._relay, self.socket = relay, connection
        self.side = tcp.BROKER if server else tcp.CLIENT
        self.incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.tls = context.wrap_bio(self.incoming, self._outgoing, not server, server)
        self.is_open = self.has_spoken = self.has_notified = self.has_finished = False
        self.other: _End
        self.transport: asyncio.Transport

    async def attach(self) -> None:
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await asyncio.get_running_loop().connect_accepted_socket(lambda: self, self.socket)

    def shake_hands(self) -> None:
        with contextlib.suppress(ssl.SSLWantReadError):
            self.tls.do_handshake()
            self.is_open = True

    def records(self) -> Iterator[bytes]:
        """The plain bytes that have come. Raises SSLError after those that came before it."""
        with contextlib.suppress(ssl.SSLWantReadError):
            with contextlib.suppress(ssl.SSLZeroReturnError):
                while data := self.tls.read(_READ_BYTES):
                    yield data
            self.has_notified = True

    def notify(self) -> None:
        with contextlib.suppress(ssl.SSLError):  # It would wait for the answer.
            self.tls.unwrap()

    def flush(self) -> None:
        data = self._outgoing.read()
        if data and not self.other.has_finished and not self.transport.is_closing():
            self.transport.write(data)

    def take_unread(self) -> None:
        with contextlib.suppress(OSError):
            while data := self.socket.recv(_READ_BYTES):
                self.incoming.write(data)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self.has_spoken = True
        self.incoming.write(data)
        self._relay.advance()

    def eof_received(self) -> bool:
        self._relay.finished(self)
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        self._relay.lost(self)

    def pause_writing(self) -> None:
        self.other.transport.pause_reading()
        self._relay.buffer_is(self, full=True)

    def resume_writing(self) -> None:
        self._relay.buffer_is(self, full=False)
        self.other.transport.resume_reading()


class Relay:
    def __init__(
        self,
        link: Link,
        program: tuple[socket.socket, ssl.SSLContext],
        broker: tuple[socket.socket, ssl.SSLContext],
        server: str,
    ) -> None:
        self._link = link
        self._program, self._broker = _End(self, *program, None), _End(self, *broker, server)
        self._program.other, self._broker.other = self._broker, self._program
        self._ends = self._program, self._broker
        self._over = asyncio.Event()

    async def run(self) -> None:
        # In one turn of the loop, so that neither end reads before the other can write.
        await asyncio.gather(*(end.attach() for end in self._ends))
        try:
            await self._over.wait()
        finally:
            self.lost(self._program)

    def advance(self) -> None:
        """Pass on whatever either end has sent."""
        for end in self._broker, self._program:
            try:
                if not end.is_open and self._program.has_spoken:
                    end.shake_hands()
                if not end.is_open:
                    break
                if end.other.is_open:
                    self._pass_on(end)
            except ssl.SSLError as error:
                self._fail(end, error)
                break
        for end in self._ends:
            end.flush()

    def buffer_is(self, end: _End, *, full: bool) -> None:
        if end is self._program:
            self._link.buffer_is(time.monotonic_ns(), full=full)

    def _pass_on(self, end: _End) -> None:
        if end.has_notified:
            return
        t = time.monotonic_ns()
        for data in end.records():
            self._link.received(t, end.side, data)
            end.other.tls.write(data)
        if end.has_notified:
            end.other.notify()
            self._hung_up(end)

    def _hung_up(self, end: _End) -> None:
        t = time.monotonic_ns()
        if end is self._broker:
            self._link.closed(t, in_order=True)
            return
        if not end.has_spoken:
            self._link.waiting_since = None  # it only looked whether the port is open
        self._link.hung_up(t)

    def _fail(self, end: _End, error: ssl.SSLError) -> None:
        cause = str(error.reason).lower().replace("_", " ")
        if self._link.is_over or self._link.waiting_since != self._link.started:
            self._hung_up(end)  # It was read to its end. A FIN alone draws an alert too.
        elif end is self._program and "alert" in cause:
            self._link.host.warn(f"a program refused TLS ({cause}); it must trust $BROKERLAB_CA")
        else:
            self._link.unreadable(
                time.monotonic_ns(),
                f"TLS with the {'program' if end is self._program else 'broker'} failed ({cause})",
                "Use TLS 1.2 or 1.3, with the lab's certificate and none of the client's",
            )
        self._link.end(time.monotonic_ns(), Parting.BROKEN)
        self._over.set()
        for each in self._ends:
            each.flush()
            each.transport.close()

    def finished(self, end: _End) -> None:
        """That end has sent its FIN."""
        end.has_finished = True
        if not end.has_notified:
            self._hung_up(end)
        if end.other.has_finished:
            self._over.set()
            for each in self._ends:
                each.transport.close()
            return
        with contextlib.suppress(OSError):  # The other has been reset, and will say so.
            end.other.transport.write_eof()

    def lost(self, end: _End) -> None:
        """That end has been reset. What either had sent until now still counts."""
        if self._over.is_set():
            return
        for each in self._ends:
            each.take_unread()
        self.advance()
        self._over.set()
        parting = Parting.BROKEN if end is self._broker else Parting.HUNG_UP
        self._link.end(time.monotonic_ns(), parting)
        for each in self._ends:
            with contextlib.suppress(OSError):
                reset(each.socket)
            each.transport.abort()
