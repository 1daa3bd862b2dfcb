"""How a system that runs on the testbed takes part in the verdict."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, Self

from brokerlab.formats.events.run import TimeZero
from brokerlab.scenarios.checkers.findings import Finding, unknown
from brokerlab.scenarios.checkers.ledger import Ledger
from brokerlab.scenarios.history import History


@dataclass(frozen=True)
class SystemOutcome:
    section: object = None
    """Its part of result.json: anything that msgspec can encode. None if it did not run."""
    findings: Sequence[Finding] = ()
    excused: Mapping[str, Sequence[tuple[int, int]]] = field(default_factory=dict)
    """For each host, the spans of time in which its clients were owed no service."""
    bounds: Sequence[str] = ()
    """The keys of `expect` that it has checked. Messages are held to them only if there are any."""
    outages_ms: Sequence[float] = ()
    """How long each fault stopped the system itself, if it measures that. Infinite if for good."""
    files: Mapping[str, Callable[[], str]] = field(default_factory=dict)
    """What makes each of its files in the run folder, by the file's name."""

    @classmethod
    def absent(cls, history: History, key: str) -> Self:
        """That of a system with no events. `key` is its section's in the scenario."""
        if key in history.scenario and history.first(TimeZero):
            return cls(findings=[unknown(f"the scenario has `{key}`, and its history shows none")])
        return cls()


class SystemChecker(Protocol):
    @property
    def key(self) -> str:
        """Where its section goes in result.json."""

    def check(self, history: History, ledger: Ledger) -> SystemOutcome: ...
