"""`fifo`: one queue, and the first free core."""

import heapq
from itertools import count

from brokerlab.systems.scheduling.model import Task, Worker
from brokerlab.systems.scheduling.scheduler import Scheduler


class Fifo(Scheduler):
    """No task passes the head of the queue. One that must run again keeps its place."""

    def start(self) -> None:
        self._queue: list[tuple[float, int, Task]] = []
        self._arrivals = count()
        self._idle = dict(self.workers)
        """Those that may have a free core, longest idle first."""

    def on_ready(self, task: Task) -> None:
        heapq.heappush(self._queue, (task.released, next(self._arrivals), task))
        self._serve()

    def on_free(self, worker: Worker) -> None:
        self._idle[worker.name] = worker
        self._serve()

    def on_down(self, worker: Worker) -> None:
        self._idle.pop(worker.name, None)

    def _serve(self) -> None:
        queue, idle = self._queue, self._idle
        while queue and idle:
            task = queue[0][2]
            for worker in idle.values():
                if worker.free >= task.cores:
                    break
            else:
                return
            heapq.heappop(queue)
            self.assign(task, worker)
            if worker.free <= 0:
                del idle[worker.name]
