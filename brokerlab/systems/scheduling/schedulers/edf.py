"""`edf`: one queue in order of deadline, and the fastest free core."""

import heapq
from collections import defaultdict
from collections.abc import Hashable
from itertools import count

from brokerlab.systems.scheduling.model import Task, Worker
from brokerlab.systems.scheduling.scheduler import Scheduler
from brokerlab.systems.scheduling.schedulers.alike import kind_of, singles_out


class Edf(Scheduler):
    """Earliest deadline first, without preemption. Tasks with no deadline come last, in order."""

    def start(self) -> None:
        self._queue: list[tuple[float, float, int, Task]] = []
        self._arrivals = count()
        self._kinds = {name: kind_of(worker, self) for name, worker in self.workers.items()}
        self._idle: defaultdict[Hashable, dict[str, Worker]] = defaultdict(dict)
        """For each kind of worker, those that have a free core."""
        self._is_due = False
        for worker in self.workers.values():
            self._update(worker)

    def rank(self, task: Task) -> float:
        """The least goes first. In a subclass, a task's rank may grow while it waits."""
        return task.deadline

    def on_ready(self, task: Task) -> None:
        heapq.heappush(self._queue, (self.rank(task), task.released, next(self._arrivals), task))
        self._serve_soon()

    def on_free(self, worker: Worker) -> None:
        self._update(worker)
        self._serve_soon()

    def on_down(self, worker: Worker) -> None:
        self._update(worker)

    def _update(self, worker: Worker) -> None:
        idle = self._idle[self._kinds[worker.name]]
        if worker.up and worker.free > 0:
            idle[worker.name] = worker
        else:
            idle.pop(worker.name, None)

    def _serve_soon(self) -> None:
        """Tasks that are ready together must all be in the queue before one leaves it."""
        if self._queue and not self._is_due and any(self._idle.values()):
            self._is_due = True
            self.after(0, self._serve)

    def _serve(self) -> None:
        self._is_due = False
        while self._queue:
            earlier, released, arrival, task = self._queue[0]
            if (rank := self.rank(task)) > earlier:
                heapq.heapreplace(self._queue, (rank, released, arrival, task))
                continue
            workers = [next(iter(idle.values())) for idle in self._idle.values() if idle]
            workers += singles_out(task, self)
            if not (fitting := [each for each in workers if each.up and each.free >= task.cores]):
                return
            worker = min(fitting, key=lambda each: self.response_time(task, each))
            heapq.heappop(self._queue)
            self.assign(task, worker)
            self._update(worker)
