"""The tasks that wait for each worker, and how long each worker has left."""

from collections import OrderedDict
from collections.abc import Iterable

from brokerlab.systems.scheduling.model import Task, Worker


class Queues:
    """A task has one owner. It is a spare of every other worker that holds all of its data."""

    def __init__(self, workers: Iterable[Worker]) -> None:
        self.own: dict[Worker, OrderedDict[str, Task]] = {each: OrderedDict() for each in workers}
        self.spares: dict[str, OrderedDict[str, Task]] = {e.name: OrderedDict() for e in self.own}
        self.owner: dict[str, Worker] = {}
        self.slowdowns = dict.fromkeys(self.own, 1.0)
        """Each worker's predicted time over its nominal time."""
        self._nominal = dict.fromkeys(self.own, 0.0)
        """The core-seconds in each queue."""
        self._spare_of: dict[str, list[str]] = {}

    def add(self, task: Task, worker: Worker) -> None:
        self.own[worker][task.id], self.owner[task.id] = task, worker
        self._nominal[worker] += task.time_on(worker) * task.cores
        self._spare_of[task.id] = [
            name
            for name in (task.inputs[0].holders if task.inputs else ())
            if name in self.spares and all(name in data.holders for data in task.inputs)
        ]
        for name in self._spare_of[task.id]:
            self.spares[name][task.id] = task

    def remove(self, task: Task) -> None:
        worker = self.owner.pop(task.id)
        del self.own[worker][task.id]
        self._nominal[worker] -= task.time_on(worker) * task.cores
        for name in self._spare_of.pop(task.id):
            self.spares[name].pop(task.id, None)

    def last(self, worker: Worker) -> Task:
        return next(reversed(self.own[worker].values()))

    def run_time(self, task: Task, worker: Worker) -> float:
        """The paper's T."""
        return task.time_on(worker) * self.slowdowns[worker]

    def remaining(self, worker: Worker, now: float) -> float:
        """Equation 13, the paper's R: what is queued and the rest of what runs, over the cores."""
        left = max(self._nominal[worker], 0) * self.slowdowns[worker]
        for attempt in worker.attempts.values():
            elapsed = 0 if attempt.start is None else now - attempt.start
            left += max(self.run_time(attempt.task, worker) - elapsed, 0) * attempt.cores
        return left / worker.cores

    def last_end(self, worker: Worker, now: float) -> float:
        """How long from now the last task of a queue should end. Cores cannot share one task."""
        task = self.last(worker)
        run = self.run_time(task, worker)
        return self.remaining(worker, now) + run * (1 - task.cores / worker.cores)
