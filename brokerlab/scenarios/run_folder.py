"""A run folder, read and judged."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from brokerlab.formats import files
from brokerlab.scenarios.checkers.ledger import Ledger
from brokerlab.scenarios.checkers.losses import Losses
from brokerlab.scenarios.checkers.system import SystemChecker
from brokerlab.scenarios.history import History
from brokerlab.scenarios.judge import conclude
from brokerlab.scenarios.result import Result


@dataclass(frozen=True)
class Run:
    path: Path
    history: History
    ledger: Ledger
    result: Result
    unrecorded: str = ""
    """For the terminal: the error that ended it, if that quotes a program's output."""
    system_files: Mapping[str, Callable[[], str]] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path, systems: Sequence[SystemChecker] = ()) -> "Run":
        history = History.read(path)
        ledger = Ledger(history)
        outcomes = {system.key: system.check(history, ledger) for system in systems}
        makers = {name: make for each in outcomes.values() for name, make in each.files.items()}
        return cls(path, history, ledger, conclude(history, ledger, outcomes), system_files=makers)

    @cached_property
    def losses(self) -> Losses:
        return Losses(self.history, self.ledger)

    def save_result(self) -> None:
        """Write result.json, the systems' files, and lost.csv if losses were counted."""
        for name, make in self.system_files.items():
            files.write_file(self.path / name, make())
        if self.result["losses"] is not None:
            files.write_file(self.path / "lost.csv", self.losses.csv())
        files.write_file(self.path / "result.json", json.dumps(self.result, indent=2) + "\n")
