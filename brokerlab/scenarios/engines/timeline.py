"""What is due when in a run, on a clock that stands still while a fault waits for the cluster."""

import heapq
import math
from collections.abc import Callable
from itertools import count

Action = Callable[[], None]
Condition = Callable[[float], bool]
"""Given the seconds that it has been waited for."""


class Agenda:
    """Its times are the scenario's: seconds from time zero, less those spent waiting."""

    def __init__(self) -> None:
        self.now_s = 0.0
        self._waited_s = 0.0
        self._actions: list[tuple[float, int, Action]] = []
        self._conditions: list[tuple[float, int, Condition]] = []
        self._order = count()
        self._waiting_since_s: float | None = None

    def __bool__(self) -> bool:
        return bool(self._actions)

    def plan(self, at_s: float, action: Action) -> None:
        heapq.heappush(self._actions, (at_s, next(self._order), action))

    def hold(self, at_s: float, condition: Condition) -> None:
        """Stop the clock at this time until the condition is true."""
        heapq.heappush(self._conditions, (at_s, next(self._order), condition))

    def advance(self, elapsed_s: float, end_s: float = math.inf) -> None:
        """Do what has fallen due."""
        hold_s = self._conditions[0][0] if self._conditions else math.inf
        self.now_s = min(elapsed_s - self._waited_s, hold_s, end_s)
        while self._actions and self._actions[0][0] <= self.now_s:
            heapq.heappop(self._actions)[2]()
        if self.now_s < hold_s:
            return
        self._waited_s = elapsed_s - hold_s
        if self._waiting_since_s is None:
            self._waiting_since_s = elapsed_s
        if self._conditions[0][2](elapsed_s - self._waiting_since_s):
            heapq.heappop(self._conditions)
            self._waiting_since_s = None

    def next_s(self, end_s: float = math.inf) -> float:
        """The elapsed time at which the next action or the end comes, unless there is a wait."""
        return min([end_s, *(at_s for at_s, _, _ in self._actions[:1])]) + self._waited_s
