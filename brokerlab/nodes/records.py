"""What nodes did, as either engine records it: as events, and as rows with times in seconds."""

from typing import Any, NamedTuple

from brokerlab.formats.events.log import Event


class NodeState(Event, tag="node-state"):
    """A node's state has changed."""

    node: str
    state: dict[str, Any]


class Transmitted(Event, tag="transmitted"):
    rows: list[tuple[int, str, int, int]]
    """Each is a `Sent`, with its time in nanoseconds."""


class AgentReady(Event, tag="agent-ready"):
    pass


class AgentFailed(Event, tag="agent-failed"):
    """An agent is ending, because its node's code raised."""

    text: str


class Change(NamedTuple):
    t: float
    node: str
    state: dict[str, Any]


class Sent(NamedTuple):
    """Messages that a node sent at one moment. A broadcast is one message."""

    t: float
    node: str
    messages: int
    size: int
