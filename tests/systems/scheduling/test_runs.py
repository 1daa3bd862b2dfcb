"""Whole runs from scenario files, in both engines: their folders, verdicts and reports."""

import csv
import json
import re
from pathlib import Path
from typing import Literal, get_args, get_origin, get_type_hints

import pytest

from brokerlab.experiments.run_processes import run_in_child
from brokerlab.reports import run_report, tables
from brokerlab.scenarios import runner
from brokerlab.scenarios.model.private_values import recordable, recordable_setting
from brokerlab.scenarios.model.schema import json_schema
from brokerlab.scenarios.run_folder import Run
from brokerlab.systems.scheduling.schedulers import table
from brokerlab.systems.table import CHECKERS, REPORTS, SECTIONS, load_scenario
from brokerlab.testbed.examples import EXAMPLES
from tests.systems.scheduling.runs import FINAL, own

MANUAL = Path(__file__).parents[3] / "docs/scheduling.md"
SMALL = """
topology: {kind: tiers, tiers: {fog: {nodes: 2}}}
engine: simulated
workloads: [{kind: tasks, count: 4, work: 1s, deadline: 1.5s}]
"""


def simulate(path, out, *overrides):
    return runner.run(load_scenario(path, overrides), out, lambda _: None, CHECKERS)


def rows_of(folder):
    with (folder / "tasks.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def test_the_example_has_its_result_rows_and_chart_and_can_be_judged_again(tmp_path):
    run = simulate(EXAMPLES / "scheduling.yaml", tmp_path / "r")
    assert run.result["verdict"] == "pass"
    tasks = json.loads((tmp_path / "r/result.json").read_text())["tasks"]
    rows = rows_of(tmp_path / "r")
    assert list(rows[0])[:7] == [
        *("task", "attempt", "worker", "released_ms", "start_ms", "end_ms", "outcome")
    ]
    assert [sum(row["outcome"] == name for row in rows) for name in FINAL] == [
        *map(tasks.get, FINAL)
    ]
    assert tasks["repeated"] == sum(row["attempt"] == "2" for row in rows) > 0
    assert Run.read(tmp_path / "r", CHECKERS).result == run.result
    assert tables.figures(run.result, REPORTS)["tasks.wait_ms.p99"] == tasks["wait_ms"]["p99"]
    run_report.write(run, "svg", REPORTS)
    chart = (tmp_path / "r/plots/gantt.svg").read_text()
    assert all(word in chart for word in ("kill of fog1", "interrupted", "cloud1", "class"))
    simulate(tmp_path / "r/scenario.yaml", tmp_path / "again")
    assert rows_of(tmp_path / "again") == rows


def test_the_example_of_ones_own_is_short_and_passes(tmp_path):
    assert len((EXAMPLES / "own/scheduler.py").read_text().splitlines()) <= 30
    result = simulate(EXAMPLES / "own/scheduler.yaml", tmp_path / "r").result
    assert (result["verdict"], result["tasks"]["released"]) == ("pass", 404)
    assert set(result["source"]["inputs"]) == {"scheduler.py", "alarms.csv"}


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        (["expect={late: 50%, lost: 0}"], None),
        (["expect.late=49%"], "late: 2 of 4 tasks missed their deadlines; expected at most 49%"),
        (["expect.late=1"], "late: 2 of 4"),
        (["faults=[{at: 1.5s, do: kill, target: scheduler}]"], "lost: 2 of 4 tasks"),
        (["faults=[{at: 1.5s, do: kill, target: scheduler}]", "expect.lost=2"], None),
        (["faults=[{at: 0.5s, do: restart, target: fog1}]", "expect.repeated=0"], "repeated: 1"),
        (["scheduling.scheduler=mine.py:Mine", "expect.late=0"], "late: 4 of 4"),
        (["scheduling.scheduler=mine.py:Mine", "expect={late: 0, dropped: any}"], None),
    ],
)
def test_bounds(tmp_path, overrides, reason):
    own(tmp_path, "  def on_ready(self, task):\n    self.drop(task)\n")
    (tmp_path / "s.yaml").write_text(SMALL)
    run = simulate(tmp_path / "s.yaml", tmp_path / "r", *overrides)
    assert run.result["exit_code"] == bool(reason)
    assert [text[: len(reason or "")] for text in run.result["reasons"]] == [reason] * bool(reason)


@pytest.mark.parametrize(
    ("override", "warning"),
    [
        ("scheduling.scheduler=mine.py:Mine", "dropped every task"),
        ("faults=[{at: 0s, do: partition, target: fog1, from: scheduler}]", "only fetches"),
    ],
)
def test_a_pass_that_shows_less_than_it_seems_to_has_a_warning(tmp_path, override, warning):
    own(tmp_path, "  def on_ready(self, task):\n    self.drop(task)\n")
    (tmp_path / "s.yaml").write_text(SMALL)
    [said] = simulate(tmp_path / "s.yaml", tmp_path / "r", override).result["warnings"]
    assert warning in said


