"""A run folder, read and judged."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from brokerlab.scenarios import folder
from brokerlab.scenarios.checkers.ledger import Ledger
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

    def save_result(self) -> None:
        folder.save(self.path / "result.json", json.dumps(self.result, indent=2) + "\n")
