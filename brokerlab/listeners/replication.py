"""One unbroken stretch of following the feed: from a join until the broker is next out."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from ipaddress import IPv4Address
from typing import Any, NamedTuple

from brokerlab.formats.listener_config import ListenerConfig
from brokerlab.listeners.capture.feed import Checkpoint, Feed, Hooks
from brokerlab.listeners.peers import messages
from brokerlab.listeners.replay import Replay
from brokerlab.listeners.replica import Replica, ReplicaContext
from brokerlab.listeners.spool import Spool
from brokerlab.listeners.unreplicated_log import UnreplicatedLog
from brokerlab.listeners.warning_limiter import MAY_BE_LOST
from brokerlab.protocols.tcp import CLIENT, Gap, StreamPosition, ahead, flow_key_of, origin_of

VERIFY_S = 2.0
"""How long the controller has to show where a stranded client's stream ended."""
SEAL_S = 1.0
"""The longest wait for copies on a slow link. What comes later is warned of as possibly lost."""


class Owner(NamedTuple):
    """What a session needs of its listener."""

    capture: Callable[[], None]
    fetch: Callable[[Gap, list[StreamPosition], int, float], Awaitable[list[bytes] | None]]
    is_out: Callable[[str], bool]
    stale: Callable[[str], None]
    warn: Callable[[str], None]
    passed: Callable[[Checkpoint], None]


