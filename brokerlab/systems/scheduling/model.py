"""What a scheduler sees: tasks, their data, workflows, workers and attempts.

Times are seconds since time zero, and sizes are bytes. A task's true running time is not here.
"""

import math
from typing import Literal

from msgspec import Struct, field

Tier = Literal["mist", "fog", "cloud"]
TaskClass = Literal["hard", "firm", "soft", "none"]

CENTRE = "scheduler"
"""The name of the central scheduler, and of its host as a holder of data."""
OWN = -1
"""In the place of a parent: the data is the task's own input, or its block."""


class Data(Struct, array_like=True, gc=False):
    """Something that a task reads: its own input, a block, or a parent's output."""

    task: int
    """The number of the task that reads it."""
    parent: int
    """The number of the task that wrote it, or OWN."""
    size: int
    holders: tuple[str, ...] = ()
    """Who has it. A worker that has not fetches it from the nearest that answers."""

    @property
    def id(self) -> tuple[int, int]:
        return self.task, self.parent


class Stream(Struct, array_like=True, frozen=True, gc=False):
    """The stream of which a task is one window."""

    rate: float
    """Items a second."""
    service: float
    """The time that an item takes on one core of speed 1."""
    window: float
    min_share: float = 1.0
    """The least share of a window's items that must be processed."""


class Task(Struct, array_like=True, frozen=True, gc=False):
    """Frozen, since its worker goes by the same fields."""

    id: str
    """No other task of the run has it."""
    estimate: float
    """Of its time on its `cores`, at speed 1."""
    released: float = 0.0
    deadline: float = math.inf
    task_class: TaskClass = "none"
    origin: str | None = None
    """The worker at which it arrived."""
    inputs: tuple[Data, ...] = ()
    cores: int = 1
    max_cores: int = 1
    """If this is more than `cores`, the task runs faster in proportion on up to so many."""
    persistent: bool = False
    """Whether it asks for a live replica."""
    workflow: str | None = None
    share: float = 1.0
    """How much of their data its parents kept. Its time and its output shrink with that."""
    stream: Stream | None = None
    times: dict[str, float] | None = None
    """Its time on each worker, where that does not follow from the worker's speed."""
    labels: dict[str, float] | None = None
    """Numbers from the workload, which only schedulers read."""
    number: int = 0
    """Its place in the order of release."""

    def time_on(self, worker: "Worker", cores: int | None = None) -> float:
        """An estimate of how long it runs there, with all of its data processed."""
        alone = self.estimate / worker.speed
        if self.times:
            alone = self.times.get(worker.name, alone)
        time = alone * self.share * (self.cores / cores if cores else 1)
        return max(time, self.stream.window) if self.stream else time


class Workflow(Struct, array_like=True):
    """Tasks that are released together: a DAG, or a job of blocks."""

    name: str
    tasks: dict[str, Task]
    """By id, parents first. `inputs` lacks parents' outputs until `on_ready` has the task."""
    parents: dict[str, dict[str, int]]
    """For each task, its parents and the size of what each gives it."""
    children: dict[str, dict[str, int]]

    def output(self, parent: str, child: str, holder: str, share: float = 1.0) -> Data:
        """The data on one edge, once the parent has run on `holder`."""
        size = round(self.parents[child][parent] * share)
        return Data(self.tasks[child].number, self.tasks[parent].number, size, (holder,))


class Worker(Struct, eq=False):
    """A worker, as one scheduler knows it."""

    name: str
    tier: Tier
    cores: int
    speed: float
    price: float
    """Of a core-hour."""
    rack: str
    """The switch that it is on, unless the scenario says otherwise."""
    transfer_price: float = 0.0
    """Of a gigabyte that is fetched from it, or by it."""
    labels: dict[str, float] = field(default_factory=dict)
    """Numbers from the scenario, which only schedulers read."""
    up: bool = True
    free: int = 0
    """Its cores, less those of `attempts`. Below zero, some of them are waiting."""
    attempts: "dict[int, Attempt]" = field(default_factory=dict)
    """What this scheduler has assigned to it and not heard the end of, oldest first."""


class Attempt(Struct, eq=False, gc=False):
    """One assignment of a task to a worker."""

    id: int
    task: Task
    worker: Worker
    cores: int
    assigned: float
    start: float | None = None
    """Known from `on_start` or `on_report`, and at its end."""
    end: float | None = None
    share: float = 1.0
    """How much of the data it keeps, its parents' choices included."""
    leaving: bool = False
    """Whether `recall` or `preempt` has been called, and not yet answered."""


class Report(Struct, array_like=True, frozen=True):
    """What a worker says of itself. It counts the attempts of every scheduler."""

    at: float
    busy_cores: int
    waiting: int
    backlog: float
    """The estimated core-seconds that it has left, running and waiting."""
    transfers: int
    """How many inputs it is fetching."""
    running: dict[int, float]
    """When each running attempt started, by its id."""
