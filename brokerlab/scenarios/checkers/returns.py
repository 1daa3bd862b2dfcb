"""The checker of whether programs took up their work again after a fault had ended them.

On the wire, a program that is killed looks like one that has finished, so no outage shows this.
"""

from collections.abc import Iterator

from brokerlab.formats.events.run import CommandEnded, FaultInjected
from brokerlab.scenarios.checkers import recovery
from brokerlab.scenarios.checkers.evidence import Evidence
from brokerlab.scenarios.checkers.findings import Finding, failure
from brokerlab.scenarios.checkers.reach import ENDING, cut_off
from brokerlab.scenarios.checkers.wording import name_fault
from brokerlab.scenarios.history import NEVER, Client, History

_LAG_NS = 1_000_000_000
"""How far apart the end of a program and that of its connections may be recorded."""


def is_required(evidence: Evidence) -> bool:
    history = evidence.history
    has_any = any(_left_by(history, fault) for fault in history.faults)
    return has_any and recovery.is_required(evidence)


def check_returns(evidence: Evidence) -> Iterator[Finding]:
    history = evidence.history
    missing: dict[int, str] = {}
    for fault in history.faults:
        left = _left_by(history, fault)
        if not left or not _is_owed(history, fault):
            continue
        programs, healed = _programs(history, fault), history.healed(fault)
        back = {each.role for each in programs if each.connected[-1].t > healed}
        for client in left:
            if client.role not in back:
                text = f"a {client.role} on {client.host} never came back after"
                missing.setdefault(client.number, f"{text} {name_fault(history, fault)}")
    if len(missing) > evidence.bound("never_recovered"):
        yield from map(failure, dict.fromkeys(missing.values()))


def _programs(history: History, fault: FaultInjected) -> list[Client]:
    """The tapped clients of the host that a fault hit."""
    clients, host = history.with_role("publisher", "consumer"), fault.host or fault.target
    return [each for each in clients if each.wire and each.connected and each.host == host]


def _left_by(history: History, fault: FaultInjected) -> list[Client]:
    """The clients that left for the last time as a fault ended their programs."""
    if fault.do not in ENDING:
        return []
    until = max(history.healed(fault), fault.applied + _LAG_NS)
    left = [each for each in _programs(history, fault) if fault.t <= each.left <= until < NEVER]
    return [each for each in left if not (fault.host and _has_finished(history, fault, each))]


def _has_finished(history: History, fault: FaultInjected, client: Client) -> bool:
    """Whether another command of its host exited as it left, so that it was that one's."""
    others = (end for end in history.events(CommandEnded) if end.target != fault.target)
    exits = (end.t for end in others if end.host == client.host and end.code is not None)
    return any(client.left <= t <= client.left + _LAG_NS for t in exits)


def _is_owed(history: History, fault: FaultInjected) -> bool:
    """Not if the program then finished by itself, or if another fault took it away for good."""
    host = fault.host or fault.target
    ends = [end for end in history.events(CommandEnded) if end.host == host and end.t > fault.t]
    if fault.host:
        ends = [end for end in ends if end.target == fault.target]
    is_over = bool(ends) and all(end.by_fault or end.code == 0 for end in ends)
    return not is_over and host not in cut_off(history)
