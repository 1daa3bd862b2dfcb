"""What a trial's run means for the hunt."""

import math
from collections.abc import Collection
from pathlib import Path
from typing import Literal

import msgspec

from brokerlab.experiments.hunt import known_limits
from brokerlab.experiments.hunt.schedule import Trial
from brokerlab.experiments.hunt.traces import Trace, labelled, stall, traces
from brokerlab.formats.events.controller import ConnectionOpened, ControllerActive
from brokerlab.formats.events.run import FaultMissed, Problem
from brokerlab.scenarios.checkers.bounds import MEANINGS
from brokerlab.scenarios.history import History
from brokerlab.scenarios.result import Result

Verdict = Literal["passed", "failed", "unjudged", "awaited", "unsaved"]
"""The last two are the limits in `known_limits`."""


class Outcome(msgspec.Struct):
    verdict: Verdict
    reasons: list[str] = []
    checks: list[str] = []
    """Those that failed, with the counts of messages first."""
    traces: list[Trace] = []
    """One for each schedule that began."""
    culprit: int = 0
    """The schedule that the failure seems to be due to."""
    swaps: dict[str, str] = {}
    """Exchanges of names that make a fresh lab look as this one did before that schedule."""

    @property
    def is_about_messages(self) -> bool:
        """Such a failure has happened, while any other may be a recovery that is not over."""
        return any(check in MEANINGS for check in self.checks)


def read_outcome(run: Path, result: Result, trial: Trial, routine: Collection[str]) -> Outcome:
    """`routine` has the labels of the events that need no fault."""
    history = History.read(run)
    starts = _starts(history, trial)
    outcome = _judge(history, result, trial)
    stalls = [
        stall(fault.applied, measured["outage_ms"])
        for fault, measured in zip(history.faults, result["faults"], strict=True)
        if measured["outage_ms"]
    ]
    outcome.traces = traces([*labelled(run), *stalls], starts, history.stop, routine)
    if outcome.verdict == "failed" and starts:
        at_ms = _went_wrong_ms(result)
        outcome.culprit = max(sum(history.offset_ms(t) <= at_ms for t in starts) - 1, 0)
        outcome.swaps = _swaps(history, starts[outcome.culprit])
    return outcome


def _judge(history: History, result: Result, trial: Trial) -> Outcome:
    checks = result["checks"] or []
    failed = {check["name"]: check["reasons"] for check in checks if check["verdict"] == "fail"}
    missed_target = any("matched nothing" in each.text for each in history.events(Problem))
    if result["exit_code"] not in (0, 1) or missed_target:
        return Outcome("unjudged", result["reasons"])
    limit: Verdict | None = None
    if "lost" in failed and known_limits.lost_only_unsaved(history, result["losses"] or []):
        limit = "unsaved"
        del failed["lost"]
    is_unserved = result["verdict"] != "pass" and failed.keys() <= {"never_recovered", "commands"}
    if trial and is_unserved and known_limits.awaits_lost_host(history, trial[-1]):
        return Outcome("awaited", result["reasons"])
    if failed:
        names = sorted(failed, key=lambda name: name not in MEANINGS)
        return Outcome("failed", [reason for name in names for reason in failed[name]], names)
    if limit:
        return Outcome(limit, result["reasons"])
    doubts = {check["name"] for check in checks if check["verdict"] == "unknown"}
    if history.complete and history.events(FaultMissed):
        doubts.discard("run")  # The rest of the schedule was carried out, and is judged.
    return Outcome("unjudged", result["reasons"]) if doubts else Outcome("passed")


def _went_wrong_ms(result: Result) -> float:
    """Just after the first loss, or at the first fault that stranded a client, or else the end."""
    losses = [group["last_confirmed_ms"] + 1000 for group in result["losses"] or []]
    strandings = [fault["at_ms"] for fault in result["faults"] if fault["never_recovered"]]
    return min(losses or strandings, default=math.inf)


def _starts(history: History, trial: Trial) -> list[int]:
    """When each schedule began. Only the last may have a fault that waits for an event."""
    starts, earlier = [], 0
    for schedule in trial:
        if earlier < len(history.faults):
            starts.append(history.faults[earlier].t)
        earlier += len(schedule)
    return starts


def _swaps(history: History, t: int) -> dict[str, str]:
    """Between the broker and the controller that were in charge at first, and those at `t`."""
    brokers = [event.broker for event in history.events(ConnectionOpened) if event.t < t]
    controllers = [event.by for event in history.events(ControllerActive) if event.t < t]
    swaps: dict[str, str] = {}
    for names in filter(None, (brokers, controllers)):
        swaps |= {names[0]: names[-1], names[-1]: names[0]}
    return swaps
