"""The events of what programs report through $BROKERLAB_OPS."""

from typing import Literal

from brokerlab.formats.events.log import Event

Op = Literal["send", "confirm", "refuse", "receive"]


class OpsEvent(Event):
    command: str
    """The name of the command whose file it was."""


class OpsReported(OpsEvent, tag="ops"):
    """Lines about messages, in the order of the file."""

    host: str
    ops: list[tuple[int, Op, str, str]]
    """The time, the operation, the queue and the id. The queue is empty if none was named."""


class MetricReported(OpsEvent, tag="metric"):
    name: str
    value: int | float


class OpsRejected(OpsEvent, tag="ops-rejected"):
    """Some of the file could not be used."""

    line: int | None
    cause: str
    count: int | None = 1
    """How many lines it stands for, if that is known."""
    is_cut: bool = False
    """Whether it is the start of a line, as a program leaves one when it is killed."""
    is_metric: bool = False


class StillReceiving(OpsEvent, tag="still-receiving"):
    """It was working through a backlog when the lab had to stop it."""


def log_name(command: str) -> str:
    """Of the copy of a command's file, in the run's `logs`."""
    return f"{command}.ops.jsonl"
