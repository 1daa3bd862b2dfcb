"""The workloads `tasks`, `stream` and `blocks`: tasks that do not depend on each other."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from brokerlab.formats.documents import Misplaced, Model, blaming, suggestion
from brokerlab.formats.units import Share
from brokerlab.systems.scheduling.inputs import trace
from brokerlab.systems.scheduling.inputs.base import (
    Cores,
    Count,
    Drawing,
    File,
    Size,
    TaskWorkload,
    check_cores,
    misfit,
    workers_at,
)
from brokerlab.systems.scheduling.inputs.distribution import MAX_TIME_S, Time, Work
from brokerlab.systems.scheduling.inputs.graph import MAX_BYTES
from brokerlab.systems.scheduling.logic.source import Bundle, Release
from brokerlab.systems.scheduling.model import Stream, Worker, Workflow


class Tasks(TaskWorkload):
    kind: Literal["tasks"]
    count: Count | None = None
    rate: float | None = Field(default=None, ge=1e-6, le=1e9)
    """Arrivals a second, as a Poisson process. Without it, all arrive at `start`."""
    work: Work | None = None
    cores: Cores = 1
    input: Size = 0
    path: File | None = None
    """A CSV trace, whose columns override the keys above."""
    columns: dict[str, str] = Field(default_factory=dict)
    """The trace's own headings, where they are others."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.path:
            self._check_trace()
        elif self.columns:
            raise Misplaced(("columns",), "these are a trace's; give its `path`")
        elif not self.work:
            raise ValueError("`work` is required, like `work: {exponential: 100ms}`")
        elif not (self.count or self.rate):
            raise ValueError("give a `count`, a `rate` or both, or the `path` of a trace")
        elif self.count and self.rate and self.count / self.rate > MAX_TIME_S:
            raise Misplaced(("rate",), f"the arrivals would take more than {MAX_TIME_S:g} s")
        return self

    def _check_trace(self) -> None:
        if self.rate:
            raise Misplaced(("rate",), "a trace has its own arrivals")
        for column in self.columns.keys() - trace.COLUMNS.keys():
            hint = suggestion(column, trace.COLUMNS)
            raise Misplaced(("columns", column), f"unknown column; {hint}")
        with blaming("path"):
            for row in self._trace.rows:
                if row.work is None and not self.work:
                    cause = "this task has no `work`, and neither has the workload"
                    raise ValueError(f"{row.place}: {cause}")

    @cached_property
    def _trace(self) -> trace.Trace:
        if not self.path:
            return trace.Trace([], [])
        rows, unread = trace.read_trace(self.path, self.columns)
        return trace.Trace(rows[: self.count], unread)

    @property
    def ends_by_itself(self) -> bool:
        return bool(self.count or self.path)

    @property
    def own_ids(self) -> Collection[str]:
        return [row.id for row in self._trace.rows if row.id]

    @property
    def warnings(self) -> list[str]:
        if not (self.path and self._trace.unread):
            return []
        return [f"{self.path.name}: these columns are not read: {', '.join(self._trace.unread)}"]

    def check_workers(self, workers: Sequence[Worker]) -> None:
        super().check_workers(workers)
        check_cores(self.cores, workers)
        most, seen = max(worker.cores for worker in workers), set()
        for row in self._trace.rows:
            try:
                if row.cores and row.cores > most:
                    raise ValueError(f"this task {misfit(row.cores, most)}")
                if row.origin and row.origin not in seen:
                    seen.add(row.origin)
                    workers_at([row.origin], workers)
            except ValueError as error:
                raise Misplaced(("path",), f"{row.place}: {error}") from None

    def task_count(self, duration_s: float | None) -> float:
        return len(self._trace.rows) or self.count or (self.rate or 0) * (duration_s or 0)

    def releases(self, drawing: Drawing) -> Iterator[Release]:
        return self._traced(drawing) if self.path else self._drawn(drawing)

    def _drawn(self, drawing: Drawing) -> Iterator[Release]:
        assert self.work
        make, gap = self.job_maker(drawing), drawing.random("arrivals").expovariate
        draw, mean = self.work.sampler(drawing.random("work")), self.work.mean
        at, rate, name, size, cores = self.start, self.rate, drawing.name, self.input, self.cores
        for number in itertools.islice(itertools.count(1), self.count):
            if rate:
                at += gap(rate)
            yield at, make(f"{name}-{number}", at, draw(), mean, size, cores)

    def _traced(self, drawing: Drawing) -> Iterator[Release]:
        make, choose = self.job_maker(drawing), drawing.random("trace").choice
        draw = self.work.sampler(drawing.random("work")) if self.work else float
        places = {row.origin for row in self._trace.rows}
        origins = {place: workers_at([place], drawing.workers) for place in places if place}
        for number, row in enumerate(self._trace.rows, 1):
            at, own = self.start + row.at, dict[str, Any]()
            if row.deadline is not None:
                own["deadline"] = at + row.deadline
            if row.task_class:
                own["task_class"] = row.task_class
            if row.origin:
                own["origin"] = choose(origins[row.origin])
            id_ = drawing.prefix + row.id if row.id else f"{drawing.name}-{number}"
            work = draw() if row.work is None else row.work
            guess = self.work.mean if row.work is None and self.work else work
            size = self.input if row.input is None else row.input
            yield at, make(id_, at, work, guess, size, row.cores or self.cores, **own)


