"""`earliest-finish`: each task goes at once to the worker that should finish it first."""

import math
from collections import defaultdict
from collections.abc import Hashable

from brokerlab.systems.scheduling.model import Attempt, Task, Worker
from brokerlab.systems.scheduling.scheduler import Scheduler
from brokerlab.systems.scheduling.schedulers.alike import kind_of, singles_out


class EarliestFinish(Scheduler):
    """It counts the links, the inputs and each worker's queue, from the tasks' estimates."""

    def start(self) -> None:
        self._backlog = dict.fromkeys(self.workers, 0.0)
        """The core-seconds of each worker's attempts."""
        self._waits: defaultdict[Hashable, dict[str, float]] = defaultdict(dict)
        """For each kind of worker, how long until each has a core."""
        self._kinds = {name: kind_of(worker, self) for name, worker in self.workers.items()}
        for worker in self.workers.values():
            self._update(worker)

    def on_ready(self, task: Task) -> None:
        workers = [self.workers[min(each, key=each.__getitem__)] for each in self._waits.values()]
        workers += singles_out(task, self)
        if not (fitting := [each for each in workers if each.up and each.cores >= task.cores]):
            self.postpone(task)
            return
        best = min(fitting, key=lambda worker: self._finish(task, worker))
        self.assign(task, best)
        self._update(best, task.time_on(best) * task.cores)

    def _finish(self, task: Task, worker: Worker) -> float:
        """How long from now it would end there. Its inputs come while it waits."""
        queued = self._wait(worker, task.cores) + task.time_on(worker)
        return max(queued, self.response_time(task, worker))

    def _wait(self, worker: Worker, cores: int) -> float:
        return 0.0 if worker.free >= cores else self._backlog[worker.name] / worker.cores

    def _update(self, worker: Worker, added: float = 0.0) -> None:
        self._backlog[worker.name] += added
        wait = self._wait(worker, 1) if worker.up else math.inf
        self._waits[self._kinds[worker.name]][worker.name] = wait

    on_up = on_down = _update

    def _ended(self, attempt: Attempt) -> None:
        self._update(attempt.worker, -attempt.task.time_on(attempt.worker) * attempt.cores)

    on_done = on_cancelled = _ended

    def on_lost(self, attempt: Attempt) -> None:
        self._ended(attempt)
        super().on_lost(attempt)

    on_returned = on_lost