def test_every_word_that_a_built_in_scheduler_offers_is_recorded_and_no_other():
    for name in table.BUILT_IN:
        for option, hint in get_type_hints(table.find(name)).items():
            for word in get_args(hint) if get_origin(hint) is Literal else ():
                setting = f"scheduling.options.{option}={word}"
                assert recordable_setting(setting) == setting
    assert "hunter2" not in recordable_setting("scheduling.options.placement=hunter2")


@pytest.mark.parametrize("name", table.BUILT_IN)
def test_a_built_in_schedulers_defaults_are_all_recorded(tmp_path, name):
    (tmp_path / "s.yaml").write_text(SMALL)
    file = load_scenario(tmp_path / "s.yaml", [f"scheduling.scheduler={name}"])
    assert recordable(file.scenario.resolved()) == file.scenario.resolved()


@pytest.mark.parametrize("event", ["start(self)", "on_done(self, attempt)"])
def test_a_scheduler_that_raises_fails_the_run_and_still_gets_a_report(tmp_path, event):
    ready = "  def on_ready(self, task):\n    self.assign(task, self.workers['fog1'])\n"
    scheduler = own(tmp_path, f"  def {event}:\n    raise SystemExit\n{ready}")
    (tmp_path / "s.yaml").write_text(SMALL)
    run = simulate(tmp_path / "s.yaml", tmp_path / "r", f"scheduling.scheduler={scheduler}")
    [reason] = run.result["reasons"]
    assert run.result["exit_code"] == 1
    assert "mine.py:4: SystemExit" in reason
    run_report.write(run, systems=REPORTS)


def test_an_attempt_that_never_ends_is_cut_off_with_the_run(tmp_path):
    (tmp_path / "s.yaml").write_text(SMALL + "faults: [{at: 0.5s, do: freeze, target: fog1}]")
    simulate(tmp_path / "s.yaml", tmp_path / "r")
    first = rows_of(tmp_path / "r")[0]
    assert (first["outcome"], first["end_ms"]) == ("interrupted", "4000.0")


def test_the_manuals_examples_pass(tmp_path):
    examples = re.findall(r"```yaml\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    assert len(examples) == 3
    for number, example in enumerate(examples):
        (tmp_path / "s.yaml").write_text(example)
        assert simulate(tmp_path / "s.yaml", tmp_path / str(number)).result["reasons"] == []


def test_the_manual_names_every_key():
    page = MANUAL.read_text()
    definitions = json_schema(*SECTIONS)["$defs"]
    parts = "Scheduling WorkerSettings Level Tasks Streamed Blocks WorkflowWorkload WrittenTask"
    keys = {key for part in parts.split() for key in definitions[part]["properties"]}
    assert [key for key in keys if not re.search(rf"\b{key}\b", page)] == []


LAB = """
topology:
  kind: tiers
  brokers: 1
  tiers: {mist: {nodes: 1}, fog: {nodes: 2, cores: 2, link: {bandwidth: 8Mbit}}}
cluster: {broker: mosquitto, mode: single}
scheduling: {scheduler: "mine.py:Mine", timeout: 1s, patience: 120s}
workloads:
  - {kind: tasks, count: 20, rate: 6, work: 100ms, origin: mist}
  - {kind: tasks, name: own, count: 1, work: 1s, run: [sh, -c, 'echo "ran $BROKERLAB_TASK"']}
  - kind: workflow
    tasks:
      - {id: a, work: 200ms, output: 300kB, cores: 2, input: 300kB}
      - {id: b, work: 1s, parents: [a], cores: 2}
      - {id: c, work: 1s, parents: [a], cores: 2}
faults:
  - {at: 1s, do: kill, target: fog1, for: 500ms}
  - {at: 1.5s, do: kill, target: scheduler, for: 200ms}
  - {at: 2.5s, do: kill, target: b1, for: 300ms}
"""
FORWARDING = """
  def sites(self):
    return ['mist1']
  def on_ready(self, task):
    if self.site != 'scheduler':
      self.forward(task) if task.number % 2 else self.assign(task, self.workers[self.site])
    elif workers := self.candidates(task):
      self.assign(task, max(workers, key=lambda worker: worker.free))
    else:
      self.postpone(task)
"""


@pytest.mark.root
def test_a_lab_finishes_every_task_though_a_worker_the_scheduler_and_the_broker_die(tmp_path):
    own(tmp_path, FORWARDING)
    (tmp_path / "s.yaml").write_text(LAB)
    result = run_in_child(tmp_path / "s.yaml", tmp_path / "r")
    assert (result["verdict"], result["reasons"]) == ("pass", [])
    assert (result["tasks"]["released"], result["tasks"]["finished"]) == (24, 24)
    [first] = [r for r in rows_of(tmp_path / "r") if (r["task"], r["outcome"]) == ("a", "finished")]
    assert float(first["start_ms"]) > 280  # 300 kB at 8 Mbit/s
    assert any("ran own-1" in log.read_text() for log in (tmp_path / "r/logs").glob("*.log"))
