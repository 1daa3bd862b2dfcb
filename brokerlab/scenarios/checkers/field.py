"""A sensor field's election, handovers and final state, from either engine's history."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from brokerlab.election.radio import Radio
from brokerlab.election.trace import Handover, Trace
from brokerlab.formats.events.log import RawEvent
from brokerlab.scenarios.checkers.findings import failure, warning
from brokerlab.scenarios.checkers.ledger import Ledger
from brokerlab.scenarios.checkers.system import SystemOutcome
from brokerlab.scenarios.history import NEVER, History, milliseconds
from brokerlab.testbed.field_log import NS, FieldLog

_ROUNDING_NS = 1000


def _ms(seconds: float) -> float:
    return round(seconds * 1000, 3)


def summary(history: History, ledger: Ledger) -> dict[str, Any] | None:
    if not history.events("election"):
        return None
    log = FieldLog(history.events)
    radio, trace = log.radio(), log.trace(with_messages=True)
    census, cost, handovers = trace.census(radio), trace.election(), trace.handovers(radio)
    nodes = _nodes(radio, trace)
    for node in nodes:
        node["messages"] = cost and cost.messages[node["id"]]
        node["bytes"] = cost and cost.bytes[node["id"]]
    zero_s = history.zero / NS
    return {
        "duration_ms": cost and _ms(cost.duration),
        "phases_ms": cost and {phase: _ms(seconds) for phase, seconds in cost.phases.items()},
        "messages": cost and cost.messages.total(),
        "bytes": cost and cost.bytes.total(),
        "messages_per_node": cost and round(cost.messages.total() / len(nodes), 2),
        "bytes_per_node": cost and round(cost.bytes.total() / len(nodes), 1),
        "gateways_awake": len(census.awake),
        "orphans": len(census.orphans),
        "unreachable": len(census.unreachable),
        "leader_changes": sum(
            t > zero_s and state.get("term", 0) > 0 for t, _, state in trace.changes
        ),
        "handover_ms": [_ms(each.duration) for each in handovers if each.duration is not None],
        "handovers": [
            {
                "at_ms": history.offset_ms(_cause(each, history)["t"]),
                "gateway": each.gateway,
                "ms": each.duration and _ms(each.duration),
                "acknowledged_ms": _acknowledged_ms(each, history, ledger),
                "handed_over": len(each.handed_over),
                "stranded": each.stranded,
                "messages": each.messages,
            }
            for each in handovers
        ],
        "nodes": nodes,
    }


def _cause(handover: Handover, history: History) -> RawEvent:
    return min(history.events("fault"), key=lambda event: abs(event["t"] - handover.at * NS))


def _acknowledged_ms(handover: Handover, history: History, ledger: Ledger) -> float | None:
    """Until each sensor that was handed over had a reading acknowledged, sent after the fault."""
    fault = _cause(handover, history)
    moved, firsts = set(handover.handed_over), []
    for client in history.with_role("publisher"):
        if client.host in moved:
            rows = ledger.messages_of(client.number)
            later = ledger.sent[rows] >= fault["applied"]
            firsts.append(int(ledger.confirmed[rows][later].min(initial=NEVER)))
    last = max(firsts, default=NEVER)
    return milliseconds(last - fault["t"]) if last < NEVER else None


def nodes_before(history: History, t: int) -> list[dict[str, Any]]:
    """As the result's `nodes`, but as they stood just before a moment."""
    log = FieldLog(history.events)
    return _nodes(log.radio(), log.trace(), t / NS)


def _nodes(radio: Radio, trace: Trace, before_s: float = math.inf) -> list[dict[str, Any]]:
    last, dead = trace.states(before_s), trace.dead(before_s)
    return [
        {
            "id": name,
            "kind": kind,
            "x": x,
            "y": y,
            "alive": alive,
            "awake": alive and bool(state.get("awake", kind == "sensor")),
            "leader": state.get("leader") if alive else None,
        }
        for name, kind, x, y in radio.sites.values()
        for alive, state in [(name not in dead, last.get(name, {}))]
    ]


def warnings(history: History) -> Iterator[str]:
    settlings = history.events("field-settled")
    if settlings and not settlings[0]["quiet"] and settlings[0]["t"] <= history.zero:
        yield "the election had not settled when time zero came"
    if settlings and not settlings[-1]["quiet"] and settlings[-1]["t"] > history.zero:
        yield "the field was still changing when the run ended, so its final state is a snapshot"


def _excused(history: History) -> dict[str, list[tuple[int, int]]]:
    """When sensors could not be expected to have a reading confirmed: failed, or unreachable."""
    spans: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
    if not (history.events("fault") and history.clients):
        return spans
    log = FieldLog(history.events)
    radio, trace = log.radio(), log.trace()
    out: set[str] = set()
    for t in [0, *(upset.t for upset in trace.upsets)]:
        before, dead = out, trace.dead(math.nextafter(t, math.inf))
        out = {
            name
            for name, site in radio.sites.items()
            if site.kind == "sensor"
            and (name in dead or dead.issuperset(radio.around(name, "gateway")))
        }
        for name in out - before:
            spans[name].append((round(t * NS) - _ROUNDING_NS, NEVER))
        for name in before - out:
            spans[name][-1] = spans[name][-1][0], round(t * NS) + _ROUNDING_NS
    return spans


class FieldChecker:
    key = "election"

    def check(self, history: History, ledger: Ledger) -> SystemOutcome:
        if not (section := summary(history, ledger)):
            return SystemOutcome()
        findings = list(map(warning, warnings(history)))
        count, bound = section["orphans"], history.scenario["expect"].get("orphans", math.inf)
        if history.complete and count > bound:
            text = f"orphans: {count:,} left with no leader; expected at most {bound:,}"
            findings.append(failure(text))
        return SystemOutcome(section, findings, _excused(history))
