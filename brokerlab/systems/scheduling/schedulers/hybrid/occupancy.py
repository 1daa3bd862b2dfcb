"""How many of a worker's cores are planned to be busy, as steps in time."""

import math
from bisect import bisect_right
from dataclasses import dataclass


@dataclass(frozen=True)
class Occupancy:
    """It never changes, so a plan that is only being tried can share it."""

    times: tuple[float, ...] = (-math.inf,)
    busy: tuple[int, ...] = (0,)
    """From each of `times` on. The last is zero."""

    def first_start(self, ready: float, length: float, most_busy: int) -> float:
        """The first time from `ready` on when at most so many cores are busy for so long."""
        start = ready
        for step in range(bisect_right(self.times, ready) - 1, len(self.times) - 1):
            if self.busy[step] > most_busy:
                start = self.times[step + 1]
            elif self.times[step + 1] >= start + length:
                break
        return start

    def plus(self, start: float, end: float, cores: int, now: float) -> "Occupancy":
        """With one more task, and without what is past."""
        if end <= start:
            return self
        first, last = bisect_right(self.times, start) - 1, bisect_right(self.times, end) - 1
        kept = min(bisect_right(self.times, now) - 1, first)
        steps = {self.times[first]: self.busy[first], start: self.busy[first] + cores}
        steps |= {self.times[at]: self.busy[at] + cores for at in range(first + 1, last + 1)}
        steps[end] = self.busy[last]
        times, busy = list(self.times[kept:first]), list(self.busy[kept:first])
        for time, count in steps.items():
            if not busy or busy[-1] != count:  # Joined steps keep the search short.
                times.append(time)
                busy.append(count)
        times[0] = -math.inf
        return Occupancy((*times, *self.times[last + 1 :]), (*busy, *self.busy[last + 1 :]))
