"""The shape of `footprint` in result.json. docs/footprint.md defines each figure."""

from typing import TypedDict

from brokerlab.scenarios.result import Percentiles


class DelegateResult(TypedDict):
    id: str
    host: str
    behaviour: str
    height: int | None


class FootprintResult(TypedDict):
    reported: int
    acknowledged: int
    refused: int
    unanswered: int
    recorded: int | None
    """None, like the next four, if the run ended before it saved the chains."""
    lost: int | None
    repeated: int | None
    forks: int | None
    blocks: int | None
    view_changes: int
    acknowledged_per_s: float | None
    latency_ms: Percentiles
    delegates: list[DelegateResult]
    scores_kg: dict[str, float]
