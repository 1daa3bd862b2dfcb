"""`delay`: delay scheduling (Zaharia et al., 2010). A task waits a little for a local core."""

from collections import OrderedDict, defaultdict
from functools import partial

from brokerlab.nodes.node import Duration
from brokerlab.systems.scheduling.model import Task, Worker
from brokerlab.systems.scheduling.scheduler import Scheduler

_Queue = OrderedDict[str, Task]
"""By id, oldest first."""


class Delay(Scheduler):
    """A free core takes the oldest task whose data it holds.

    A core that has none waits. After `wait` it takes a task whose data is in its rack, and after
    twice that, any. A task whose data is on no worker never waits.
    """

    wait: Duration = 0.5

    def start(self) -> None:
        self._all: _Queue = OrderedDict()
        self._anywhere: _Queue = OrderedDict()
        self._by_worker: defaultdict[str, _Queue] = defaultdict(OrderedDict)
        self._by_rack: defaultdict[str, _Queue] = defaultdict(OrderedDict)
        self._idle = dict(self.workers)
        self._declined_at: dict[str, float] = {}
        """When each worker began to pass tasks over. A local task ends its wait."""

    def on_ready(self, task: Task) -> None:
        for queue in self._queues_of(task):
            queue[task.id] = task
        for worker in [*self._holders(task), *self._idle.values()]:
            if task.id not in self._all:
                break
            self._serve(worker)

    def on_free(self, worker: Worker) -> None:
        self._idle[worker.name] = worker
        self._serve(worker)

    def _holders(self, task: Task) -> list[Worker]:
        """The workers that have its largest input."""
        largest = max(task.inputs, key=lambda data: data.size, default=None)
        names = largest.holders if largest and largest.size else ()
        return [self.workers[name] for name in names if name in self.workers]

    def _queues_of(self, task: Task) -> list[_Queue]:
        holders = self._holders(task)
        near = [self._by_worker[each.name] for each in holders]
        near += [self._by_rack[each.rack] for each in holders]
        return [self._all, *(near or [self._anywhere])]

    def _serve(self, worker: Worker) -> None:
        while worker.up and worker.free > 0 and (task := self._choose(worker)):
            for queue in self._queues_of(task):
                queue.pop(task.id, None)
            self.assign(task, worker)
        if not worker.up or worker.free <= 0:
            self._idle.pop(worker.name, None)

    def _choose(self, worker: Worker) -> Task | None:
        name = worker.name
        task = _first_fit(self._by_worker[name], worker) or _first_fit(self._anywhere, worker)
        if task or not self._all:
            self._declined_at.pop(name, None)
            return task
        if name not in self._declined_at:
            self._declined_at[name] = self.now
            self.after(self.wait, partial(self._serve, worker))
            self.after(2 * self.wait, partial(self._serve, worker))
        since = self._declined_at[name]
        if self.now >= since + self.wait:
            task = _first_fit(self._by_rack[worker.rack], worker)
        if self.now >= since + 2 * self.wait:
            task = task or _first_fit(self._all, worker)
        return task


def _first_fit(queue: _Queue, worker: Worker) -> Task | None:
    return next((task for task in queue.values() if task.cores <= worker.free), None)
