"""The events of a run with tasks. Both engines write the same, mostly as batches of rows.

Workers are given by their place in `WorkersNamed`, and tasks by their number.
"""

from enum import IntEnum

from brokerlab.formats.events.clients import Batch
from brokerlab.formats.events.log import Event

NONE = -1
"""In a column: no deadline, no attempt, or the centre in the place of a worker."""
WHOLE = 1_000_000
"""A share is written in millionths."""
CLASSES = ("hard", "firm", "soft", "none")


class Ending(IntEnum):
    """How an attempt ended on its worker."""

    COMPLETED = 0
    RECALLED = 1
    PREEMPTED = 2
    CANCELLED = 3
    STARVED = 4
    """No holder of one of its inputs answered."""
    FAILED = 5
    """The user's command exited with an error."""


class Outcome(IntEnum):
    DONE = 0
    DROPPED = 1
    LOST = 2


class WorkersNamed(Event, tag="workers"):
    names: list[str]
    tiers: list[str]
    cores: list[int]
    prices: list[float]
    transfer_prices: list[float]


class TasksNamed(Event, tag="task-ids"):
    """The ids of the tasks in the next `TasksReleased`."""

    ids: list[str]


class TasksReleased(Batch, tag="tasks-released"):
    """The n-th row of a history is of task number n."""

    deadline_us: list[int]
    """Since time zero."""
    task_class: list[int]
    cores: list[int]
    items: list[int]
    """How many a stream's window has. 0 for any other task."""
    min_share: list[int]


class ReleasesStopped(Event, tag="releases-stopped"):
    """`duration` is up, and the workloads had more tasks."""


class InputsNeeded(Batch, tag="task-inputs"):
    """A row for each edge of a workflow, and for each task's own input."""

    task: list[int]
    parent: list[int]
    size: list[int]


class InputsPlaced(Batch, tag="inputs-placed"):
    """A row for each worker that has a task's own input or block from the start."""

    task: list[int]
    worker: list[int]


class TasksSettled(Batch, tag="tasks-settled"):
    task: list[int]
    outcome: list[int]
    attempt: list[int]


class AttemptsAssigned(Batch, tag="attempts-assigned"):
    attempt: list[int]
    task: list[int]
    worker: list[int]
    cores: list[int]
    share: list[int]


class AttemptsStarted(Batch, tag="attempts-started"):
    attempt: list[int]


class AttemptsEnded(Batch, tag="attempts-ended"):
    attempt: list[int]
    ending: list[int]


class InputsFetched(Batch, tag="inputs-fetched"):
    task: list[int]
    parent: list[int]
    worker: list[int]
    holder: list[int]
    size: list[int]


class AboutHost(Event):
    name: str


class AgentStopped(AboutHost, tag="worker-stopped"):
    """The program of a worker or of the central scheduler has ended."""


class WorkerLost(AboutHost, tag="worker-lost"):
    """A scheduler has written a worker's attempts off."""


class WorkerRegained(AboutHost, tag="worker-regained"):
    pass


class TaskRedone(Event, tag="task-redone"):
    """A task that was done is ready again, since no holder of its output answers."""

    task: int


class Decided(Event, tag="decided"):
    """What a scheduler has spent and counted since it last said so."""

    seconds: float
    counts: dict[str, float]
