"""What the source, the dispatchers and the workers tell each other."""

from msgspec import Struct

from brokerlab.systems.scheduling.model import Data, Report, Task, Workflow


class Message(Struct, tag=True, array_like=True, gc=False):
    pass


# From the source to a dispatcher, on the same host.


class Job(Message):
    """A task that is ready, with what its scheduler must not see."""

    task: Task
    work: float
    """Its true time on its least cores, at speed 1."""
    workload: int


class Announce(Message):
    workflow: Workflow


class Place(Message):
    workflow: Workflow
    copies: int


# From a dispatcher to the source.


class Done(Message):
    task: int
    attempt: int
    worker: str
    share: float


class Witnessed(Done):
    """An attempt that a site sent elsewhere is complete. Its worker tells the centre, and that the
    source, in case the site has died.
    """


class GivenUp(Message):
    task: int
    outcome: int


class Starved(Message):
    task: int
    missing: tuple[Data, ...]


class Forwarded(Message):
    task: int
    to: str


class Claim(Message):
    task: int


class Placed(Message):
    workflow: str
    holders: dict[str, tuple[str, ...]]


# From a dispatcher to a worker or to another dispatcher, through the cluster.


class Hello(Message):
    """Begins afresh: the worker drops whatever it has of this site's."""

    site: str
    wants_starts: bool
    wants_reports: bool


class Assign(Message):
    site: str
    attempt: int
    job: Job
    cores: int
    priority: float
    share: float
    window: float
    evict_above: float | None


class Withdraw(Message):
    attempt: int
    ending: int
    """RECALLED is for an attempt that has not started, and any other for all."""


class Copy(Message):
    site: str
    data: Data


class Handover(Message):
    task: int


# From a worker to a dispatcher.


class Started(Message):
    attempt: int
    at: float


class Stayed(Message):
    """A recall came too late."""

    attempt: int


class Ended(Message):
    attempt: int
    ending: int
    start: float | None
    end: float
    missing: tuple[Data, ...] = ()


class Copied(Message):
    worker: str
    data: tuple[int, int]
    arrived: bool


class Reported(Message):
    worker: str
    report: Report


ToDispatcher = Job | Announce | Place
ToSource = Done | Witnessed | GivenUp | Starved | Forwarded | Claim | Placed
ToPeer = (
    Hello
    | Assign
    | Withdraw
    | Copy
    | Handover
    | Started
    | Stayed
    | Ended
    | Copied
    | Reported
    | Witnessed
)
