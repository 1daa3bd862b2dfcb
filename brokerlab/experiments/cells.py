"""A sweep's runs, and the little that it keeps in memory of each."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol, Self

from brokerlab.experiments.variants import Variant
from brokerlab.formats.events.source import Source
from brokerlab.reports import tables
from brokerlab.scenarios.result import Result, Verdict, read_result
from brokerlab.systems.table import REPORTS

Figures = dict[str, float | None]


@lru_cache(maxsize=4096)
def _shared(text: str) -> Any:
    """One copy of JSON data that many runs have in common."""
    return json.loads(text)


@dataclass(frozen=True, slots=True)
class Outcome:
    """What a summary needs of a result. Whole results of 100,000 runs would not fit in memory."""

    verdict: Verdict
    complete: bool
    reasons: str
    source: Source | None
    _names: list[str]
    _values: tuple[float | None, ...]

    @classmethod
    def of(cls, result: Result) -> Self:
        figures = {k: v for k, v in tables.figures(result, REPORTS).items() if v is not None}
        return cls(
            result["verdict"],
            result["complete"],
            "; ".join(result["reasons"]),
            _shared(json.dumps(result["source"])),
            _shared(json.dumps(list(figures))),
            tuple(figures.values()),
        )

    @property
    def figures(self) -> Figures:
        """Those that it measured."""
        return dict(zip(self._names, self._values, strict=True))

    @property
    def is_pooled(self) -> bool:
        """Whether its figures may enter a median: not if its counts may be short."""
        return self.complete and self.verdict != "unknown"


@dataclass(frozen=True, slots=True)
class Cell:
    variant: Variant
    seed: int
    path: Path
    outcome: Outcome | None = None
    error: str = ""
    """Why this sweep's attempt gave no result. It may quote a program, so it is not stored."""
    running: bool = False
    """Whether another process is at work in its folder."""

    @property
    def is_waiting(self) -> bool:
        return not (self.outcome or self.running)

    @property
    def figures(self) -> Figures:
        return self.outcome.figures if self.outcome else {}

    @property
    def result(self) -> Result | None:
        """Read from its folder each time."""
        return read_result(self.path / "result.json") if self.outcome else None


class SweepRuns(Protocol):
    """A sweep as far as it has come."""

    @property
    def name(self) -> str: ...
    @property
    def out(self) -> Path: ...
    @property
    def variants(self) -> Sequence[Variant]: ...
    @property
    def cells(self) -> Sequence[Cell]: ...
