"""What every workload of tasks may say, and how it becomes tasks."""

import math
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Annotated, Any, ClassVar

from msgspec.structs import replace
from pydantic import AfterValidator, BeforeValidator, Field

from brokerlab.brokers.kinds import Kind
from brokerlab.formats.channel import ConfigPath
from brokerlab.formats.documents import Misplaced, blaming, suggestion
from brokerlab.formats.units import Bytes, Share
from brokerlab.scenarios.workloads.base import Activity, Stage, Word, Workload
from brokerlab.scenarios.workloads.command import check_program
from brokerlab.systems.scheduling.inputs.distribution import Time, lognormal
from brokerlab.systems.scheduling.inputs.graph import MAX_BYTES
from brokerlab.systems.scheduling.logic.messages import Job
from brokerlab.systems.scheduling.logic.source import Release
from brokerlab.systems.scheduling.model import CENTRE, OWN, Data, Task, TaskClass, Worker
from brokerlab.topologies.topology import Topology

MAX_TASKS = 5_000_000
MAX_CORES = 100_000

Cores = Annotated[int, Field(ge=1, le=MAX_CORES)]
Count = Annotated[int, Field(ge=1, le=MAX_TASKS)]
Size = Annotated[Bytes, Field(le=MAX_BYTES)]
File = Annotated[ConfigPath, AfterValidator(lambda path: path.absolute())]
Origins = Annotated[
    tuple[str, ...],
    BeforeValidator(
        lambda value: [str(v).lower() for v in (value if isinstance(value, list) else [value])],
        json_schema_input_type=str | list[str],
    ),
    Field(min_length=1),
]
"""Tiers or workers. Each task arrives at one of their workers, by the seed."""


@dataclass(frozen=True)
class Drawing:
    """What one workload of a scenario needs to make its tasks."""

    index: int
    name: str
    prefix: str
    """What goes before the ids that a file gives, to tell them from other workloads'."""
    seed: int
    workers: Sequence[Worker]

    def random(self, use: str) -> Random:
        """Each use has a stream of its own, so the variants of a sweep share the others."""
        return Random(f"{use} {self.seed} {self.index}")


class TaskWorkload(Workload):
    name: str | None = Field(default=None, pattern=r"^[\w.-]{1,60}$")
    start: Time = 0
    deadline: Time | None = None
    """Counted from each task's release."""
    task_class: TaskClass = Field(default="none", alias="class")
    persistent: bool = False
    origin: Origins | None = None
    labels: dict[str, float] | None = None
    error: Share | None = None
    """The standard deviation of estimates around the true times."""
    run: list[Word] | None = Field(default=None, min_length=1)
    """In a lab, the command that is each task's work."""

    is_simulated: ClassVar = True

    @property
    def start_s(self) -> float:
        return self.start

    @property
    def ends_by_itself(self) -> bool:
        return True

    @property
    def own_ids(self) -> Collection[str]:
        """The ids that a file gives its tasks."""
        return ()

    @property
    def warnings(self) -> list[str]:
        return []

    def check(self, topology: Topology) -> None:
        if CENTRE not in topology.graph:
            needs = "`topology: {kind: tiers}`, or `scheduling.workers`"
            raise Misplaced(("kind",), f"`{self.kind}` needs {needs}")

    def check_broker(self, kind: Kind) -> None:
        """Any broker carries tasks."""

    def check_machine(self, scenario_folder: Path) -> None:
        if self.run:
            check_program(self.run[0], scenario_folder, ("run",))

    def check_workers(self, workers: Sequence[Worker]) -> None:
        """Raise Misplaced if it names a worker that is not there, or a task fits none."""
        with blaming("origin"):
            workers_at(self.origin or (), workers)

    def prepare(self, stage: Stage) -> Activity:
        """It has no program of its own: the section's agents run its tasks."""
        return Activity()

    @abstractmethod
    def task_count(self, duration_s: float | None) -> float: ...

    @abstractmethod
    def releases(self, drawing: Drawing) -> Iterator[Release]:
        """In order of time. They depend on the seed alone."""

    def job_maker(self, drawing: Drawing) -> Callable[..., Job]:
        """A function that makes one job, with this workload's defaults."""
        origins = workers_at(self.origin or (), drawing.workers)
        choose = drawing.random("origins").choice
        noise = None if self.error is None else lognormal(drawing.random("errors"), 1, self.error)
        limit = math.inf if self.deadline is None else self.deadline
        task_class, persistent, labels = self.task_class, self.persistent, self.labels

        def make(
            id_: str, at: float, work: float, guess: float, size: int, cores: int, **own: Any
        ) -> Job:
            """`guess` is the estimate where no `error` is given, and `own` overrides fields."""
            estimate = work * noise() if noise else guess
            origin = choose(origins) if origins else None
            task = Task(id_, estimate, at, at + limit, task_class, origin, (), cores, cores)
            if own or persistent or labels:
                task = replace(task, **{"persistent": persistent, "labels": labels, **own})
            if size:  # The source keeps a copy, for when the origin is down.
                holders = (task.origin, CENTRE) if task.origin else (CENTRE,)
                task = replace(task, inputs=(Data(0, OWN, size, holders),))
            return Job(task, work, drawing.index)

        return make


def workers_at(places: Sequence[str], workers: Sequence[Worker]) -> list[str]:
    """The names of the workers in these tiers, and of these workers. Raises ValueError."""
    found = []
    for place in places:
        if not (named := [each.name for each in workers if place in (each.name, each.tier)]):
            known = dict.fromkeys(word for each in workers for word in (each.tier, each.name))
            raise ValueError(f"no worker or tier is named {place!r}; {suggestion(place, known)}")
        found += named
    return found


def misfit(cores: int, most: int) -> str:
    return f"needs {cores:,} cores, and fits no worker: the largest has {most:,}"


def check_cores(cores: int, workers: Sequence[Worker]) -> None:
    if cores > (most := max(worker.cores for worker in workers)):
        raise Misplaced(("cores",), f"a task {misfit(cores, most)}")
