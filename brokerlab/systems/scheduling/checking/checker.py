"""Measures and judges a run with tasks, from either engine's history."""

from collections.abc import Iterator
from typing import Any

from brokerlab.formats.spreadsheet import csv_text
from brokerlab.scenarios.checkers.findings import Finding, failure, unknown, warning
from brokerlab.scenarios.checkers.ledger import Ledger
from brokerlab.scenarios.checkers.system import SystemOutcome
from brokerlab.scenarios.history import History
from brokerlab.scenarios.model.expect import ANY, most_of
from brokerlab.systems.scheduling import events
from brokerlab.systems.scheduling.checking import rows
from brokerlab.systems.scheduling.checking.figures import TasksResult, measure
from brokerlab.systems.scheduling.checking.records import Records
from brokerlab.systems.scheduling.checking.rules import RULES
from brokerlab.systems.scheduling.model import CENTRE

_MEANINGS = {
    "lost": "were neither finished nor dropped",
    "late": "missed their deadlines",
    "dropped": "were dropped by the scheduler",
    "repeated": "were run again",
}


class TasksChecker:
    key = "tasks"

    def check(self, history: History, ledger: Ledger) -> SystemOutcome:
        if not (run := Records.of(history)):
            return SystemOutcome.absent(history, "scheduling")
        result = measure(run)
        return SystemOutcome(
            result,
            list(findings(run, result)),
            bounds=("lost",),
            files={"tasks.csv": lambda: csv_text(rows.Row._fields, rows.rows(run))},
        )


def findings(run: Records, result: TasksResult) -> Iterator[Finding]:
    history = run.history
    yield from (failure(breach) for rule in RULES for breach in rule(run))
    if failed := int((run.ending == events.Ending.FAILED).sum()):
        yield warning(f"a task's command failed {failed:,} times; see the workers' logs")
    has_end = all(_has_end(workload) for workload in history.scenario["workloads"])
    if has_end and history.first(events.ReleasesStopped):
        yield warning("`duration` was up before every task had been released")
    if run.count and result["dropped"] == run.count:
        yield warning("the scheduler dropped every task")
    yield from _explain_partitions(run)
    if history.complete:
        yield from _check_bounds(run, result, {"lost": 0} | history.scenario["expect"])


def _explain_partitions(run: Records) -> Iterator[Finding]:
    if run.history.scenario["cluster"]["mode"] == "none":
        return
    hosts = {CENTRE, *run.workers.names}
    for target, apart in dict.fromkeys((f.target, f.apart) for f in run.history.faults if f.apart):
        if {CENTRE} <= set(f"{target},{apart}".split(",")) <= hosts:
            yield warning(
                f"the partition of {target} from {apart} stopped only fetches of data, since "
                "messages cross the brokers; to stop those too, leave `from` out"
            )


def _has_end(workload: dict[str, Any]) -> bool:
    return workload["kind"] not in ("tasks", "stream") or any(
        key in workload for key in ("count", "path", "windows")
    )


def _check_bounds(run: Records, result: TasksResult, expect: dict[str, Any]) -> Iterator[Finding]:
    if not run.count:
        yield unknown("no task was released; set a longer `duration`")
        return
    counts = {name: result[name] for name in _MEANINGS}  # type: ignore[literal-required]
    deadlines = run.tasks["deadline_us"] != events.NONE
    if "dropped" not in expect:  # Or a scheduler could meet the bound by dropping every task.
        counts["late"] += int((deadlines & (run.outcome == events.Outcome.DROPPED)).sum())
    for name, meaning in _MEANINGS.items():
        bound = expect.get(name, ANY)
        if counts[name] > most_of(bound, run.count):
            text = f"{name}: {counts[name]:,} of {run.count:,} tasks {meaning}"
            yield failure(f"{text}; expected at most {bound}")
    if expect.get("late", ANY) != ANY and not deadlines.any():
        yield warning("`expect.late` holds nothing, since no task has a `deadline`")
