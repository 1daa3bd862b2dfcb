"""Packets on their way to a protocol: queued, reassembled, and repaired where they have gaps.

While a gap is open nothing else goes on, since any other stream may hold its effects.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from brokerlab.listeners.spool import Full, Spool
from brokerlab.protocols.tcp import Gap, Reassembler, StreamPosition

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
        streams: Reassembler,
        inbox: Spool[tuple[float, list[bytes] | Checkpoint]],
        hooks: Hooks,
    ) -> None:
        self._streams = streams
        self.inbox = inbox
        self.suspended = False
        self._hooks = hooks
        self._current: list[bytes] | Checkpoint | None = None
        self._place = 0
        """That of the current item's next packet or position."""
        self._captured = 0.0
        self._repairing: asyncio.Task[None] | None = None
        self._turn: asyncio.Handle | None = None
        self._moved = asyncio.Event()

    @property
    def is_idle(self) -> bool:
        return self._current is None and not self.inbox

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
        while self.inbox.taken_count - (self._current is not None) < target:
            self._moved.clear()
            await self._moved.wait()

    def advance(self) -> None:
        if self.suspended or self._repairing:
            return
        deadline = time.monotonic() + TURN_S
        while not self.is_idle:
            if self._current is None:
                (self._captured, self._current), self._place = self.inbox.take(), 0
            if gap := self._consume():
                self._repairing = asyncio.create_task(self._repair(gap))
                break
            finished, self._current = self._current, None
            if isinstance(finished, Checkpoint):
                self._hooks.passed()
            if time.monotonic() > deadline:
                if self._turn:
                    self._turn.cancel()
                self._turn = asyncio.get_running_loop().call_soon(self.advance)
                break
        self._hooks.decoded()
        self._moved.set()

    def _consume(self) -> Gap | None:
        """Go on with the current item, to its end or to what shows a gap."""
        if isinstance(self._current, list):
            self._place, gap = self._streams.feed_all(self._current, self._place)
            return gap
        while self._current and self._place < len(self._current.positions):
            if gap := self._offer_next():
                return gap
            self._place += 1
        return None

    def _offer_next(self) -> Gap | None:
        assert self._current
        if isinstance(self._current, Checkpoint):
            return self._streams.check(self._current.positions[self._place])
        return self._streams.feed(self._current[self._place])

    async def _repair(self, first: Gap) -> None:
        gap: Gap | None = first
        attempt = 0
        while gap:
            packets = await self._hooks.fetch(gap, attempt, time.monotonic() - self._captured)
            if packets is None:
                self._hooks.lost(gap)
                break
            for packet in packets:
                self._streams.feed(packet)
            before, gap = gap, self._offer_next()
            attempt = attempt + 1 if gap == before else 0
        self._place += 1
        self._repairing = None
        self.advance()

    def close(self) -> None:
        self.suspended = True
        if self._repairing:
            self._repairing.cancel()
        self._current = None
        self.inbox.clear()
        self._moved.set()
