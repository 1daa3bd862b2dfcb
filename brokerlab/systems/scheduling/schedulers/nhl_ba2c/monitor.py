"""Each worker's makespan and load, from the attempts that it was given (Equations 3.6 to 3.14)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from brokerlab.systems.scheduling.model import Attempt, Worker

RESOURCES = ("memory", "storage", "bandwidth")
"""The labels that count toward a load, beside the cores."""


class Monitor:
    def __init__(self, workers: Sequence[Worker]) -> None:
        self._rows = {worker: row for row, worker in enumerate(workers)}
        self._capacities = np.array(
            [[each.cores, *(each.labels.get(name, 0) for name in RESOURCES)] for each in workers],
            dtype=float,
        )
        self._background = np.clip([each.labels.get("load", 0.0) for each in workers], 0, 1)
        """The share of each worker's cores that other work takes."""
        self._used = np.zeros_like(self._capacities)
        self._backlogs = np.zeros(len(workers))
        """In core-seconds."""
        self._since = np.zeros(len(workers))
        """When each worker's oldest attempt is taken to have started."""
        self._counted: dict[int, tuple[float, list[float]]] = {}

    def add(self, attempt: Attempt, now: float) -> None:
        row, labels = self._rows[attempt.worker], attempt.task.labels or {}
        if not self._used[row, 0]:
            self._since[row] = now
        work = attempt.task.time_on(attempt.worker) * attempt.cores
        demands = [attempt.cores, *(labels.get(name, 0) for name in RESOURCES)]
        self._counted[attempt.id] = work, demands
        self._backlogs[row] += work
        self._used[row] += demands

    def remove(self, attempt: Attempt, now: float) -> None:
        if attempt.id not in self._counted:
            return
        row, (work, demands) = self._rows[attempt.worker], self._counted.pop(attempt.id)
        self._backlogs[row] -= work
        self._used[row] -= demands
        if attempt.start is not None:
            self._since[row] = now

    def points(self, now: float) -> NDArray[np.float64]:
        """A row for each worker: its makespan, and the mean use of the resources that it has."""
        cores, has = self._capacities[:, 0], self._capacities > 0
        shares = np.clip(self._used / np.where(has, self._capacities, np.inf), 0, 1)
        # A task that overruns its estimate says nothing of those behind it.
        elapsed = np.minimum(now - self._since, self._backlogs / np.maximum(self._used[:, 0], 1))
        makespans = self._backlogs / cores - shares[:, 0] * elapsed
        shares[:, 0] += self._background * (1 - shares[:, 0])
        return np.column_stack([np.maximum(makespans, 0), shares.sum(axis=1) / has.sum(axis=1)])
