"""`heft`: heterogeneous earliest finish time (Topcuoglu, Hariri and Wu, 2002)."""

import math
from bisect import bisect_right, insort
from collections.abc import Sequence
from itertools import permutations
from statistics import fmean
from typing import NamedTuple

from brokerlab.systems.scheduling.model import Attempt, Task, Worker, Workflow
from brokerlab.systems.scheduling.scheduler import Network, Scheduler

_SAMPLED_WORKERS = 30
"""The mean cost of an edge is taken among so many."""


class Slot(NamedTuple):
    """A task's place in a plan."""

    start: float
    end: float
    worker: str


class Timetable:
    """When each core of one worker is planned to be busy."""

    def __init__(self, cores: int) -> None:
        self._cores: list[list[tuple[float, float]]] = [[] for _ in range(cores)]
        """Spans that do not overlap, in order."""

    def find(self, ready: float, length: float, count: int) -> tuple[float, list[int]]:
        """The first time from `ready` on at which so many cores have a gap, and which."""
        while True:
            gaps = []
            for core, spans in enumerate(self._cores):
                gaps.append((_first_gap(spans, ready, length), core))
                if count == 1 and gaps[-1][0] == ready:
                    return ready, [core]
            chosen = sorted(gaps)[:count]
            ready = chosen[-1][0]
            if chosen[0][0] == ready:
                return ready, [core for _, core in chosen]

    def book(self, start: float, end: float, cores: list[int]) -> None:
        for core in cores:
            spans = self._cores[core]
            if spans and spans[-1][1] == start:  # Joined spans keep the search short.
                spans[-1] = (spans[-1][0], end)
            else:
                insort(spans, (start, end))


def _first_gap(spans: list[tuple[float, float]], ready: float, length: float) -> float:
    for index in range(bisect_right(spans, ready, key=lambda span: span[1]), len(spans)):
        start, end = spans[index]
        if ready + length <= start:
            break
        ready = end
    return ready


def upward_ranks(
    workflow: Workflow, workers: Sequence[Worker], network: Network
) -> dict[str, float]:
    """For each task, the longest path from it to an exit, at mean costs."""
    sample = workers[:: math.ceil(len(workers) / _SAMPLED_WORKERS)]
    pairs = list(permutations((worker.name for worker in sample), 2))
    latency = fmean([network.transfer_time(0, *pair) for pair in pairs] or [0])
    per_byte = fmean([1 / network.bandwidth(*pair) for pair in pairs] or [0])
    ranks: dict[str, float] = {}
    for task in reversed(workflow.tasks.values()):
        children = workflow.children[task.id].items()
        onward = max((latency + size * per_byte + ranks[id_] for id_, size in children), default=0)
        ranks[task.id] = fmean(task.time_on(worker) for worker in workers) + onward
    return ranks


class Heft(Scheduler):
    """Plans each workflow whole, and sends an output on as soon as it exists.

    A lone task, or one whose planned worker is down, is planned when it is ready.
    """

    def start(self) -> None:
        self.plan: dict[str, Slot] = {}
        self._workflows: dict[str, Workflow] = {}
        self._timetables = {name: Timetable(each.cores) for name, each in self.workers.items()}

    def on_workflow(self, workflow: Workflow) -> None:
        self._workflows[workflow.name] = workflow
        ranks = upward_ranks(workflow, list(self.workers.values()), self.network)
        # The sort is stable, so a parent that takes no time still precedes its children.
        for task in sorted(workflow.tasks.values(), key=lambda task: -round(ranks[task.id], 9)):
            workers = self.candidates(task)
            if workers and all(parent in self.plan for parent in workflow.parents[task.id]):
                self.plan[task.id] = self._book(task, workers, workflow.parents[task.id])

    def _book(self, task: Task, workers: list[Worker], parents: dict[str, int]) -> Slot:
        """Insert a task where it ends first, given the parents that are still to run."""
        outputs = [(self.plan[parent], size) for parent, size in parents.items()]
        best, best_cores = Slot(math.inf, math.inf, ""), []
        for worker in workers:
            ready = self.now + self.fetch_time(task, worker)
            for parent, size in outputs:
                transfer = self.network.transfer_time(size, parent.worker, worker.name)
                ready = max(ready, parent.end + transfer)
            length = task.time_on(worker)
            if ready + length < best.end:
                start, cores = self._timetables[worker.name].find(ready, length, task.cores)
                if start + length < best.end:
                    best, best_cores = Slot(start, start + length, worker.name), cores
        self._timetables[best.worker].book(best.start, best.end, best_cores)
        return best

    def on_ready(self, task: Task) -> None:
        slot = self.plan.get(task.id)
        if not (slot and self.workers[slot.worker].up):
            if not (workers := self.candidates(task)):
                self.postpone(task)
                return
            slot = self._book(task, workers, {})
        self.assign(task, self.workers[slot.worker], priority=slot.start)

    def on_done(self, attempt: Attempt) -> None:
        task = attempt.task
        if not (workflow := self._workflows.get(task.workflow or "")):
            return
        for child, size in workflow.children[task.id].items():
            slot = self.plan.get(child)
            if size and slot and slot.worker != attempt.worker.name:
                output = workflow.output(task.id, child, attempt.worker.name, attempt.share)
                self.copy(output, self.workers[slot.worker])

    def on_down(self, worker: Worker) -> None:
        self._timetables[worker.name] = Timetable(worker.cores)
