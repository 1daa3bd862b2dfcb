"""The events that frame a run: its scenario, its phases, its faults and its samples."""

from typing import Any

from brokerlab.formats.events.log import Event


class RunStarted(Event, tag="run"):
    scenario: dict[str, Any]
    """With its defaults filled in, and without secrets."""
    command: list[str]
    nodes: dict[str, str]
    """Each node's role, by name."""
    links: list[list[str]]
    environment: dict[str, Any]


class Environment(Event, tag="environment"):
    environment: dict[str, Any]


class TimeZero(Event, tag="zero"):
    unix_ns: int | None = None


class LoadStopped(Event, tag="stop"):
    pass


class RunEnded(Event, tag="end"):
    pass


class RunAborted(Event, tag="aborted"):
    text: str
    exit_code: int


class Problem(Event, tag="problem"):
    """A reason to fail the run, found while it ran."""

    text: str


class FaultInjected(Event, tag="fault"):
    """`t` is just before the injection."""

    number: int
    do: str
    target: str
    applied: int
    """Just after the injection."""
    bandwidth: float | str | None = None
    delay: float | str | None = None
    jitter: float | str | None = None
    loss: float | str | None = None
    burst: float | None = None
    queue: str | None = None
    direction: str | None = None
    """`to` or `from` the target. A link is seen from the first node in `target`."""
    apart: str | None = None
    """The nodes that a partition cut its target from, with commas between. None for all."""
    host: str | None = None
    """Where the command runs, if it hit one."""

    @property
    def title(self) -> str:
        """Such as `kill of b1`, `blackhole to h1` or `partition of b1 from b2`."""
        apart = f" from {self.apart}" if self.apart else ""
        return f"{self.do} {self.direction or 'of'} {self.target}{apart}"


class FaultHealed(Event, tag="heal"):
    number: int


class FaultMissed(Event, tag="fault-missed"):
    """A fault was still waiting for its event when the load ended."""

    do: str
    target: str
    after: str
    at_s: float


class LinkBytes(Event, tag="link-bytes"):
    bytes: dict[str, int]
    """What each link has carried so far."""


class Usage(Event, tag="usage"):
    processes: dict[str, list[float]]
    """Each program's CPU seconds so far, and its memory in bytes."""


class BrokerCount(Event, tag="broker-count"):
    broker: str
    published: int | None


class WorkloadReady(Event, tag="workload-ready"):
    name: str


class CommandStarted(Event, tag="command-started"):
    name: str
    host: str


class CommandEnded(Event, tag="command-ended"):
    name: str
    host: str
    background: bool
    code: int | None
    tail: str = ""
    """The end of its log, if it ended badly."""
    target: str | None = None
    """`command:NAME`, if it has a name."""
    by_fault: bool = False
    """Whether a fault had it stopped when the run ended."""

    @property
    def is_as_expected(self) -> bool:
        """Whether it exited with 0 or, in the background, stayed up. Or else a fault ended it."""
        return self.by_fault or self.code == (None if self.background else 0)
