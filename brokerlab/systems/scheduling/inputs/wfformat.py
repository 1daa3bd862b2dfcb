"""Reads a workflow in WfFormat, the JSON of WfCommons.

From version 1.5, a task is in both `specification` and `execution`. Before that it is one entry.
"""

import json
import math
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from brokerlab.systems.scheduling.inputs.graph import BadStep, Step, size_edges


class _Task(Struct, rename="camel"):
    id: str
    parents: list[str] = msgspec.field(default_factory=list)
    children: list[str] = msgspec.field(default_factory=list)
    input_files: list[str] = msgspec.field(default_factory=list)
    output_files: list[str] = msgspec.field(default_factory=list)


class _File(Struct, rename="camel"):
    id: str
    size_in_bytes: float


class _Specification(Struct):
    tasks: list[_Task]
    files: list[_File] = msgspec.field(default_factory=list)


class _Run(Struct, rename="camel"):
    id: str
    runtime_in_seconds: float
    core_count: float = 1


class _Execution(Struct):
    tasks: list[_Run] = msgspec.field(default_factory=list)


class _OldFile(Struct, rename="camel"):
    name: str
    link: str
    path: str = ""
    size_in_bytes: float | None = None
    size: float = 0
    """Before 1.4."""


class _OldTask(Struct, rename="camel"):
    name: str
    id: str = ""
    parents: list[str] = msgspec.field(default_factory=list)
    children: list[str] = msgspec.field(default_factory=list)
    files: list[_OldFile] = msgspec.field(default_factory=list)
    cores: float = 1
    runtime_in_seconds: float | None = None
    runtime: float | None = None
    """Before 1.4."""

    def sizes(self, link: str) -> dict[str, float]:
        return {
            file.path + file.name: file.size if file.size_in_bytes is None else file.size_in_bytes
            for file in self.files
            if file.link.lower() == link
        }


class _Workflow(Struct):
    specification: _Specification | None = None
    execution: _Execution = msgspec.field(default_factory=_Execution)
    tasks: list[_OldTask] | None = None
    """In 1.3 and 1.4."""
    jobs: list[_OldTask] | None = None
    """Before 1.3."""


class _Instance(Struct):
    workflow: _Workflow


def read(path: Path, content: bytes) -> list[Step]:
    """Raises ValueError, with the file and the place."""
    try:
        workflow = msgspec.convert(json.loads(content), _Instance).workflow
    except json.JSONDecodeError as error:
        raise ValueError(f"{path}:{error.lineno}: neither DAX nor JSON: {error.msg}") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path}: not WfFormat: {error}") from None
    if workflow.specification:
        return _steps(path, workflow.specification, workflow.execution)
    for key, tasks in ("tasks", workflow.tasks), ("jobs", workflow.jobs):
        if tasks is not None:
            return _old_steps(f"{path}: workflow.{key}", tasks)
    raise ValueError(f"{path}: has neither `workflow.specification` nor `workflow.tasks`")


def _steps(path: Path, specification: _Specification, execution: _Execution) -> list[Step]:
    steps = [
        Step(task.id, f"{path}: workflow.specification.tasks[{index}]", 0)
        for index, task in enumerate(specification.tasks)
    ]
    _add_edges(steps, specification.tasks)
    _add_runs(steps, execution.tasks)
    sizes = {file.id: file.size_in_bytes for file in specification.files}
    reads, writes = {}, {}
    for step, task in zip(steps, specification.tasks, strict=True):
        for name in (*task.input_files, *task.output_files):
            if sizes and name not in sizes:
                raise BadStep(step, f"has the file {name!r}, which `files` does not list")
        reads[task.id] = {name: sizes.get(name, 0) for name in task.input_files}
        writes[task.id] = {name: sizes.get(name, 0) for name in task.output_files}
    size_edges(steps, reads, writes)
    return steps


def _old_steps(place: str, tasks: list[_OldTask]) -> list[Step]:
    """Edges give tasks' names. Where they give ids, or names repeat, the ids are taken."""
    names = {task.name for task in tasks}
    only_ids = {task.id for task in tasks} - names
    named = {other for task in tasks for other in (*task.parents, *task.children)}
    has_ids = len(names) < len(tasks) or bool(named & only_ids)
    steps, reads, writes = [], {}, {}
    for index, task in enumerate(tasks):
        step = Step(task.id if has_ids and task.id else task.name, f"{place}[{index}]", 0)
        runtime = task.runtime if task.runtime_in_seconds is None else task.runtime_in_seconds
        if runtime is None:
            raise BadStep(step, "has no `runtimeInSeconds`")
        _set_run(step, runtime, task.cores)
        for file in task.files:
            if file.link.lower() not in ("input", "output"):
                raise BadStep(step, f"has the file {file.name!r} as neither `input` nor `output`")
        reads[step.id], writes[step.id] = task.sizes("input"), task.sizes("output")
        steps.append(step)
    _add_edges(steps, tasks)
    size_edges(steps, reads, writes)
    return steps


def _add_edges(steps: list[Step], tasks: Sequence[_Task | _OldTask]) -> None:
    """An edge counts whichever of its ends lists it."""
    by_id = {step.id: step for step in steps}
    for step, task in zip(steps, tasks, strict=True):
        step.parents |= dict.fromkeys(task.parents, 0)
        for child in task.children:
            if child not in by_id:
                raise BadStep(step, f"has the unknown child {child!r}")
            by_id[child].parents[step.id] = 0


def _add_runs(steps: list[Step], runs: list[_Run]) -> None:
    by_id = {run.id: run for run in runs}
    for step in steps:
        if not (run := by_id.get(step.id)):
            raise BadStep(step, "has no `runtimeInSeconds` under `workflow.execution.tasks`")
        _set_run(step, run.runtime_in_seconds, run.core_count)


def _set_run(step: Step, runtime_s: float, cores: float) -> None:
    if not math.isfinite(cores):
        raise BadStep(step, f"asks for {cores} cores")
    step.work, step.cores = runtime_s, math.ceil(cores)
