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


class FaultHealed(Event, tag="heal"):
    number: int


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

    @property
    def is_as_expected(self) -> bool:
        """Whether it exited with 0 or, in the background, stayed up."""
        return self.code == (None if self.background else 0)
