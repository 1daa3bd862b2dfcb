"""The plainest balancers, which look at no load."""

from itertools import cycle, islice

from brokerlab.systems.scheduling.model import Task
from brokerlab.systems.scheduling.scheduler import Scheduler


class RoundRobin(Scheduler):
    """`round-robin`: each worker in turn."""

    def start(self) -> None:
        self._turns = cycle(self.workers.values())

    def on_ready(self, task: Task) -> None:
        for worker in islice(self._turns, len(self.workers)):
            if worker.up and worker.cores >= task.cores:
                self.assign(task, worker)
                return
        self.postpone(task)


class AtRandom(Scheduler):
    """`random`: any worker."""

    def on_ready(self, task: Task) -> None:
        if workers := self.candidates(task):
            self.assign(task, self.random.choice(workers))
        else:
            self.postpone(task)
