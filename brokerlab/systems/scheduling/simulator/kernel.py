"""The simulator's clock, and its queue of calls."""

from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count
from typing import Any

Call = Callable[[Any], None]


class Process:
    """What a call belongs to. A frozen one's calls wait, and a dead one's are never made."""

    def __init__(self) -> None:
        self.is_alive = self.is_awake = True
        self.deferred: list[tuple[Call, Any]] = []


class Kernel:
    def __init__(self) -> None:
        self.now = 0.0
        self.queue: list[tuple[float, int, Process, Call, Any]] = []
        self.order = count()
        """Calls of the same time are made in the order that they were planned."""
        self._always = Process()

    def at(self, time: float, call: Call, argument: Any = None) -> None:
        heappush(self.queue, (time, next(self.order), self._always, call, argument))

    def plan(self, time: float, process: Process, call: Call, argument: Any = None) -> None:
        heappush(self.queue, (time, next(self.order), process, call, argument))

    def run(self, until: float, most: int) -> bool:
        """Make up to so many calls, and return whether the clock has got there."""
        queue = self.queue
        for _ in range(most):
            if not queue or queue[0][0] > until:
                self.now = until
                return True
            self.now, _, process, call, argument = heappop(queue)
            if process.is_awake:
                call(argument)
            elif process.is_alive:
                process.deferred.append((call, argument))
        return False
