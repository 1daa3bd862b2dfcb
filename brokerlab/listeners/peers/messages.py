"""What listeners say to each other, and the TLS connections that carry it."""

import asyncio
import dataclasses
import io
import pickle
import socket
import ssl
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from brokerlab.formats.channel import Endpoint
from brokerlab.protocols.tcp import Gap, StreamPosition

VERSION = 1
"""Of these messages and of the snapshots' classes. Listeners that differ do not talk."""
CONNECT_S = 1.0
SILENT_MS = 2000

_PLAIN = {("collections", "deque"), ("builtins", "set"), ("builtins", "bytearray")}


class Follow(NamedTuple):
    """Opens a connection that carries a listener's Progress, and with `forward` its packets."""

    broker: str


class Progress(NamedTuple):
    """How far the sender's own streams have come. The number is sent back once we are as far."""

    number: int
    marks: list[StreamPosition]


class RepairRequest(NamedTuple):
    """Answered with packets."""

    gap: Gap
    marks: list[StreamPosition]
    span_s: float


class Return(NamedTuple):
    """What a returning broker confirmed, as (stream, client's sequence number, contents)."""

    broker: str
    epoch: int
    confirmed: list[tuple[int, int, list[Any]]]


class SnapshotRequest(NamedTuple):
    """Answered with a Cut, the snapshot's parts and None; or at any point with a Failure."""

    broker: str
    epoch: int


class Cut(NamedTuple):
    marks: list[StreamPosition]
    state: object


class Failure(NamedTuple):
    cause: str


class _DataOnly(pickle.Unpickler):
    """Builds containers and this package's records, and can call nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        found = getattr(sys.modules.get(module), name, None)
        ours = (
            module.startswith(("brokerlab.listeners.", "brokerlab.protocols."))
            and getattr(found, "__module__", "") == module
        )
        record = isinstance(found, type) and (
            dataclasses.is_dataclass(found) or issubclass(found, tuple)
        )
        if (module, name) in _PLAIN or (ours and record):
            return found
        raise pickle.UnpicklingError(f"{module}.{name} is no record of a listener")


def pack(message: object) -> bytes:
    return pickle.dumps(message, 5)


def unpack(data: bytes) -> Any:
    try:
        return _DataOnly(io.BytesIO(data)).load()
    except (pickle.UnpicklingError, EOFError, AttributeError, TypeError, ValueError) as error:
        raise ConnectionError(f"a peer's message is unreadable: {error}") from None


def give_up_when_silent(writer: asyncio.StreamWriter) -> None:
    """Without this, a cut link leaves TCP backing off for minutes."""
    raw = writer.get_extra_info("socket")
    raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, SILENT_MS)
    raw.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 1)
    raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 1)


class PeerConnection:
    """Every way in which it fails is an OSError."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        give_up_when_silent(writer)

    @property
    def unsent_bytes(self) -> int:
        return self._writer.transport.get_write_buffer_size()

    def post(self, message: object) -> None:
        if not self._writer.is_closing():
            data = pack(message)
            self._writer.write(VERSION.to_bytes(2) + len(data).to_bytes(6) + data)

    async def send(self, message: object) -> None:
        self.post(message)
        await self._writer.drain()

    async def receive(self) -> Any:
        try:
            head = await self._reader.readexactly(8)
            if int.from_bytes(head[:2]) != VERSION:
                raise ConnectionError("the peer runs another release of brokerlab")
            message = unpack(await self._reader.readexactly(int.from_bytes(head[2:])))
        except asyncio.IncompleteReadError:
            raise ConnectionError("the peer hung up") from None
        if isinstance(message, Failure):
            raise ConnectionError(message.cause)
        return message

    def close(self) -> None:
        self._writer.close()


@asynccontextmanager
async def call(peer: Endpoint, tls: ssl.SSLContext) -> AsyncIterator[PeerConnection]:
    async with asyncio.timeout(CONNECT_S):
        wire = PeerConnection(*await asyncio.open_connection(*peer, ssl=tls, limit=1 << 22))
    try:
        yield wire
    finally:
        wire.close()
