"""A listener's connections to the controllers: its status out, their views in."""

import asyncio
import ssl
import time
from collections.abc import Callable
from contextlib import closing, suppress

from brokerlab.formats.channel import Endpoint
from brokerlab.formats.control import MAX_MESSAGE_BYTES, OtherVersion, Status, View, decode, encode
from brokerlab.listeners.kept_clients import KeptClients
from brokerlab.listeners.peers.connection import CONNECT_S, give_up_when_silent

REDIAL_S = 0.05


class ControllerClient:
    def __init__(
        self,
        tls: ssl.SSLContext,
        status: Callable[[], Status],
        viewed: Callable[[View], None],
        clients: KeptClients,
    ) -> None:
        self._tls = tls
        self._status = status
        self._viewed = viewed
        self._clients = clients
        self._writers: set[asyncio.StreamWriter] = set()

    def report(self) -> None:
        line = encode(self._status())
        for writer in self._writers:
            if not writer.is_closing() and not writer.transport.get_write_buffer_size():
                writer.write(line)

    async def follow(self, controller: Endpoint, refused: Callable[[str], None]) -> None:
        while True:
            with suppress(OSError, ValueError):
                try:
                    await self._converse(controller)
                except ssl.SSLCertVerificationError:
                    refused(f"the controller at {controller} has other `credentials`")
                except OtherVersion as error:
                    refused(f"the controller at {controller} {error}")
            await asyncio.sleep(REDIAL_S)

    async def _converse(self, controller: Endpoint) -> None:
        async with asyncio.timeout(CONNECT_S):
            reader, writer = await asyncio.open_connection(
                *controller, ssl=self._tls, limit=MAX_MESSAGE_BYTES
            )
        with closing(writer):
            give_up_when_silent(writer)
            self._writers.add(writer)
            try:
                self.report()
                while line := await reader.readline():
                    message = decode(line, View)
                    if isinstance(message, View):
                        self._viewed(message)
                    elif earlier := self._clients.replace(message, time.monotonic()):
                        writer.write(encode(earlier))
            finally:
                self._writers.remove(writer)
