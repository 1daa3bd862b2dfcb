"""The checkers that every run is put to, in the order of their reasons.

A checker is a pure function of the evidence. One that is in force and finds nothing has passed.
A system adds its own through `system.SystemChecker`.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from brokerlab.scenarios.checkers import bounds, execution, ops, recovery, returns
from brokerlab.scenarios.checkers.evidence import Evidence
from brokerlab.scenarios.checkers.findings import Finding


class Checker(NamedTuple):
    name: str
    in_force: Callable[[Evidence], bool]
    check: Callable[[Evidence], Iterable[Finding]]


def _count(name: str) -> Checker:
    return Checker(name, partial(bounds.in_force, name), partial(bounds.check, name))


CHECKERS = (
    Checker("run", lambda evidence: True, execution.check_run),
    Checker("commands", execution.has_commands, execution.check_commands),
    Checker("ops", ops.has_lines, ops.check_lines),
    Checker("clients", execution.has_built_in_clients, execution.check_built_in_clients),
    Checker("never_recovered", recovery.is_required, recovery.check_recovered),
    Checker("came_back", returns.is_required, returns.check_returns),
    *map(_count, bounds.MEANINGS),
    Checker("outage", recovery.is_bounded, recovery.check_outage),
    Checker("observed", bounds.needs_observation, bounds.check_observed),
)
