"""A median over seeds, with its confidence interval."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from scipy.stats import binom

from brokerlab.reports.tables import spell

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Estimate:
    """A median, and the interval that holds the true one whatever the distribution."""

    count: int
    median: float | None = None
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(cls, values: Sequence[float]) -> "Estimate":
        if not values:
            return cls(0)
        ordered = sorted(values)
        # The interval misses if fewer than `rank` values fall on one side of the true median.
        rank = int(binom.ppf((1 - CONFIDENCE) / 2, len(values), 0.5))
        ends = (ordered[rank - 1], ordered[-rank]) if rank else (None, None)
        median = statistics.median(ordered)  # Not a number, between two opposite infinities.
        return cls(len(values), None if math.isnan(median) else median, *ends)

    def __str__(self) -> str:
        interval = "" if self.low is None else f" [{spell(self.low)}, {spell(self.high)}]"
        return spell(self.median) + interval
