"""Predicts a task's run time on a worker from earlier runs, by Gaussian-kernel regression."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MAX_CASES = 400
_WIDTHS = np.array([1.0, 1.0, 0.25])
"""Of the kernel: in the logarithm of the size, in that of the speed, and in the load."""
_OTHER_WORKER = 0.5
"""What the kernel keeps of its value between different workers, which may differ unseen."""
_RIDGE = 0.1


class Case(NamedTuple):
    """What is known of a run before it starts."""

    worker: str
    size: float
    """The task's estimate, which for a block grows with its bytes."""
    speed: float
    load: float

    @property
    def nominal(self) -> float:
        return self.size / self.speed


class Predictor:
    """Equation 3, fitted to how much longer than their nominal time the runs took."""

    def __init__(self) -> None:
        self._runs: dict[Case, tuple[int, float]] = {}
        """For each of the latest cases: how many runs, and the sum of measured over nominal."""
        self._cases: list[Case] = []
        self._weights = np.zeros(0)
        self._bias = 0.0

    def record(self, case: Case, run_time: float) -> None:
        if case.nominal <= 0 or run_time <= 0:
            return
        alike = case._replace(size=float(f"{case.size:.1e}"), load=round(case.load, 1))
        count, total = self._runs.pop(alike, (0, 0.0))
        self._runs[alike] = (count + 1, total + run_time / case.nominal)
        if len(self._runs) > MAX_CASES:
            del self._runs[next(iter(self._runs))]

    def train(self) -> None:
        """Kernel ridge regression on all that has been recorded. More runs weigh more."""
        if not self._runs:
            return
        self._cases = list(self._runs)
        counts, totals = np.array(list(self._runs.values())).T
        targets = np.log(totals / counts)
        self._bias = float(targets.mean())
        gram = _kernel(self._cases, self._cases) + np.diag(_RIDGE / counts)
        self._weights = np.linalg.solve(gram, targets - self._bias)

    def slowdowns(self, cases: list[Case]) -> list[float]:
        """For each case, its run time over its nominal time. That is 1 until it is trained."""
        if not self._cases:
            return [1.0] * len(cases)
        factors: list[float] = np.exp(
            _kernel(cases, self._cases) @ self._weights + self._bias
        ).tolist()
        return factors


def _kernel(left: list[Case], right: list[Case]) -> NDArray[np.float64]:
    apart = _features(left)[:, None] - _features(right)[None]
    same = np.equal.outer([case.worker for case in left], [case.worker for case in right])
    gaussian = np.exp(-(apart**2).sum(axis=2) / 2)
    kernel: NDArray[np.float64] = gaussian * np.where(same, 1, _OTHER_WORKER)
    return kernel


def _features(cases: list[Case]) -> NDArray[np.float64]:
    rows = [[math.log(max(c.size, 1e-9)), math.log(c.speed), c.load] for c in cases]
    features: NDArray[np.float64] = np.array(rows) / _WIDTHS
    return features
