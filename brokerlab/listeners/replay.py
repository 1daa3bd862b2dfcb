"""Carrying operations out on the local broker, in order, at whatever pace it allows."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from brokerlab.listeners.replica import Replica, explain
from brokerlab.listeners.spool import Full, Spool

BATCH = 4000
BATCH_BYTES = 8 << 20
UPKEEP_S = 0.02


class Replay:
    def __init__(
        self,
        replica: Replica,
        spool: Spool[tuple[float, int, list[Any]]],
        diverged: Callable[[str], None],
    ) -> None:
        self._replica = replica
        self.spool = spool
        self._diverged = diverged
        self._stops: list[int] = []
        self._done = 0
        self._working_since: float | None = None
        self._turn = asyncio.Lock()
        self._work = asyncio.Event()
        self._moved = asyncio.Event()

    @property
    def is_idle(self) -> bool:
        return self._done == self.spool.put_count and self._replica.is_idle()

    def lag_s(self, now: float) -> float:
        """How long ago the oldest operation that is not done was ready."""
        return now - self._working_since if self._working_since else 0.0

    def collect(self, *, flush: bool = False) -> None:
        now = time.monotonic()
        try:
            operations, size = self._replica.operations(now, flush)
            if not operations:
                return
            self.spool.put((now, size, operations), size)
        except Full as error:
            self.spool.clear()
            self._diverged(str(error))
        except Exception as error:
            self._diverged(explain(error))
        self._working_since = self._working_since or now
        self._work.set()

    @asynccontextmanager
    async def stopped_here(self) -> AsyncIterator[None]:
        """Do all that has been decoded so far, and nothing later until the block ends."""
        self.collect(flush=True)
        place = self.spool.put_count
        self._stops.append(place)
        try:
            while self._done < place:
                self._moved.clear()
                await self._moved.wait()
            async with self._turn:
                yield
        finally:
            self._stops.remove(place)
            self._work.set()

    def _may_take(self) -> bool:
        return self.spool.taken_count < min(self._stops, default=self.spool.put_count)

    async def run(self) -> None:
        loop, kept_up = asyncio.get_running_loop(), 0.0
        while True:
            if not self._may_take():
                self._work.clear()
                alarm = loop.call_later(UPKEEP_S, self._work.set)
                await self._work.wait()
                alarm.cancel()
            async with self._turn:
                try:
                    await self._step()
                    if (now := time.monotonic()) - kept_up >= UPKEEP_S:
                        kept_up = now
                        self.collect()
                        await self._replica.upkeep(now, not self.spool)
                except Exception as error:
                    self._diverged(explain(error))
            self._done = self.spool.taken_count
            if not self.spool:
                self._working_since = None
            self._moved.set()
            await asyncio.sleep(0)

    async def _step(self) -> None:
        batch: list[Any] = []
        total = 0
        while self._may_take() and len(batch) < BATCH and total < BATCH_BYTES:
            ready, size, operations = self.spool.take()
            if not batch:
                self._working_since = ready
            batch += operations
            total += size
        if batch:
            await self._replica.apply(batch)
