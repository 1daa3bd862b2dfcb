"""Reads a workflow in WfFormat, the JSON of WfCommons, from version 1.5 on."""

import json
import math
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


class _Workflow(Struct):
    specification: _Specification | None = None
    execution: _Execution = msgspec.field(default_factory=_Execution)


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
    if not (specification := workflow.specification):
        remedy = "migrate a file older than WfFormat 1.5 with WfCommons' own tool"
        raise ValueError(f"{path}: has no `workflow.specification`; {remedy}")
    steps = [
        Step(task.id, f"{path}: workflow.specification.tasks[{index}]", 0)
        for index, task in enumerate(specification.tasks)
    ]
    _add_edges(steps, specification.tasks)
    _add_runs(steps, workflow.execution.tasks)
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


def _add_edges(steps: list[Step], tasks: list[_Task]) -> None:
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
        if not math.isfinite(run.core_count):
            raise BadStep(step, f"asks for {run.core_count} cores")
        step.work, step.cores = run.runtime_in_seconds, math.ceil(run.core_count)
