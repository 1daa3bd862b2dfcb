"""The checkers of whether clients worked again after each fault, and how soon."""

import math
from collections.abc import Iterator

from brokerlab.formats.units import DURATION
from brokerlab.scenarios.checkers.evidence import Evidence
from brokerlab.scenarios.checkers.findings import Finding, failure, unknown
from brokerlab.scenarios.checkers.wording import name_clients, name_fault


def is_required(evidence: Evidence) -> bool:
    history = evidence.history
    if not history.complete or evidence.bound("never_recovered") == math.inf:
        return False
    return bool(history.faults) or evidence.is_written("never_recovered")


def check_recovered(evidence: Evidence) -> Iterator[Finding]:
    stranded = {client.number for outage in evidence.outages for client in outage.stranded}
    if len(stranded) > evidence.bound("never_recovered"):
        yield from map(failure, stranded_clients(evidence))
    elif evidence.is_written("never_recovered") and not any(
        outage.ms is not None or outage.stranded for outage in evidence.outages
    ):
        yield unknown(
            "never_recovered: no client was at work when a fault came. "
            "Move the faults into the load, or drop `never_recovered` from `expect`"
        )


def stranded_clients(evidence: Evidence) -> Iterator[str]:
    """A sentence for each fault that some client never recovered from."""
    history = evidence.history
    for fault, outage in zip(history.faults, evidence.outages, strict=True):
        if outage.stranded:
            clients = name_clients(outage.stranded)
            yield f"{clients} never recovered from {name_fault(history, fault)}"


def is_bounded(evidence: Evidence) -> bool:
    return evidence.history.complete and evidence.is_written("outage")


def check_outage(evidence: Evidence) -> Iterator[Finding]:
    history = evidence.history
    limit_ms = DURATION.parse(evidence.expect["outage"]) * 1000
    if not history.faults:
        yield unknown("outage: not measured, since no fault was injected")
    yield from map(failure, stranded_clients(evidence))
    for fault, outage in zip(history.faults, evidence.outages, strict=True):
        named = name_fault(history, fault)
        if outage.ms is None and not outage.stranded:
            yield unknown(
                f"outage: no client was there to measure {named}. "
                "Move the fault into the load, or add a publisher"
            )
        elif outage.ms is not None and outage.ms > limit_ms:
            yield failure(
                f"outage: {outage.ms:,g} ms after {named}; expected at most {limit_ms:,g} ms"
            )
