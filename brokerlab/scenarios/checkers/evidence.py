"""What the checkers are given: a run's history, its figures, and the bounds on them."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from brokerlab.scenarios.checkers.ledger import Ledger
from brokerlab.scenarios.checkers.outage.attribution import Outage
from brokerlab.scenarios.history import History
from brokerlab.scenarios.model.expect import ANY, ZERO_BY_DEFAULT
from brokerlab.scenarios.result import Measurements, count


@dataclass(frozen=True)
class Evidence:
    history: History
    ledger: Ledger
    measured: Measurements
    outages: Sequence[Outage]
    """One for each fault."""
    checked_by_systems: Collection[str] = ()

    @property
    def expect(self) -> dict[str, Any]:
        """The bounds that the user wrote, less a system's in a run without messages."""
        written, has_messages = self.history.scenario["expect"], len(self.ledger.sent) > 0
        checked = () if has_messages else self.checked_by_systems
        return {name: bound for name, bound in written.items() if name not in checked}

    def count(self, name: str) -> int | None:
        return count(self.measured, name)

    def is_written(self, name: str) -> bool:
        return bool(self.expect.get(name, ANY) != ANY)

    def bound(self, name: str) -> float:
        """The bound in force on a count: the user's, or else the default. Infinite if none is."""
        if name in self.expect:
            return math.inf if self.expect[name] == ANY else int(self.expect[name])
        return 0 if name in ZERO_BY_DEFAULT and self.count("confirmed") else math.inf
