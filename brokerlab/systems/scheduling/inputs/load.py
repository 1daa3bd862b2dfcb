"""All the workloads of a scenario, as one sequence of releases."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter

from brokerlab.formats.documents import Misplaced, blaming
from brokerlab.scenarios.workloads.base import Workload
from brokerlab.systems.scheduling.inputs.base import MAX_TASKS, Drawing, TaskWorkload
from brokerlab.systems.scheduling.inputs.tasks import Blocks, Streamed, Tasks
from brokerlab.systems.scheduling.inputs.workflow import WorkflowWorkload
from brokerlab.systems.scheduling.logic.source import Release
from brokerlab.systems.scheduling.model import Worker

KINDS: Mapping[str, type[Workload]] = {
    "tasks": Tasks,
    "workflow": WorkflowWorkload,
    "stream": Streamed,
    "blocks": Blocks,
}


class Load:
    def __init__(self, workloads: Sequence[Workload], workers: Sequence[Worker]) -> None:
        self.workloads = {n: w for n, w in enumerate(workloads) if isinstance(w, TaskWorkload)}
        """By their place in the file."""
        self._workers = workers

    def check(self, duration_s: float | None) -> None:
        """Raise Misplaced, with a place from the top of the file."""
        if not self.workloads:
            raise Misplaced(("workloads",), f"the workers need one of: {', '.join(KINDS)}")
        names = list(self._names().values())
        for index, workload in self.workloads.items():
            with blaming("workloads", index):
                workload.check_workers(self._workers)
                if names.count(workload.name or "") > 1:
                    raise Misplaced(("name",), f"two workloads are named {workload.name}")
                if duration_s is None and not workload.ends_by_itself:
                    raise ValueError("this has no end; give it one, or give the run a `duration`")
        total = sum(workload.task_count(duration_s) for workload in self.workloads.values())
        if total > MAX_TASKS:
            cause = f"comes to {total:,.0f} tasks; the limit is {MAX_TASKS:,}"
            raise Misplaced(("workloads",), cause)

    def _names(self) -> dict[int, str]:
        """A workload with no name is called by its kind, and by its place if that is not enough."""
        kinds = [workload.kind for workload in self.workloads.values()]
        return {
            index: each.name or (each.kind + (str(index) if kinds.count(each.kind) > 1 else ""))
            for index, each in self.workloads.items()
        }

    def releases(self, seed: int) -> Iterator[Release]:
        names, taken, sequences = self._names(), set[str](), []
        stems = set(names.values())
        for index, workload in self.workloads.items():
            ids = workload.own_ids
            clash = any(id_ in taken or id_.rpartition("-")[0] in stems for id_ in ids)
            taken.update(ids)
            prefix = f"{names[index]}/" if clash else ""
            drawing = Drawing(index, names[index], prefix, seed, self._workers)
            sequences.append(workload.releases(drawing))
        return heapq.merge(*sequences, key=itemgetter(0))
