"""The checkers of whether clients worked again after each fault, and how soon."""

import math
from collections import defaultdict
from collections.abc import Iterator

from brokerlab.formats.units import DURATION
from brokerlab.scenarios.checkers.evidence import Evidence
from brokerlab.scenarios.checkers.findings import Finding, failure, unknown
from brokerlab.scenarios.checkers.reach import spares
from brokerlab.scenarios.checkers.wording import name_clients, name_fault
from brokerlab.scenarios.history import Client


def is_required(evidence: Evidence) -> bool:
    history = evidence.history
    if not history.complete or evidence.bound("never_recovered") == math.inf:
        return False
    return bool(history.faults) or evidence.is_written("never_recovered")


def check_recovered(evidence: Evidence) -> Iterator[Finding]:
    stranded = {client.number for outage in evidence.outages for client in outage.stranded}
    if len(stranded) > evidence.bound("never_recovered"):
        yield from map(failure, stranded_clients(evidence))
    if len(stranded | _undecided_clients(evidence)) > evidence.bound("never_recovered"):
        yield from undecided(evidence)
    elif evidence.is_written("never_recovered") and not any(o.clients for o in evidence.outages):
        yield unknown(
            "never_recovered: no client was at work when a fault came. "
            "Move the faults into the load, or drop `never_recovered` from `expect`"
        )


def stranded_clients(evidence: Evidence) -> Iterator[str]:
    """A sentence for each fault that was the first that some client never recovered from.

    If that fault hit only another client, the nearest in time that did not is named in its place.
    """
    history, named = evidence.history, set[int]()
    by_fault = defaultdict[str, list[Client]](list)
    for first, outage in zip(history.faults, evidence.outages, strict=True):
        for client in (each for each in outage.stranded if each.number not in named):
            named.add(client.number)
            own = [each for each in history.faults if not spares(history, each, client.host)]
            fault = min(own or [first], key=lambda each: abs(each.t - first.t))
            by_fault[name_fault(history, fault)].append(client)
    for name, clients in by_fault.items():
        yield f"{name_clients(clients)} never recovered from {name}"


def _undecided_clients(evidence: Evidence) -> set[int]:
    return {
        client.number
        for outage in evidence.outages
        for client in (*outage.interrupted, *(client for _, client in outage.unsure))
    }


def undecided(evidence: Evidence) -> Iterator[Finding]:
    """The clients of which the run cannot show whether they recovered."""
    history = evidence.history
    for fault, outage in zip(history.faults, evidence.outages, strict=True):
        for why in dict.fromkeys(why for why, _ in outage.unsure):
            clients = name_clients([client for own, client in outage.unsure if own == why])
            yield unknown(
                f"{clients} may never have recovered from {name_fault(history, fault)}: {why}"
            )
        if outage.interrupted:
            yield unknown(
                f"{name_clients(outage.interrupted)} had not recovered from "
                f"{name_fault(history, fault)} when a later fault cut its host off. "
                "Put more time between the two"
            )


def is_bounded(evidence: Evidence) -> bool:
    return evidence.history.complete and evidence.is_written("outage")


def check_outage(evidence: Evidence) -> Iterator[Finding]:
    history = evidence.history
    limit_ms = DURATION.parse(evidence.expect["outage"]) * 1000
    if not history.faults:
        yield unknown("outage: not measured, since no fault was injected")
    for text in stranded_clients(evidence):
        yield failure(f"outage: endless, since {text}; expected at most {limit_ms:,g} ms")
    yield from undecided(evidence)
    for fault, outage in zip(history.faults, evidence.outages, strict=True):
        named = name_fault(history, fault)
        if not outage.clients:
            yield unknown(
                f"outage: no client was there, with work to do, to measure {named}. "
                "Move the fault into the load, or add a publisher"
            )
        elif outage.longest_ms is not None and outage.longest_ms > limit_ms:
            took = round(outage.longest_ms, 1)
            yield failure(f"outage: {took:,g} ms after {named}; expected at most {limit_ms:,g} ms")
