"""A listener's standing dealings with its peers: progress, forwarded packets and mending."""

import asyncio
import ssl
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress

from brokerlab.formats.listener_config import ListenerConfig
from brokerlab.listeners.capture.repair_buffer import RepairBuffer
from brokerlab.listeners.peers import messages
from brokerlab.protocols.tcp import Gap, StreamPosition

REDIAL_S = 0.1
MAX_UNSENT_BYTES = 32 << 20
MEND_S = 3.0
"""How long a gap may stay open."""
SPANS_S = (0.1, 0.1, 1.0, 1.0, 60.0, 60.0)
"""How far back each attempt looks: first in our own window, then in the peers'."""


class PeerClient:
    def __init__(self, config: ListenerConfig, tls: ssl.SSLContext, window: RepairBuffer) -> None:
        self._config = config
        self._tls = tls
        self._window = window
        self.names = [name for name in config.brokers if name != config.broker]
        self._followers: dict[str, messages.PeerConnection] = {}
        self._told: dict[str, set[StreamPosition]] = {}
        self.reached = dict.fromkeys(self.names, 0)
        """For each peer, the newest of our Progress that it has come as far as."""
        self._menders: dict[str, tuple[messages.PeerConnection, AsyncExitStack]] = {}

    @property
    def unsent_bytes(self) -> int:
        return sum(wire.unsent_bytes for wire in self._followers.values())

    def call(self, name: str) -> AbstractAsyncContextManager[messages.PeerConnection]:
        return messages.call(self._config.brokers[name].listener, self._tls)

    async def keep_informed(self, name: str) -> None:
        while True:
            with suppress(OSError):
                async with self.call(name) as wire:
                    wire.post(messages.Follow(self._config.broker))
                    self._followers[name], self._told[name] = wire, set()
                    try:
                        while True:
                            self.reached[name] = await wire.receive()
                    finally:
                        del self._followers[name]
            await asyncio.sleep(REDIAL_S)

    def forward(self, packets: list[bytes]) -> None:
        """What a slow peer has no room for is left out, and shows there as a gap."""
        for wire in self._followers.values():
            if wire.unsent_bytes < MAX_UNSENT_BYTES:
                wire.post(packets)

    def tell(self, progress: messages.Progress) -> None:
        for name, wire in self._followers.items():
            news = [mark for mark in progress.marks if mark not in self._told[name]]
            self._told[name] = set(progress.marks)
            if news or self.reached[name] < progress.number - 10:
                wire.post(messages.Progress(progress.number, news))

    async def fetch(
        self,
        request: tuple[Gap, list[StreamPosition]],
        attempt: int,
        age_s: float,
        sources: Callable[[], list[str]],
    ) -> list[bytes] | None:
        """Packets that may mend a gap, from the first of `sources()` that has some."""
        if attempt >= len(SPANS_S):
            return None
        span_s = age_s + SPANS_S[attempt]
        if attempt % 2 == 0:
            return self._window.missing(*request, time.monotonic() - span_s)
        deadline, answered = time.monotonic() + MEND_S, set()
        asking: dict[str, asyncio.Task[list[bytes] | None]] = {}
        try:
            while waiting := [name for name in sources() if name not in answered]:
                if time.monotonic() > deadline:
                    return None
                for name in waiting:
                    if name not in asking:
                        mend = messages.RepairRequest(*request, span_s)
                        asking[name] = asyncio.create_task(self._ask(name, mend))
                # The short wait lets an eviction end the asking at once: clients are waiting.
                await asyncio.wait(asking.values(), timeout=0.005, return_when="FIRST_COMPLETED")
                for name in [name for name, task in asking.items() if task.done()]:
                    if packets := asking.pop(name).result():
                        return packets
                    if packets is not None:
                        answered.add(name)
            return []
        finally:
            for task in asking.values():
                task.cancel()

    async def _ask(self, name: str, mend: messages.RepairRequest) -> list[bytes] | None:
        wire, stack = self._menders.pop(name, (None, AsyncExitStack()))
        async with stack:
            try:
                wire = wire or await stack.enter_async_context(self.call(name))
                await wire.send(mend)
                packets: list[bytes] = await wire.receive()
            except OSError:
                await asyncio.sleep(REDIAL_S)
                return None
            self._menders[name] = wire, stack.pop_all()
        return packets
