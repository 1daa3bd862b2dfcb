"""A run folder, read and judged."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from brokerlab.formats import files
from brokerlab.scenarios.checkers.ledger import Ledger
from brokerlab.scenarios.checkers.losses import Losses
from brokerlab.scenarios.checkers.system import SystemChecker
from brokerlab.scenarios.history import History
from brokerlab.scenarios.judge import judge
from brokerlab.scenarios.result import Result


@dataclass(frozen=True)
class Run:
    path: Path
    history: History
    ledger: Ledger
    result: Result
    unrecorded: str = ""
    """For the terminal: the error that ended it, if that quotes a program's output."""

    @classmethod
    def read(cls, path: Path, systems: Sequence[SystemChecker] = ()) -> "Run":
        history = History.read(path)
        ledger = Ledger(history)
        return cls(path, history, ledger, judge(history, ledger, systems))

    @cached_property
    def losses(self) -> Losses:
        return Losses(self.history, self.ledger)

    def save_result(self) -> None:
        """Write result.json, and lost.csv if losses were counted."""
        if self.result["losses"] is not None:
            files.write_file(self.path / "lost.csv", self.losses.csv())
        files.write_file(self.path / "result.json", json.dumps(self.result, indent=2) + "\n")
