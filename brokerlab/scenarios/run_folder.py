"""A run folder, read and judged."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from brokerlab.scenarios import folder
from brokerlab.scenarios.checkers.ledger import Ledger
from brokerlab.scenarios.checkers.system import SystemChecker
from brokerlab.scenarios.history import History
from brokerlab.scenarios.judge import SYSTEMS, judge
from brokerlab.scenarios.result import Result


@dataclass(frozen=True)
class Run:
    path: Path
    history: History
    ledger: Ledger
    result: Result

    @classmethod
    def read(cls, path: Path, systems: Sequence[SystemChecker] = SYSTEMS) -> "Run":
        history = History.read(path)
        ledger = Ledger(history)
        return cls(path, history, ledger, judge(history, ledger, systems))

    def save_result(self) -> None:
        folder.save(self.path / "result.json", json.dumps(self.result, indent=2) + "\n")
