"""RTSIF's rivals. Each keeps one queue, and gives its head to the free core that ends it first."""

import math

from brokerlab.systems.scheduling.model import Task
from brokerlab.systems.scheduling.schedulers.edf import Edf

_CLASS_CREDITS = {"hard": 4, "firm": 3, "soft": 2, "none": 1}
_LENGTH_CREDITS = 5


class MinMin(Edf):
    """`min-min`: the task that can end first."""

    def rank(self, task: Task) -> float:
        return task.estimate * task.share


class Cbs(Edf):
    """`cbs`: the most credit, which a task has for its class and for a length near the mean."""

    def start(self) -> None:
        super().start()
        self._seen, self._total = 0, 0.0

    def on_ready(self, task: Task) -> None:
        self._seen += 1
        self._total += task.estimate
        super().on_ready(task)

    def rank(self, task: Task) -> float:
        mean = self._total / self._seen
        fifths_off = int(_LENGTH_CREDITS * abs(task.estimate - mean) / mean) if mean else 0
        return -_CLASS_CREDITS[task.task_class] * max(_LENGTH_CREDITS - fifths_off, 1)


class Efdf(Edf):
    """`efdf`: the earliest deadline that can still be met. Tasks past hope go last."""

    def start(self) -> None:
        super().start()
        self._fastest = max(self.workers.values(), key=lambda worker: worker.speed)

    def rank(self, task: Task) -> float:
        is_feasible = self.now + task.time_on(self._fastest) <= task.deadline
        return task.deadline if is_feasible else math.inf
