"""`edf`: one queue in order of deadline, and the fastest free core."""

import heapq
from itertools import count

from brokerlab.systems.scheduling.model import Task, Worker
from brokerlab.systems.scheduling.scheduler import Scheduler


class Edf(Scheduler):
    """Earliest deadline first, without preemption. Tasks with no deadline come last, in order."""

    def start(self) -> None:
        self._queue: list[tuple[float, float, int, Task]] = []
        self._arrivals = count()
        self._idle = dict(self.workers)
        self._is_due = False

    def rank(self, task: Task) -> float:
        """The least goes first. In a subclass, a task's rank may grow while it waits."""
        return task.deadline

    def on_ready(self, task: Task) -> None:
        heapq.heappush(self._queue, (self.rank(task), task.released, next(self._arrivals), task))
        self._serve_soon()

    def on_free(self, worker: Worker) -> None:
        self._idle[worker.name] = worker
        self._serve_soon()

    def on_down(self, worker: Worker) -> None:
        self._idle.pop(worker.name, None)

    def _serve_soon(self) -> None:
        """Tasks that are ready together must all be in the queue before one leaves it."""
        if self._queue and self._idle and not self._is_due:
            self._is_due = True
            self.after(0, self._serve)

    def _serve(self) -> None:
        self._is_due = False
        while self._queue:
            earlier, released, arrival, task = self._queue[0]
            if (rank := self.rank(task)) > earlier:
                heapq.heapreplace(self._queue, (rank, released, arrival, task))
                continue
            fitting = [each for each in self._idle.values() if each.free >= task.cores]
            if not fitting:
                return
            worker = min(fitting, key=lambda each: self.response_time(task, each))
            heapq.heappop(self._queue)
            self.assign(task, worker)
            if worker.free <= 0:
                del self._idle[worker.name]
