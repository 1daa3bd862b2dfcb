"""The shape of `election` in result.json. docs/election.md defines each figure."""

from typing import TypedDict


class NodeResult(TypedDict):
    id: str
    kind: str
    x: float
    y: float
    alive: bool
    awake: bool
    leader: str | None
    """None too if the gateway that it follows is dead, asleep or out of range."""
    orphan: bool
    messages: int | None
    bytes: int | None
    energy_j: float | None
    """What its battery has left."""
    died_ms: float | None
    records: dict[str, int | float]


class HandoverResult(TypedDict):
    at_ms: float
    gateway: str
    endless: bool
    ms: float | None
    """None if it is endless, since JSON has no infinity."""
    acknowledged_ms: float | None
    handed_over: int
    stranded: int
    messages: int


class ElectionResult(TypedDict):
    settled: bool | None
    duration_ms: float | None
    phases_ms: dict[str, float] | None
    messages: int | None
    bytes: int | None
    messages_per_node: float | None
    bytes_per_node: float | None
    gateways_awake: int
    orphans: int
    unreachable: int
    unanswered: int | None
    leader_changes: int
    handover_ms: list[float | None]
    handovers: list[HandoverResult]
    batteries: int
    first_death_ms: float | None
    half_dead_ms: float | None
    spent_j: float | None
    readings_delivered: int | None
    nodes: list[NodeResult]
