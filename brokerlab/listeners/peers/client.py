"""What a listener sends to its peers and asks of them: progress, packets, repairs and summaries."""

import asyncio
import ssl
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing, suppress

from brokerlab.formats.listener_config import ListenerConfig
from brokerlab.listeners.capture.repair_buffer import RepairBuffer
from brokerlab.listeners.peers import messages
from brokerlab.listeners.peers.connection import M, PeerConnection, connect
from brokerlab.protocols.tcp import Gap, StreamPosition

REDIAL_S = 0.1
MAX_UNSENT_BYTES = 32 << 20
REPAIR_S = 3.0
"""How long a gap may stay open."""
SPANS_S = (0.1, 0.1, 1.0, 1.0, 60.0, 60.0)
"""How far back each attempt looks: first in our own repair buffer, then in the peers'."""


class PeerClient:
    def __init__(self, config: ListenerConfig, tls: ssl.SSLContext, buffer: RepairBuffer) -> None:
        self._config = config
        self._tls = tls
        self._buffer = buffer
        self.names = [name for name in config.brokers if name != config.broker]
        self._followers: dict[str, PeerConnection] = {}
        self._told: dict[str, set[StreamPosition]] = {}
        self.reached = dict.fromkeys(self.names, 0)
        """For each peer, the newest of our `Progress` that it has come as far as."""
        self._idle: defaultdict[str, list[PeerConnection]] = defaultdict(list)

    @property
    def unsent_bytes(self) -> int:
        return sum(peer.unsent_bytes for peer in self._followers.values())

    async def connect(self, name: str) -> PeerConnection:
        if name not in self._config.brokers:
            raise ConnectionError(f"{name} is not among the `brokers` of this listener's config")
        return await connect(self._config.brokers[name].listener, self._tls)

    async def ask(self, name: str, request: messages.Message, answer: type[M]) -> M:
        """Raises OSError."""
        peer = self._idle[name].pop() if self._idle[name] else await self.connect(name)
        try:
            await peer.send(request)
            reply = await peer.expect(answer)
        except BaseException:
            peer.close()
            raise
        self._idle[name].append(peer)
        return reply

    async def keep_informed(self, name: str) -> None:
        """Hold the connection that `forward` and `tell` use."""
        while True:
            with suppress(OSError), closing(await self.connect(name)) as peer:
                peer.post(messages.Follow(self._config.broker))
                self._followers[name], self._told[name] = peer, set()
                try:
                    while True:
                        self.reached[name] = (await peer.expect(messages.Count)).value
                finally:
                    del self._followers[name]
                    for stale in self._idle.pop(name, ()):
                        stale.close()
            await asyncio.sleep(REDIAL_S)

    def forward(self, packets: list[bytes]) -> None:
        """What a slow peer has no room for is left out, and shows there as a gap."""
        for peer in self._followers.values():
            if peer.unsent_bytes < MAX_UNSENT_BYTES:
                peer.post(messages.Packets(packets))

    def tell(self, number: int, positions: list[StreamPosition], epoch: int) -> None:
        """Send each peer the positions of our streams that have moved."""
        told = set(positions)
        for name, peer in self._followers.items():
            moved = [position for position in positions if position not in self._told[name]]
            self._told[name] = told
            if moved or self.reached[name] < number - 10:
                peer.post(messages.Progress(number, messages.pack_positions(moved), epoch))

    async def fetch(
        self,
        gap: Gap,
        positions: list[StreamPosition],
        attempt: int,
        age_s: float,
        began: float,
        sources: Callable[[], list[str]],
    ) -> list[bytes] | None:
        """Packets that may repair a gap, from the first of `sources()` that has some.

        None is from before `began`, when we started to follow. The broker already has the effects
        of older connections, and nothing may remember them, so they would be replayed again.
        """
        if attempt >= len(SPANS_S):
            return None
        span_s = min(age_s + SPANS_S[attempt], time.monotonic() - began)
        if attempt % 2 == 0:
            return self._buffer.missing(gap, positions, time.monotonic() - span_s)
        request = messages.RepairRequest(gap, messages.pack_positions(positions), span_s)
        deadline, answered = time.monotonic() + REPAIR_S, set()
        asking: dict[str, asyncio.Task[list[bytes] | None]] = {}
        try:
            while waiting := [name for name in sources() if name not in answered]:
                if time.monotonic() > deadline:
                    return None
                for name in waiting:
                    if name not in asking:
                        asking[name] = asyncio.create_task(self._ask_for_repair(name, request))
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

    async def _ask_for_repair(
        self, name: str, request: messages.RepairRequest
    ) -> list[bytes] | None:
        try:
            return (await self.ask(name, request, messages.Packets)).packets
        except OSError:
            await asyncio.sleep(REDIAL_S)
            return None