class StreamShape(Model):
    rate: float = Field(gt=0, le=1e9)
    """Items a second."""
    service: Time
    window: Annotated[Time, Field(gt=0)]
    min_share: Share = 1

    @model_validator(mode="after")
    def _bounded(self) -> Self:
        if self.work_s > MAX_TIME_S:
            raise ValueError(f"a window's work comes to more than {MAX_TIME_S:g} s")
        return self

    @property
    def work_s(self) -> float:
        return self.rate * self.window * self.service

    @property
    def seen(self) -> Stream:
        return Stream(self.rate, self.service, self.window, self.min_share)


class Streamed(TaskWorkload, StreamShape):
    """A task is released as its window opens, and its deadline counts from the window's end."""

    kind: Literal["stream"]
    windows: Count | None = None
    item: Size = 0
    cores: Cores = 1
    max_cores: Cores = 1

    @model_validator(mode="after")
    def _small_enough(self) -> Self:
        if self.rate * self.window * self.item > MAX_BYTES:
            raise Misplaced(("item",), f"a window comes to more than {MAX_BYTES:g} bytes")
        if (self.windows or 0) * self.window > MAX_TIME_S:
            raise Misplaced(("windows",), f"they would take more than {MAX_TIME_S:g} s")
        return self

    @property
    def ends_by_itself(self) -> bool:
        return bool(self.windows)

    def check_workers(self, workers: Sequence[Worker]) -> None:
        super().check_workers(workers)
        check_cores(self.cores, workers)

    def task_count(self, duration_s: float | None) -> float:
        return self.windows or (duration_s or 0) / self.window

    def releases(self, drawing: Drawing) -> Iterator[Release]:
        make, work = self.job_maker(drawing), self.work_s / self.cores
        size = round(self.rate * self.window * self.item)
        own = {"stream": self.seen, "max_cores": max(self.cores, self.max_cores)}
        for index in itertools.islice(itertools.count(), self.windows):
            at = self.start + index * self.window
            if self.deadline is not None:
                own["deadline"] = at + self.deadline + self.window
            yield at, make(f"{drawing.name}-{index + 1}", at, work, work, size, self.cores, **own)


class Blocks(TaskWorkload):
    """A job of one task for each block. The scheduler places the blocks when it is released."""

    kind: Literal["blocks"]
    count: Count
    size: Annotated[Size, Field(gt=0)]
    copies: int = Field(default=1, ge=1)
    work: Work

    def check_workers(self, workers: Sequence[Worker]) -> None:
        if self.origin:
            raise Misplaced(("origin",), "the scheduler places blocks, so they have no origin")
        if self.copies > len(workers):
            raise Misplaced(("copies",), f"each needs a worker, and there are {len(workers)}")

    def task_count(self, duration_s: float | None) -> float:
        return self.count

    def releases(self, drawing: Drawing) -> Iterator[Release]:
        make, draw = self.job_maker(drawing), self.work.sampler(drawing.random("work"))
        name, mean = drawing.name, self.work.mean
        jobs = [
            make(f"{name}-{number}", self.start, draw(), mean, self.size, 1, workflow=name)
            for number in range(1, self.count + 1)
        ]
        tasks = {job.task.id: job.task for job in jobs}
        workflow = Workflow(name, tasks, {id_: {} for id_ in tasks}, {id_: {} for id_ in tasks})
        yield self.start, Bundle(workflow, jobs, self.copies)
