"""Judging one queue's depth against a peer's, from the comparisons in a row in which they differ.

One comparison proves little, since the two counts are taken at different moments. A difference
counts once it exceeds what was in flight, and has lasted.
"""

import math
from collections import deque
from itertools import pairwise
from typing import NamedTuple

LACK_S = 1.8
SURPLUS_S = 2.8
MEND_S = 0.8
DRIFTING_S = 2.8
"""For a queue that loses or gains messages by itself, each broker at its own moment."""
SAMPLES = 4


class Sample(NamedTuple):
    time: float
    ours: int
    theirs: int
    left: int = 0
    """How many may have left the queue since the peer counted."""
    entered: int = 0
    is_bounded: bool = True
    """False if any number may have entered."""

    @property
    def lack(self) -> int:
        return self.theirs - self.ours - self.left

    @property
    def surplus(self) -> int:
        return self.ours - self.theirs - self.entered if self.is_bounded else 0


class Tolerance(NamedTuple):
    """A difference that has a harmless cause. It only ever shrinks."""

    lack: float = 0
    surplus: float = 0

    def after(self, sample: Sample) -> "Tolerance":
        difference = sample.ours - sample.theirs
        most_lack = max(0, sample.entered - difference) if sample.is_bounded else math.inf
        most_surplus = max(0, difference + sample.left)
        return Tolerance(min(self.lack, most_lack), min(self.surplus, most_surplus))


class DepthHistory:
    def __init__(self) -> None:
        self._samples: deque[Sample] = deque(maxlen=SAMPLES)
        self._since = 0.0

    def add(self, sample: Sample) -> bool:
        """Returns whether the depths differ by more than was in flight."""
        if self._samples and (sample.lack > 0) != (self._samples[-1].lack > 0):
            self._samples.clear()
        if not self._samples:
            self._since = sample.time
        self._samples.append(sample)
        return sample.lack > 0 or sample.surplus > 0

    @property
    def latest(self) -> Sample:
        return self._samples[-1]

    def _has_lasted(self, seconds: float) -> bool:
        return self._samples[-1].time - self._since >= seconds

    def _spread(self) -> int:
        theirs = [sample.theirs for sample in self._samples]
        return max(theirs) - min(theirs)

    def lack(self, *, drifts: bool) -> int:
        """How many messages the local copy is sure to lack."""
        samples = self._samples
        if not self._has_lasted(DRIFTING_S if drifts else LACK_S):
            return 0
        if not drifts:
            return max(0, min(sample.lack for sample in samples))
        ours = max(sample.ours + sample.left + sample.entered for sample in samples)
        return max(0, min(sample.theirs for sample in samples) - self._spread() - ours)

    def surplus(self, *, drifts: bool) -> int:
        """How many messages it is sure to hold too many."""
        if not self._has_lasted(SURPLUS_S):
            return 0
        return max(0, self.likely_surplus() - (2 * self._spread() if drifts else 0))

    def likely_surplus(self) -> int:
        """A surplus that is sure enough to remove messages for, if each is suspect as well."""
        if not self._has_lasted(MEND_S):
            return 0
        return max(0, min(sample.surplus for sample in self._samples))

    def is_growing(self) -> bool:
        """Whether the difference has grown at every step, as when traffic bypasses the feed."""
        return len(self._samples) > 1 and all(self._growth())

    def has_grown(self) -> bool:
        return any(self._growth())

    def _growth(self) -> list[bool]:
        sizes = [abs(sample.ours - sample.theirs) for sample in self._samples]
        return [earlier < later for earlier, later in pairwise(sizes)]