class Replication:
    def __init__(
        self, config: ListenerConfig, make_copy: Callable[[ReplicaContext], Replica], owner: Owner
    ) -> None:
        self._config = config
        self._owner = owner
        self._names = {int(peer.address): name for name, peer in config.brokers.items()}
        self._around = ReplicaContext(
            config, owner.warn, owner.capture, self.catch_up, self._is_stalled, self._keep
        )
        self._around.hung_up = lambda stream: stream == self.streams.hung_up
        self.copy = make_copy(self._around)
        self.replay = Replay(self.copy, Spool(config.state, config.spool_limit), owner.stale)
        hooks = Hooks(self._fetch, self._lost, owner.stale, owner.passed, self.replay.collect)
        self.feed = Feed(config.port, self, Spool(config.state, config.spool_limit), hooks)
        self.streams = self.feed.streams
        # Numbers must grow from one session to the next.
        self.unshared = UnreplicatedLog(config.repair_window, time.monotonic_ns() // 10**6)
        self._received_bytes = 0
        self._ended: list[StreamPosition] = []
        self._doubts: dict[int, float] = {}

    def opened(self, stream: int) -> None:
        self.copy.opened(stream)

    def received(self, stream: int, side: int, data: bytes) -> None:
        self._received_bytes = len(data)
        self.copy.received(stream, side, data)

    def closed(self, stream: int, failed: bool) -> None:
        if self._around.is_local(stream):
            self._ended.append(self.streams.past[stream])
        self.copy.closed(stream, failed)

    def _is_stalled(self, stream: int) -> bool:
        live = self.streams.live.get(flow_key_of(stream))
        return bool(live and live.stalled)

    def _keep(self, stream: int, kept: object) -> None:
        if live := self.streams.live.get(flow_key_of(stream)):
            self.unshared.add(stream, live.next[CLIENT], self._received_bytes, kept)

    async def catch_up(self) -> None:
        self._owner.capture()
        await self.feed.catch_up()

    def broker_of(self, stream: int) -> str:
        return self._names.get(origin_of(stream)) or str(IPv4Address(origin_of(stream)))

    async def _fetch(self, gap: Gap, attempt: int, age_s: float) -> list[bytes] | None:
        return await self._owner.fetch(gap, self.streams.marks(), attempt, age_s)

    def _lost(self, gap: Gap) -> None:
        broker, was_live = self.broker_of(gap.flow_key << 32), gap.flow_key in self.streams.live
        told = len(self._ended)
        self.streams.abandon(gap)
        del self._ended[told:]  # the connection goes on, and the peers must keep following it
        if not self._owner.is_out(broker):
            self._owner.stale(
                f"it missed packets of a client of {broker} that no peer could supply"
            )
        elif was_live:
            self._owner.warn(
                f"{self._config.broker} missed packets of a client of {broker}, which failed "
                f"before it could supply them: {MAY_BE_LOST}"
            )

    def local_ports(self) -> set[int]:
        live = self.streams.live
        return {
            flow_key & 0xFFFF
            for flow_key, stream in live.items()
            if self._around.is_local(stream.id)
        }

    def is_mixed(self) -> bool:
        """Whether both the local broker and another have clients."""
        return 0 < len(self.local_ports()) < len(self.streams.live)

    def progress(self) -> messages.Progress:
        marks = [mark for mark in self.streams.marks() if self._around.is_local(mark.stream)]
        progress = messages.Progress(self.unshared.number, self._ended + marks)
        self.unshared.number += 1
        self._ended = []
        return progress

    async def await_copies(self, ended: Mapping[str, int]) -> None:
        """Wait for the copies that left the switch before these brokers' evictions."""
        deadline, end_markers = time.monotonic() + SEAL_S, self.streams.end_markers
        failed = {address: name for address, name in self._names.items() if name in ended}
        await self.catch_up()
        while time.monotonic() < deadline and any(
            end_markers.get(address) != ended[name] % 2**32 for address, name in failed.items()
        ):
            await asyncio.sleep(0.001)
            await self.catch_up()

    async def fail_over(self, brokers: set[str]) -> None:
        """Apply all that these brokers' clients did, and end their connections."""
        await self.catch_up()
        for stream in list(self.streams.live.values()):
            if self.broker_of(stream.id) in brokers:
                self.streams.end(stream, failed=True)
        async with self.replay.stopped_here():
            await self.copy.release_prefetched()

    def review_doubts(self, now: float) -> None:
        unverified = self.streams.unverified
        self._doubts = {stream: self._doubts.get(stream, now) for stream in unverified}
        due = {stream for stream, since in self._doubts.items() if now - since >= VERIFY_S}
        unverified -= due
        for broker in {self.broker_of(stream) for stream in due} - {self._config.broker}:
            self._owner.warn(
                f"{self._config.broker} cannot verify that it saw the last packets of every "
                f"client of {broker}: {MAY_BE_LOST}"
            )

    def confirmed(self) -> list[tuple[int, int, list[Any]]]:
        """What the local broker promised and a peer may lack."""
        found = ((e.stream, e.until, self.copy.confirmed(e.kept)) for e in self.unshared.entries)
        return [entry for entry in found if entry[2]]

    def merge(self, confirmed: list[tuple[int, int, list[Any]]]) -> int:
        """Take in whatever of it lies beyond what we saw, and return how much that was."""
        merged = 0
        for stream, until, contents in confirmed:
            seen = self.streams.past.get(stream)
            if seen is None or ahead(until, seen.client) > 0:
                self.copy.merge(contents)
                merged += len(contents)
                self.streams.remember(
                    StreamPosition(stream, until, seen.broker if seen else 0, True)
                )
        self.replay.collect(flush=True)
        return merged

    async def donate(self, wire: messages.PeerConnection) -> None:
        await self.catch_up()
        marks = [*self.streams.past.values(), *self.streams.marks()]
        snapshot = self.copy.snapshot()
        try:
            # Packed now, since the state goes on changing.
            cut = messages.pack(messages.Cut(marks, snapshot.state))
            async with self.replay.stopped_here():
                await snapshot.read()
            await wire.send(cut)
            async for part in snapshot.parts():
                await wire.send(part)
                await wire.receive()
            await wire.send(None)
        finally:
            snapshot.close()

    async def load(self, wire: messages.PeerConnection) -> None:
        """Become a donor's copy, then carry on from where the donor stood."""

        async def parts() -> AsyncIterator[Any]:
            while (part := await wire.receive()) is not None:
                wire.post(True)
                yield part

        cut = messages.unpack(await wire.receive())
        await self.copy.load(cut.state, parts())
        self.streams.resume(cut.marks)
        self.feed.suspended = False
        self.feed.advance()

    def lag_s(self) -> float:
        now = time.monotonic()
        return self.feed.lag_s(now) + self.replay.lag_s(now)

    def close(self) -> None:
        self.feed.close()
        self.replay.spool.clear()
        self.copy.close()

    async def settle(self, within_s: float) -> None:
        """Wait until what is captured is also applied this soon."""
        while True:
            started = time.monotonic()
            await self.catch_up()
            async with self.replay.stopped_here():
                if time.monotonic() - started <= within_s:
                    return
            await asyncio.sleep(0)
