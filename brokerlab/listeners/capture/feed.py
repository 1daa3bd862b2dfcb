"""Packets on their way to a protocol: queued, reassembled, and repaired where they have gaps.

While a gap is open nothing else goes on, since any other stream may hold its effects.
"""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from brokerlab.listeners.spool import Full, Spool
from brokerlab.protocols.tcp import Gap, Reader, Reassembler, StreamPosition

TURN_S = 0.02
"""The longest that decoding keeps the event loop."""


class Checkpoint(NamedTuple):
    """A peer's account of how far its own streams have come."""

    positions: list[StreamPosition]


class Hooks(NamedTuple):
    fetch: Callable[[Gap, int, float], Awaitable[list[bytes] | None]]
    """Packets for a gap, given the attempt and how long ago it showed. None gives up."""
    lost: Callable[[Gap], None]
    overflowed: Callable[[str], None]
    passed: Callable[[], None]
    """A checkpoint has been reached."""
    decoded: Callable[[], None]


class Feed:
    def __init__(
        self,
        port: int,
        reader: Reader,
        inbox: Spool[tuple[float, list[bytes] | Checkpoint]],
        hooks: Hooks,
    ) -> None:
        self.streams = Reassembler(port, reader)
        self.inbox = inbox
        self.suspended = False
        self._hooks = hooks
        self._current: deque[bytes | StreamPosition] = deque()
        self._is_checkpoint = False
        self._captured = 0.0
        self._repairing: asyncio.Task[None] | None = None
        self._turn: asyncio.Handle | None = None
        self._moved = asyncio.Event()

    @property
    def is_idle(self) -> bool:
        return not (self._current or self.inbox)

    def lag_s(self, now: float) -> float:
        return 0.0 if self.is_idle or not self._captured else now - self._captured

    def put(self, item: list[bytes] | Checkpoint, size: int) -> None:
        try:
            self.inbox.put((time.monotonic(), item), size)
        except Full as error:
            self.inbox.clear()
            self._hooks.overflowed(str(error))
        self.advance()

    async def catch_up(self) -> None:
        target = self.inbox.put_count
        while self.inbox.taken_count - bool(self._current) < target:
            self._moved.clear()
            await self._moved.wait()

    def advance(self) -> None:
        if self.suspended or self._repairing:
            return
        deadline = time.monotonic() + TURN_S
        while not self.is_idle:
            if not self._current:
                self._captured, item = self.inbox.take()
                self._is_checkpoint = isinstance(item, Checkpoint)
                self._current.extend(item.positions if isinstance(item, Checkpoint) else item)
            if gap := self._consume():
                self._repairing = asyncio.create_task(self._repair(gap))
                break
            if self._is_checkpoint:
                self._hooks.passed()
            if time.monotonic() > deadline:
                if self._turn:
                    self._turn.cancel()
                self._turn = asyncio.get_running_loop().call_soon(self.advance)
                break
        self._hooks.decoded()
        self._moved.set()

    def _offer(self, item: bytes | StreamPosition) -> Gap | None:
        return self.streams.feed(item) if isinstance(item, bytes) else self.streams.check(item)

    def _consume(self) -> Gap | None:
        current, offer = self._current, self._offer
        while current:
            if gap := offer(current[0]):
                return gap
            current.popleft()
        return None

    async def _repair(self, first: Gap) -> None:
        gap: Gap | None = first
        attempt = 0
        while gap:
            packets = await self._hooks.fetch(gap, attempt, time.monotonic() - self._captured)
            if packets is None:
                self._hooks.lost(gap)
                break
            for packet in packets:
                self.streams.feed(packet)
            before, gap = gap, self._offer(self._current[0])
            attempt = attempt + 1 if gap == before else 0
        self._current.popleft()
        if not self._current and self._is_checkpoint:
            self._hooks.passed()
        self._repairing = None
        self.advance()

    def close(self) -> None:
        self.suspended = True
        if self._repairing:
            self._repairing.cancel()
        self._current.clear()
        self.inbox.clear()
        self._moved.set()
