"""`earliest-finish`: each task goes at once to the worker that should finish it first."""

import math

from brokerlab.systems.scheduling.model import Attempt, Task, Worker
from brokerlab.systems.scheduling.scheduler import Scheduler


class EarliestFinish(Scheduler):
    """It counts the links, the inputs and each worker's queue, from the tasks' estimates."""

    def start(self) -> None:
        self._backlog = dict.fromkeys(self.workers, 0.0)
        """The core-seconds of each worker's attempts."""

    def on_ready(self, task: Task) -> None:
        best, soonest = None, math.inf
        for worker in self.workers.values():
            if worker.up and worker.cores >= task.cores:
                finish = self._finish(task, worker, soonest)
                if finish < soonest:
                    best, soonest = worker, finish
        if best is None:
            self.postpone(task)
        else:
            self._backlog[best.name] += task.time_on(best) * task.cores
            self.assign(task, best)

    def _finish(self, task: Task, worker: Worker, to_beat: float) -> float:
        """How long from now the task would end there. Past `to_beat`, a lower bound of that."""
        run, wait = task.time_on(worker), 0.0
        if worker.free < task.cores:
            wait = self._backlog[worker.name] / worker.cores
        if wait + run >= to_beat:
            return wait + run
        return max(wait + run, self.response_time(task, worker))

    def _ended(self, attempt: Attempt) -> None:
        task, worker = attempt.task, attempt.worker
        self._backlog[worker.name] -= task.time_on(worker) * task.cores

    on_done = on_cancelled = _ended

    def on_lost(self, attempt: Attempt) -> None:
        self._ended(attempt)
        super().on_lost(attempt)
