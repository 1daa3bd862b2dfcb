"""From a run's history to its result: measure, then put the figures to the checkers."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import cast

import msgspec

from brokerlab.formats.events.run import CommandEnded, Environment, RunAborted
from brokerlab.formats.events.source import RunSource
from brokerlab.scenarios.checkers import factory, load, messages, ops
from brokerlab.scenarios.checkers.evidence import Evidence
from brokerlab.scenarios.checkers.findings import Finding
from brokerlab.scenarios.checkers.ledger import Ledger
from brokerlab.scenarios.checkers.losses import Losses
from brokerlab.scenarios.checkers.outage.attribution import Outage, outages
from brokerlab.scenarios.checkers.queues import queues
from brokerlab.scenarios.checkers.system import SystemChecker, SystemOutcome
from brokerlab.scenarios.checkers.table import CHECKERS
from brokerlab.scenarios.checkers.warnings import warnings
from brokerlab.scenarios.history import NEVER, History, milliseconds
from brokerlab.scenarios.result import VERSION, Check, Fault, Measurements, Result, Verdict

_MAX_WARNINGS = 50


def judge(
    history: History, ledger: Ledger | None = None, systems: Sequence[SystemChecker] = ()
) -> Result:
    """The result of a run, which depends on its history alone."""
    ledger = ledger or Ledger(history)
    return conclude(history, ledger, {each.key: each.check(history, ledger) for each in systems})


def conclude(history: History, ledger: Ledger, outcomes: Mapping[str, SystemOutcome]) -> Result:
    """The result, once the systems have checked their parts."""
    excused: dict[str, list[tuple[int, int]]] = {}
    for outcome in outcomes.values():
        for host, spans in outcome.excused.items():
            excused.setdefault(host, []).extend(spans)
    fault_outages = outages(history, ledger, excused)
    measured = _measure(history, ledger, fault_outages)
    for outcome in outcomes.values():
        for fault, outage_ms in zip(measured["faults"], outcome.outages_ms, strict=False):
            _add_outage(fault, outage_ms)

    checked = {name for outcome in outcomes.values() for name in outcome.bounds}
    evidence = Evidence(history, ledger, measured, fault_outages, checked)
    findings = {
        checker.name: list(checker.check(evidence))
        for checker in CHECKERS
        if checker.in_force(evidence)
    }
    for key, outcome in outcomes.items():
        if outcome.section is not None or outcome.findings:
            findings[key] = list(outcome.findings)
    everything = [finding for found in findings.values() for finding in found]

    verdict = _verdict(everything)
    aborted = history.first(RunAborted)
    noted = [*warnings(evidence), *(each.text for each in everything if each.level == "warning")]
    result = Result(
        version=VERSION,
        verdict=verdict,
        exit_code=aborted.exit_code if aborted else int(verdict != "pass"),
        reasons=_reasons(everything),
        warnings=_tally(noted),
        checks=[
            Check(name=name, verdict=_verdict(found), reasons=_reasons(found))
            for name, found in findings.items()
        ],
        **measured,
    )
    sections = {key: msgspec.to_builtins(outcome.section) for key, outcome in outcomes.items()}
    return cast(Result, {**result, **sections})


def _measure(history: History, ledger: Ledger, fault_outages: Sequence[Outage]) -> Measurements:
    brokers = load.brokers(history)
    counts, losses = messages.counts(history, ledger), Losses(history, ledger)
    is_counted = counts["lost"] is not None
    sources = history.events(RunSource)
    return Measurements(
        environment=(history.first(Environment) or history.run).environment,
        source=sources[-1].source if sources else None,
        name=history.scenario["name"],
        seed=history.scenario["seed"],
        complete=history.complete,
        duration_s=round(history.duration_s, 3),
        messages=counts,
        queues=queues(history, ledger),
        losses=losses.groups() if is_counted else None,
        throughput_per_s=messages.throughput_per_s(history, ledger),
        latency_ms=messages.latency(ledger),
        faults=_faults(history, ledger, fault_outages, losses if is_counted else None),
        links=load.links(history),
        brokers=brokers,
        imbalance=load.imbalance(brokers),
        load=load.keeping_up(history, ledger),
        components=load.components(history),
        commands=[
            {"name": event.name, "host": event.host, "exit_code": event.code}
            for event in history.events(CommandEnded)
        ],
        factory=factory.summary(history),
        metrics=ops.metrics(history),
    )


def _faults(
    history: History, ledger: Ledger, fault_outages: Sequence[Outage], losses: Losses | None
) -> list[Fault]:
    faults: list[Fault] = []
    all_repeats = messages.repeats(history, ledger)
    for index, fault in enumerate(history.faults):
        outage, repeats = fault_outages[index], all_repeats[index]
        healed = history.healed(fault)
        faults.append(
            {
                "at_ms": history.offset_ms(fault.t),
                "do": fault.do,
                "target": fault.target,
                "from": fault.apart.split(",") if fault.apart else None,
                "direction": fault.direction,
                "outage_ms": outage.ms,
                "client_outage_ms": outage.distribution(),
                "apply_ms": milliseconds(fault.applied - fault.t),
                "healed_ms": history.offset_ms(healed) if healed < NEVER else None,
                "worst_client": outage.worst.host if outage.worst else None,
                "never_recovered": len(outage.stranded),
                "lost": losses.of_fault(index) if losses else None,
                "duplicated": repeats["duplicated"],
                "in_flight": repeats["in_flight"],
            }
        )
    return faults


def _add_outage(fault: Fault, outage_ms: float) -> None:
    """A system counts as one more client."""
    if outage_ms == math.inf:
        fault["never_recovered"] += 1
    longest_ms = max(outage_ms, fault["outage_ms"] or 0)
    fault["outage_ms"] = None if fault["never_recovered"] else longest_ms


def _verdict(findings: Iterable[Finding]) -> Verdict:
    levels = {finding.level for finding in findings}
    if "fail" in levels:
        return "fail"
    return "unknown" if "unknown" in levels else "pass"


def _reasons(findings: Sequence[Finding]) -> list[str]:
    """What failed, and then what could not be told."""
    texts = [each.text for level in ("fail", "unknown") for each in findings if each.level == level]
    return list(dict.fromkeys(texts))


def _tally(texts: Iterable[str]) -> list[str]:
    lines = [
        f"{text} ({count} times)" if count > 1 else text for text, count in Counter(texts).items()
    ]
    if len(lines) > _MAX_WARNINGS:
        lines[_MAX_WARNINGS:] = [f"{len(lines) - _MAX_WARNINGS} more warnings are in the history"]
    return lines
