"""A TLS connection that carries messages between two listeners."""

import asyncio
import socket
import ssl
from typing import TypeVar

import msgspec

from brokerlab.formats.channel import Endpoint
from brokerlab.listeners.peers.messages import VERSION, Failure, Message

CONNECT_S = 1.0
SILENT_MS = 2000
READ_BUFFER_BYTES = 1 << 22

M = TypeVar("M", bound=Message)

_decoder: msgspec.msgpack.Decoder[Message] = msgspec.msgpack.Decoder(Message)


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

    def post(self, message: Message) -> None:
        """Send without waiting for room."""
        if not self._writer.is_closing():
            data = msgspec.msgpack.encode(message)
            self._writer.write(VERSION.to_bytes(2) + len(data).to_bytes(6) + data)

    async def send(self, message: Message) -> None:
        self.post(message)
        await self._writer.drain()

    async def receive(self) -> Message:
        try:
            head = await self._reader.readexactly(8)
            if int.from_bytes(head[:2]) != VERSION:
                raise ConnectionError("the peer runs another release of brokerlab")
            message = _decoder.decode(await self._reader.readexactly(int.from_bytes(head[2:])))
        except asyncio.IncompleteReadError:
            raise ConnectionError("the peer hung up") from None
        except msgspec.DecodeError as error:
            raise ConnectionError(f"a peer's message is unreadable: {error}") from None
        if isinstance(message, Failure):
            raise ConnectionError(message.cause)
        return message

    async def expect(self, kind: type[M]) -> M:
        message = await self.receive()
        if not isinstance(message, kind):
            raise ConnectionError(f"a peer sent {type(message).__name__}, not {kind.__name__}")
        return message

    def close(self) -> None:
        self._writer.close()


async def connect(peer: Endpoint, tls: ssl.SSLContext) -> PeerConnection:
    async with asyncio.timeout(CONNECT_S):
        streams = await asyncio.open_connection(*peer, ssl=tls, limit=READ_BUFFER_BYTES)
    return PeerConnection(*streams)
