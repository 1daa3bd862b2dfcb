"""How far one workflow has come: which tasks wait for which, and where the outputs are."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean

from msgspec.structs import replace

from brokerlab.systems.scheduling.logic.messages import Job
from brokerlab.systems.scheduling.model import OWN, Data, Workflow

MAX_REDOS = 10
"""So often may one task have its parents run again."""


class Progress:
    """Tasks are given by their numbers."""

    def __init__(self, workflow: Workflow, jobs: Sequence[Job]) -> None:
        self.workflow = workflow
        self.jobs = {job.task.number: job for job in jobs}
        self._parents = {
            task.number: {workflow.tasks[id_].number: n for id_, n in workflow.parents[key].items()}
            for key, task in workflow.tasks.items()
        }
        self._children = {
            task.number: [workflow.tasks[id_].number for id_ in workflow.children[key]]
            for key, task in workflow.tasks.items()
        }
        self._blocked = {task: set(parents) for task, parents in self._parents.items() if parents}
        self._holders: dict[int, tuple[str, ...]] = {}
        self._shares: dict[int, float] = {}
        self._redos: Counter[int] = Counter()
        self.pending = set(self.jobs)
        """Those that are still to run, for the first time or again."""

    def roots(self) -> list[Job]:
        return [self.job(task) for task, parents in self._parents.items() if not parents]

    def job(self, task: int) -> Job:
        """A task whose parents have run, with their outputs among its inputs."""
        job, parents = self.jobs[task], self._parents[task]
        outputs = [
            Data(task, parent, round(size * self._shares[parent]), self._holders[parent])
            for parent, size in parents.items()
        ]
        share = 1.0
        if parents and not job.task.stream:
            share = fmean(self._shares[parent] for parent in parents)
        inputs = (*job.task.inputs, *outputs)
        return replace(job, task=replace(job.task, inputs=inputs, share=share))

    def done(self, task: int, worker: str, share: float) -> list[Job]:
        """Returns the tasks that are ready now."""
        self.pending.discard(task)
        others = [holder for holder in self._holders.get(task, ()) if holder != worker]
        self._holders[task], self._shares[task] = (worker, *others), share
        ready = []
        for child in self._waiting_for(task):
            self._blocked[child].remove(task)
            if not self._blocked[child]:
                del self._blocked[child]
                ready.append(self.job(child))
        return ready

    def give_up(self, task: int) -> list[int]:
        """Returns the task, and all that wait for it, however indirectly."""
        gone = [task]
        for parent in gone:
            for child in self._waiting_for(parent):
                del self._blocked[child]
                gone.append(child)
        self.pending.difference_update(gone)
        return gone

    def starved(self, task: int, missing: Sequence[Data]) -> list[Job] | None:
        """Have a task wait for the parents whose outputs are gone, and return those to run again.

        None if that is no remedy, and the task can only try again.
        """
        gone = [
            data.parent
            for data in missing
            if data.parent != OWN and set(data.holders) >= set(self._holders[data.parent])
        ]
        if not gone or self._redos[task] >= MAX_REDOS:
            return None
        self._redos[task] += 1
        self._blocked[task] = set(gone)
        again = [parent for parent in gone if parent not in self.pending]
        self.pending.update(again)
        return [self.job(parent) for parent in again]

    def _waiting_for(self, task: int) -> Iterator[int]:
        return (child for child in self._children[task] if task in self._blocked.get(child, ()))
