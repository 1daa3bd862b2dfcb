"""Measures and judges a field from either engine's history, up to the end of its `duration`."""

import math
from collections.abc import Iterator

from brokerlab.formats.events.ops import MetricReported
from brokerlab.formats.spreadsheet import csv_text
from brokerlab.nodes.records import AgentFailed
from brokerlab.scenarios.checkers.findings import Finding, failure, unknown, warning
from brokerlab.scenarios.checkers.ledger import Ledger
from brokerlab.scenarios.checkers.system import SystemOutcome
from brokerlab.scenarios.history import NEVER, History, milliseconds
from brokerlab.scenarios.model.expect import ANY
from brokerlab.systems.election.algorithms.base import by_number
from brokerlab.systems.election.election_cost import ElectionCost, election_cost
from brokerlab.systems.election.events import (
    FieldSettled,
    ReadingsAwaited,
    ReadingsFinished,
    ReadingsLeft,
)
from brokerlab.systems.election.field_log import NS, FieldLog
from brokerlab.systems.election.handovers import Handover, handovers
from brokerlab.systems.election.lifetime import Lifetime
from brokerlab.systems.election.result import ElectionResult, HandoverResult, NodeResult
from brokerlab.systems.election.trace import Trace
from brokerlab.topologies.radio import Radio

_ROUNDING_NS = 1000
_NAMED = 5


class ElectionChecker:
    key = "election"

    def check(self, history: History, ledger: Ledger) -> SystemOutcome:
        findings = [
            failure(f"the algorithm failed on {event.by}: {event.text}")
            for event in history.events(AgentFailed)[:1]
        ]
        log = FieldLog(history, until=history.stop)
        if not (election := log.election):
            return SystemOutcome(findings=findings)
        field = _Field(history, ledger, log, election.still_s)
        findings += field.warnings()
        if history.complete:
            findings += [*field.check_orphans(), *field.check_readings()]
        files = {"records.csv": field.records_csv} if field.records else {}
        return SystemOutcome(field.result(), findings, field.excused(), files=files)


