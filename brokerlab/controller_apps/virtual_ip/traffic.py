"""Each broker's client traffic, from the counters of its two rewriting rules."""

from collections import deque

POLL_S = 0.25
WINDOW_S = 1.0
"""The switch folds its cache's counters into the rules' twice a second; less would be noise."""


class Traffic:
    def __init__(self) -> None:
        self._samples: deque[tuple[float, int]] = deque()
        self._placed: deque[float] = deque()
        self.total_bytes = 0
        self._counter: int | None = None

    def counted(self, counter: int, now: float) -> None:
        if self._counter is not None:
            # A counter that went back belongs to a rule that was added anew.
            self.total_bytes += counter - self._counter if counter >= self._counter else counter
        self._counter = counter
        self._samples.append((now, self.total_bytes))
        while len(self._samples) > 2 and now - self._samples[1][0] >= WINDOW_S:
            self._samples.popleft()

    @property
    def bits_per_s(self) -> float:
        if len(self._samples) < 2:
            return 0.0
        (then, before), (now, after) = self._samples[0], self._samples[-1]
        return 8 * (after - before) / max(now - then, POLL_S)

    def placed(self, now: float) -> None:
        self.unmeasured(now)
        self._placed.append(now)

    def unmeasured(self, now: float) -> int:
        while self._placed and now - self._placed[0] > WINDOW_S:
            self._placed.popleft()
        return len(self._placed)
