"""Measures and judges a ledger, from either engine's history and the chains beside it."""

import math
from collections.abc import Iterator

import numpy as np

from brokerlab.formats.units import DURATION
from brokerlab.scenarios.checkers.findings import Finding, failure, unknown, warning
from brokerlab.scenarios.checkers.ledger import Ledger
from brokerlab.scenarios.checkers.reach import named_by
from brokerlab.scenarios.checkers.system import SystemOutcome
from brokerlab.scenarios.checkers.wording import name_fault
from brokerlab.scenarios.history import NEVER, History, Ints, milliseconds
from brokerlab.scenarios.model.expect import ANY
from brokerlab.scenarios.result import Percentiles
from brokerlab.systems.footprint import chain_files, events
from brokerlab.systems.footprint.audit import BOUNDED, Audit, some
from brokerlab.systems.footprint.plan import MG_PER_KG, tolerated
from brokerlab.systems.footprint.progress import Progress
from brokerlab.systems.footprint.result import DelegateResult, FootprintResult


class FootprintChecker:
    key = "footprint"

    def check(self, history: History, ledger: Ledger) -> SystemOutcome:
        if not (founded := history.first(events.LedgerFounded)):
            return SystemOutcome.absent(history, self.key)
        files = (
            chain_files.load(history.folder, founded.charter.delegates) if history.folder else {}
        )
        audit = Audit(history, files)
        result = _measure(history, founded, audit)
        if not history.first(events.ChainsSaved):
            return SystemOutcome(result, [unknown("the run ended before it saved the chains")])
        outages_ms = _outages_ms(history)
        findings = [
            *audit.findings({name: _bound(history, name) for name in BOUNDED}),
            *_check_progress(history, result),
            *(_explain_stop(history, founded) if result["unanswered"] else ()),
            *_check_outages(history, outages_ms),
        ]
        return SystemOutcome(result, findings, bounds=("lost", "outage"), outages_ms=outages_ms)


def acknowledgements(history: History) -> tuple[Ints, Ints]:
    """When each acknowledged activity was reported and acknowledged, in order of the second."""
    reported = {event.id: event.t for event in history.events(events.ActivityReported)}
    first = {e.id: e.t for e in reversed(history.events(events.ActivityAcknowledged))}
    order = sorted(first.keys() & reported.keys(), key=first.__getitem__)
    starts, ends = ([times[activity] for activity in order] for times in (reported, first))
    return np.array(starts, np.int64), np.array(ends, np.int64)


def _bound(history: History, name: str) -> float:
    written = history.scenario["expect"].get(name, 0)
    return math.inf if written == ANY else int(written)


def _check_outages(history: History, outages_ms: list[float]) -> Iterator[Finding]:
    if (written := history.scenario["expect"].get("outage")) is None:
        return
    limit_ms = DURATION.parse(written) * 1000
    if not history.faults:
        yield unknown("outage: not measured, since no fault was injected")
    for fault, ms in zip(history.faults, outages_ms, strict=True):
        if ms > limit_ms:
            took = f"{ms:,.0f} ms" if ms < math.inf else "endless"
            after = name_fault(history, fault)
            yield failure(f"outage: {took} after {after}; expected at most {limit_ms:,g} ms")


def _check_progress(history: History, result: FootprintResult) -> Iterator[Finding]:
    if result["unanswered"] > (bound := _bound(history, "unanswered")):
        lasting = {f"{f.do} of {f.target}" for f in history.faults if history.healed(f) == NEVER}
        yield failure(
            f"unanswered: the ledger stopped with {result['unanswered']:,} activities waiting; "
            f"expected at most {bound:,}" + (f". Never healed: {some(lasting)}" if lasting else "")
        )
    elif not result["acknowledged"]:
        yield unknown("no activity was acknowledged, so the run shows nothing of the ledger")


def _explain_stop(history: History, founded: events.LedgerFounded) -> Iterator[Finding]:
    """Warn if faults that never healed took the faulty delegates past what is tolerated."""
    delegates = founded.charter.delegates
    struck = {host for f in history.faults if history.healed(f) == NEVER for host in named_by(f)}
    faulty = {
        name for name in delegates if name in founded.byzantine or founded.hosts[name] in struck
    }
    if len(founded.byzantine) <= (most := tolerated(len(delegates))) < len(faulty):
        yield warning(
            f"too few delegates: {len(delegates)} tolerate {most} faulty, and with the faults that "
            f"never healed there were {len(faulty)} ({some(faulty)})"
        )


def _measure(history: History, founded: events.LedgerFounded, audit: Audit) -> FootprintResult:
    saved = history.first(events.ChainsSaved)
    starts, ends = acknowledgements(history)
    took_s = (ends.max(initial=history.stop) - history.zero) / 1e9
    views = [e for e in history.events(events.ViewChanged) if e.delegate in founded.honest]
    ranks = (
        [milliseconds(t) for t in np.percentile(ends - starts, (50, 99, 100))] if len(ends) else []
    )
    p50, p99, longest = ranks or (None, None, None)

    def from_chains(count: int) -> int | None:
        return count if saved else None

    return FootprintResult(
        reported=len({event.id for event in history.events(events.ActivityReported)}),
        acknowledged=len(audit.acknowledged),
        refused=len({event.id for event in history.events(events.ActivityRefused)}),
        unanswered=len(Progress(history).unanswered()),
        recorded=from_chains(len({each.id for each in audit.transactions})),
        lost=from_chains(len(audit.lost)),
        repeated=from_chains(len(audit.repeated)),
        forks=from_chains(len(audit.forks)),
        blocks=from_chains(len(audit.ledger)),
        view_changes=len({(event.height, event.view) for event in views}),
        acknowledged_per_s=round(float(len(ends) / took_s), 3) if took_s > 0 else None,
        latency_ms=Percentiles(p50=p50, p99=p99, max=longest),
        delegates=[
            DelegateResult(
                id=name,
                host=founded.hosts[name],
                behaviour=founded.byzantine.get(name, "honest"),
                height=saved.heights[name] if saved else None,
            )
            for name in founded.charter.delegates
        ],
        scores_kg={user: mg / MG_PER_KG for user, mg in sorted(audit.scores_mg.items())},
    )


def _outages_ms(history: History) -> list[float]:
    """For each fault, the longest wait for any acknowledgement that overlaps it up to the next."""
    starts, ends = acknowledgements(history)
    unanswered, reports = Progress(history).unanswered(), history.events(events.ActivityReported)
    starts = np.append(starts, min((e.t for e in reports if e.id in unanswered), default=NEVER))
    ends = np.append(ends, NEVER)
    oldest_waiting = np.minimum.accumulate(starts[::-1])[::-1]
    began = np.maximum(oldest_waiting, np.append(0, ends[:-1]))
    outages = []
    for fault in history.faults:
        until = min((other.t for other in history.faults if other.t > fault.t), default=NEVER)
        longest = (ends - began)[(ends > fault.t) & (began < until)].max(initial=0)
        outages.append(milliseconds(longest) if longest < NEVER // 2 else math.inf)
    return outages
