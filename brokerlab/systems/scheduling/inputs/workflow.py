"""The `workflow` workload: a DAG from a file, or written out in the scenario."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from brokerlab.formats.documents import Misplaced, Model, Text, blaming, suggestion
from brokerlab.formats.files import read_bounded
from brokerlab.scenarios.workloads.base import NodeName
from brokerlab.systems.scheduling.inputs import dax, wfformat
from brokerlab.systems.scheduling.inputs.base import (
    Cores,
    Count,
    Drawing,
    File,
    Size,
    TaskWorkload,
    misfit,
)
from brokerlab.systems.scheduling.inputs.distribution import MAX_TIME_S, Time
from brokerlab.systems.scheduling.inputs.graph import MAX_FILE_BYTES, BadStep, Step, in_order
from brokerlab.systems.scheduling.inputs.tasks import StreamShape
from brokerlab.systems.scheduling.logic.messages import Job
from brokerlab.systems.scheduling.logic.source import Bundle, Release
from brokerlab.systems.scheduling.model import TaskClass, Worker, Workflow


class WrittenTask(Model):
    """One entry under a workflow's `tasks`."""

    id: Text = Field(min_length=1)
    work: Time | None = None
    times: dict[NodeName, Time] | None = Field(default=None, min_length=1)
    """On single workers. Any other takes `work`, or else their mean, divided by its speed."""
    stream: StreamShape | None = None
    parents: tuple[Text, ...] | dict[Text, Size] = ()
    """With the size of what each gives it, where that is not the parent's `output`."""
    input: Size = 0
    output: Size = 0
    cores: Cores = 1
    max_cores: Cores = 1
    origin: NodeName | None = None
    deadline: Time | None = None
    task_class: TaskClass | None = Field(default=None, alias="class")
    labels: dict[str, float] | None = None

    @model_validator(mode="after")
    def _one_work(self) -> Self:
        if bool(self.stream) == (self.work is not None or bool(self.times)):
            raise ValueError("give `work` or `times`, or else a `stream`")
        return self

    def step(self, outputs: dict[str, int]) -> Step:
        work = self.stream.work_s / self.cores if self.stream else self.work
        if work is None:
            work = sum((self.times or {}).values()) / len(self.times or ())
        parents = self.parents
        if not isinstance(parents, dict):
            parents = {parent: outputs.get(parent, 0) for parent in parents}
        keys = "times", "origin", "deadline", "task_class", "labels"
        extras = {key: value for key in keys if (value := getattr(self, key)) is not None}
        extras["max_cores"] = max(self.cores, self.max_cores)
        extras["stream"] = self.stream.seen if self.stream else None
        return Step(self.id, "", work, self.cores, parents, self.input, extras)


class WorkflowWorkload(TaskWorkload):
    kind: Literal["workflow"]
    path: File | None = None
    """WfFormat or Pegasus DAX."""
    tasks: tuple[WrittenTask, ...] | None = Field(default=None, min_length=1)
    count: Count = 1
    """How often it is released."""
    every: Time = 0
    scale: Annotated[float, Field(gt=0, le=1e6)] = 1
    """What a file's times and sizes are multiplied by."""

    @model_validator(mode="after")
    def _readable(self) -> Self:
        if bool(self.path) == bool(self.tasks):
            raise ValueError("give either the `path` of a file, or `tasks`")
        if self.tasks and self.scale != 1:
            raise Misplaced(("scale",), "this is for a file's workflow")
        if self.count * self.every > MAX_TIME_S:
            raise Misplaced(("every",), f"the releases would take more than {MAX_TIME_S:g} s")
        try:
            if not self._steps:
                raise ValueError(f"{self.path}: has no task")
        except ValueError as error:
            raise self._misplaced(error) from None
        return self

    @cached_property
    def _steps(self) -> list[Step]:
        if not self.path:
            outputs = {task.id: task.output for task in self.tasks or ()}
            return in_order([task.step(outputs) for task in self.tasks or ()])
        content = read_bounded(self.path, MAX_FILE_BYTES)
        is_xml = b"<" in content[:1000].partition(b"{")[0]
        steps = (dax if is_xml else wfformat).read(self.path, content)
        for step in steps:
            step.work, step.input = step.work * self.scale, round(step.input * self.scale)
            step.parents = {id_: round(size * self.scale) for id_, size in step.parents.items()}
        return in_order(steps)

    def _misplaced(self, error: ValueError) -> Misplaced:
        if self.tasks and isinstance(error, BadStep):
            index = max(n for n, task in enumerate(self.tasks) if task.id == error.step.id)
            return Misplaced(("tasks", index), str(error))
        return Misplaced(("path",), str(error))

    @property
    def own_ids(self) -> Collection[str]:
        return [step.id for step in self._steps]

    def check_workers(self, workers: Sequence[Worker]) -> None:
        super().check_workers(workers)
        most, names = max(each.cores for each in workers), {each.name for each in workers}
        for step in self._steps:
            if step.cores > most:
                raise self._misplaced(BadStep(step, misfit(step.cores, most)))
        for index, task in enumerate(self.tasks or ()):
            for key, named in (("origin", [task.origin]), ("times", task.times or ())):
                for name in set(named) - names - {None}:
                    with blaming("tasks", index, key):
                        raise ValueError(f"no worker is named {name!r}; {suggestion(name, names)}")

    def task_count(self, duration_s: float | None) -> float:
        return len(self._steps) * self.count

    def releases(self, drawing: Drawing) -> Iterator[Release]:
        make = self.job_maker(drawing)
        for turn in range(self.count):
            at, name, prefix = self.start + turn * self.every, drawing.name, drawing.prefix
            if self.count > 1:
                name = f"{name}#{turn + 1}"
                prefix = f"{name}/"
            yield at, self._bundle(make, name, prefix, at)

    def _bundle(self, make: Callable[..., Job], name: str, prefix: str, at: float) -> Bundle:
        workflow, jobs = Workflow(name, {}, {}, {}), []
        for step in self._steps:
            id_ = prefix + step.id
            own: dict[str, Any] = step.extras | {"workflow": name}
            if "deadline" in own:
                own["deadline"] += at
            jobs.append(make(id_, at, step.work, step.work, step.input, step.cores, **own))
            workflow.tasks[id_], workflow.children[id_] = jobs[-1].task, {}
            workflow.parents[id_] = {prefix + key: size for key, size in step.parents.items()}
            for parent, size in workflow.parents[id_].items():
                workflow.children[parent][id_] = size
        return Bundle(workflow, jobs)
