"""Data between agents, by TCP. A request is a size, and the answer is so many bytes."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Mapping

PORT = 7400
_SIZE_BYTES = 8
_CHUNK = memoryview(bytes(1 << 18))

_Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.IncompleteReadError):
        while True:
            size = int.from_bytes(await reader.readexactly(_SIZE_BYTES))
            for sent in range(0, size, len(_CHUNK)):
                writer.write(_CHUNK[: size - sent])
                await writer.drain()
                await asyncio.sleep(0)  # A fast link must not keep the agent from its timers.


class Fetcher:
    """It keeps its connections, so that a fetch costs one round trip and no handshake."""

    def __init__(self, addresses: Mapping[str, str], timeout_s: float) -> None:
        self._addresses, self._timeout_s = addresses, timeout_s
        self._idle: defaultdict[str, list[_Connection]] = defaultdict(list)
        self.received = 0
        """All bytes so far."""

    async def fetch(self, holder: str, size: int) -> bool:
        idle = self._idle[holder]
        try:
            while idle:  # One that the holder has closed meanwhile says nothing of the holder.
                with contextlib.suppress(ConnectionError):
                    idle.append(await self._receive(idle.pop(), size))
                    return True
            async with asyncio.timeout(self._timeout_s):
                connection = await asyncio.open_connection(self._addresses[holder], PORT)
            idle.append(await self._receive(connection, size))
        except OSError:
            return False
        return True

    async def _receive(self, connection: _Connection, size: int) -> _Connection:
        reader, writer = connection
        try:
            writer.write(size.to_bytes(_SIZE_BYTES))
            while size:
                async with asyncio.timeout(self._timeout_s):
                    count = len(await reader.read(len(_CHUNK)))
                if not count:
                    raise ConnectionResetError
                size -= count
                self.received += count
        except OSError:
            writer.transport.abort()
            raise
        return connection