class _Field:
    def __init__(self, history: History, ledger: Ledger, log: FieldLog, still_s: float) -> None:
        self._history, self._ledger, self._still_s = history, ledger, still_s
        self._radio, self._trace = log.radio(), log.trace(with_messages=True)
        self._census = self._trace.census(self._radio)
        self._lifetime = Lifetime.of(log) or Lifetime({}, {}, {}, None)
        reported = (e for e in history.events(MetricReported) if e.command in self._radio.sites)
        self.records = sorted(reported, key=lambda event: event.t)
        self._stop_s = history.stop / NS
        self._publishers = {
            client.host: client.number
            for client in history.with_role("publisher")
            if client.host in self._radio.sites and not client.wire
        }
        self._unanswered = self._find_unanswered()

    def result(self) -> ElectionResult:
        cost, census = self._cost(), self._census
        life = self._lifetime
        nodes = _nodes(self._radio, self._trace, cost, life)
        by_name = {node["id"]: node for node in nodes}
        for record in self.records:
            by_name[record.command]["records"][record.name] = record.value
        found = [self._handover(h) for h in handovers(self._trace, self._radio, self._still_s)]
        zero_s = self._history.zero / NS
        return ElectionResult(
            settled=cost.settled if cost else None,
            duration_ms=_ms(cost.duration) if cost else None,
            phases_ms={name: _ms(took) for name, took in cost.phases.items()} if cost else None,
            messages=cost.messages.total() if cost else None,
            bytes=cost.bytes.total() if cost else None,
            messages_per_node=round(cost.messages.total() / len(nodes), 2) if cost else None,
            bytes_per_node=round(cost.bytes.total() / len(nodes), 1) if cost else None,
            gateways_awake=len(census.awake),
            orphans=len(census.orphans),
            unreachable=len(census.unreachable),
            unanswered=None if self._unanswered is None else len(self._unanswered),
            leader_changes=sum(
                t > zero_s and state.get("term", 0) > 0 for t, _, state in self._trace.changes
            ),
            handover_ms=[handover["ms"] for handover in found],
            handovers=found,
            batteries=len(life.full_j),
            first_death_ms=life.first_death_ms,
            half_dead_ms=life.half_dead_ms,
            spent_j=life.spent_j,
            readings_delivered=life.readings_delivered,
            nodes=nodes,
        )

    def records_csv(self) -> str:
        rows = ([self._history.offset_ms(e.t), e.command, e.name, e.value] for e in self.records)
        return csv_text(["at_ms", "node", "name", "value"], rows)

    def _cost(self) -> ElectionCost | None:
        if self._trace.settled < math.inf:
            return election_cost(self._trace)
        # It was never found quiet: it had until time zero, or else until the end of the run.
        end_s = self._history.zero / NS if self._began_unsettled() else self._stop_s
        return election_cost(self._trace, unsettled_after=end_s - self._still_s)

    def _began_unsettled(self) -> bool:
        first = self._history.first(FieldSettled)
        return first is not None and not first.quiet and first.t <= self._history.zero

    def _handover(self, handover: Handover) -> HandoverResult:
        endless = handover.duration == math.inf
        return HandoverResult(
            at_ms=self._history.offset_ms(round(handover.at * NS)),
            gateway=handover.gateway,
            endless=endless,
            ms=None if endless else _ms(handover.duration),
            acknowledged_ms=None if endless else self._acknowledged_ms(handover),
            handed_over=len(handover.handed_over),
            stranded=handover.stranded,
            messages=handover.messages,
        )

    def _acknowledged_ms(self, handover: Handover) -> float | None:
        """Until each sensor that was handed over had a reading acknowledged, sent since."""
        ledger, start = self._ledger, round(handover.at * NS)
        applied = [f.applied for f in self._history.faults if abs(f.t - start) < _ROUNDING_NS]
        firsts = []
        for sensor in self._publishers.keys() & set(handover.handed_over):
            rows = ledger.messages_of(self._publishers[sensor])
            later = ledger.sent[rows] >= max(applied, default=start)
            firsts.append(int(ledger.confirmed[rows][later].min(initial=NEVER)))
        last = max(firsts, default=NEVER)
        return milliseconds(last - start) if last < NEVER else None

    def _find_unanswered(self) -> list[str] | None:
        """The reachable sensors that still had readings out when the wait for them ended."""
        history = self._history
        # Version 1 always waited, and wrote no event to say so.
        waited = history.events(ReadingsAwaited) or history.run.v == 1
        if not (self._publishers and history.complete and waited):
            return None
        finished = {event.node for event in history.events(ReadingsFinished)}
        excused = {*self._census.unreachable, *self._trace.dead()}
        return sorted(self._publishers.keys() - finished - excused, key=by_number)

    def check_orphans(self) -> Iterator[Finding]:
        count, bound = len(self._census.orphans), self._bound("orphans", math.inf)
        if count > bound:
            yield failure(f"orphans: {count:,} left with no leader; expected at most {bound:,}")

    def check_readings(self) -> Iterator[Finding]:
        bound, sensors = self._bound("unanswered", 0), self._unanswered
        if not self._publishers or bound == math.inf:
            return
        if sensors is None:
            yield unknown(
                "unanswered: the sensors' last readings were not waited for; "
                "call the field's stop_readings() and finish_readings() first"
            )
        elif len(sensors) > bound:
            left = {n: c for e in self._history.events(ReadingsLeft) for n, c in e.counts.items()}
            known = left.keys() >= set(sensors)
            readings = f"{sum(left[name] for name in sensors):,} readings" if known else "readings"
            names = ", ".join(sensors[:_NAMED]) + (", ..." if len(sensors) > _NAMED else "")
            yield failure(
                f"unanswered: {len(sensors):,} of the reachable sensors ({names}) had {readings} "
                f"never acknowledged; expected at most {bound:,}"
            )

    def _bound(self, name: str, default: float) -> float:
        written = self._history.scenario["expect"].get(name)
        if written is None:
            return default
        return math.inf if written == ANY else int(written)

    def warnings(self) -> Iterator[Finding]:
        if self._began_unsettled():
            yield warning("the election had not settled when time zero came")
        changes = self._trace.changes
        if self._census.misled or (changes and changes[-1].t > self._stop_s - self._still_s):
            yield warning(
                "the field was still changing when the run ended, so its final state is a snapshot"
            )
        for since, _, _, gateway in self._trace.resignations:
            at_s = since - self._history.zero / NS
            yield warning(f"{gateway} lost its brokers at {at_s:.1f} s, and resigned")

    def excused(self) -> dict[str, list[tuple[int, int]]]:
        """When each sensor could have no reading acknowledged, being failed or unreachable."""
        spans: dict[str, list[tuple[int, int]]] = {}
        out: set[str] = set()
        for t in sorted({0, *(disruption.t for disruption in self._trace.disruptions)}):
            before, dead = out, self._trace.dead(math.nextafter(t, math.inf))
            out = {
                name
                for name in self._publishers
                if name in dead or dead.issuperset(self._radio.around(name, "gateway"))
            }
            for name in out - before:
                spans.setdefault(name, []).append((round(t * NS) - _ROUNDING_NS, NEVER))
            for name in before - out:
                spans[name][-1] = spans[name][-1][0], round(t * NS) + _ROUNDING_NS
        return spans


def _nodes(
    radio: Radio, trace: Trace, cost: ElectionCost | None, life: Lifetime
) -> list[NodeResult]:
    states, dead, census = trace.states(), trace.dead(), trace.census(radio)
    orphans, misled = set(census.orphans), set(census.misled)
    nodes = []
    for name, kind, x, y in radio.sites.values():
        alive, state = name not in dead, states.get(name, {})
        node = NodeResult(
            id=name,
            kind=kind,
            x=x,
            y=y,
            alive=alive,
            awake=alive and bool(state.get("awake", kind == "sensor")),
            leader=state.get("leader") if alive and name not in misled else None,
            orphan=name in orphans,
            messages=cost.messages[name] if cost else None,
            bytes=cost.bytes[name] if cost else None,
            energy_j=life.left_j.get(name),
            died_ms=life.died_ms.get(name),
            records={},
        )
        nodes.append(node)
    return nodes


def _ms(seconds: float) -> float:
    return round(seconds * 1000, 3)
