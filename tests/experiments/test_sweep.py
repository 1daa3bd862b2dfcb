"""Sweeps, over the simulator, which needs no root."""

import csv
import json
import math
import random
import shlex
import shutil
from concurrent.futures import Future

import pytest

from brokerlab.experiments import simulation_pool, sweep_summary
from brokerlab.experiments.estimates import Estimate
from brokerlab.experiments.sweep import Sweep
from brokerlab.experiments.variants import matrix
from brokerlab.formats.errors import BadInput
from brokerlab.scenarios import in_progress, provenance
from brokerlab.testbed.examples import EXAMPLES
from tests.scenarios.script import PUBLISHER, Script

FIELD = """
topology: {kind: sensor-field, sensors: 20, gateways: 4, area: [200, 150]}
election: {engine: simulated}
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "field.yaml").write_text(FIELD)
    return tmp_path / "field.yaml"


def rows(path):
    with path.open() as sheet:
        return list(csv.DictReader(sheet))


def test_axes_make_a_matrix_and_commas_in_brackets_stay():
    variants = matrix(["topology.area=[1,2],[3,4]", "Name='a,b',c"])
    assert [variant.overrides for variant in variants] == [
        (f"topology.area={area}", f"name={name}")
        for area in ("[1,2]", "[3,4]")
        for name in ("'a,b'", "c")
    ]


@pytest.mark.parametrize(
    ("axes", "cause"),
    [
        (["name"], "KEY=A,B"),
        (["name=a,,b"], "KEY=A,B"),
        (["name=a,a"], "twice"),
        (["seed=1,2"], "--seeds"),
        ([f"k{n}=1,2" for n in range(40)], "limit"),
        (["topology.sensors=5,many"], "topology.sensors"),
    ],
)
def test_a_bad_axis_is_refused_before_anything_runs(file, axes, cause):
    with pytest.raises(BadInput, match=cause):
        Sweep(file, matrix(axes), 1, file.parent / "out")
    assert not (file.parent / "out").exists()


def test_variants_take_turns_and_each_is_first_as_often(file):
    sweep = Sweep(file, matrix(["name=a,b,c"]), 3, file.parent / "out")
    order = " ".join(f"{cell.variant.name[-1]}{cell.seed}" for cell in sweep.cells)
    assert order == "a1 b1 c1 b2 c2 a2 c3 a3 b3"


def test_an_interrupted_sweep_resumes_and_a_seed_gives_every_variant_one_field(file):
    def make(axis="election.profile=coverage,thesis"):
        return Sweep(file, matrix([axis]), 1, file.parent / "out")

    def interrupt(line):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        make().run(interrupt)
    done = make().cells[0].path / "result.json"
    written = done.stat().st_mtime_ns
    (command,) = make().commands()
    assert shlex.split(command)[-4:] == ["--set", "election.profile=thesis", "--set", "seed=1"]
    first, second = (cell.result["election"]["nodes"] for cell in make().run())
    assert done.stat().st_mtime_ns == written
    assert [(node["x"], node["y"]) for node in first] == [(node["x"], node["y"]) for node in second]
    with pytest.raises(BadInput, match="a sweep of other scenarios"):
        make("topology.sensors=5,6").run()


def test_failed_runs_and_endless_outages_are_counted_and_differences_are_paired(file):
    sweep = Sweep(file, matrix(["name=a,b"]), 3, file.parent / "out")
    sweep.commands()
    outages = {"name=a": [100, 200, 300], "name=b": [110, 210, None]}
    for cell in sweep.cells:
        cell.path.parent.mkdir(exist_ok=True)
        run, outage = Script(cell.path, consumer=False), outages[cell.variant.name][cell.seed - 1]
        run.flow(0, 500, to=99)
        run.fault(500)
        run.drop(PUBLISHER, 510, back=outage and 499 + outage)
        if outage:
            run.send(499 + outage, to=99)
        source = {"source": sweep.provenances[cell.variant].source, "seed": cell.seed}
        (cell.path / "result.json").write_text(json.dumps(run.end() | source))
    sweep.run()
    outcomes, _ = sweep_summary.write(sweep)
    assert outcomes.rows == [["name=a", 3, 0, 0, 0, 0, 0], ["name=b", 2, 1, 0, 0, 0, 1]]
    assert len(rows(sweep.out / "runs.csv")) == 6
    summary = [row for row in rows(sweep.out / "summary.csv") if row["figure"] == "outage_ms"]
    middles = [cell.result["faults"][0]["outage_ms"] for cell in sweep.cells if cell.seed == 2]
    assert [row["runs"] for row in summary] == ["3", "3"]
    assert [float(row["median"]) for row in summary] == sorted(middles)
    assert (summary[1]["pairs"], round(float(summary[1]["difference"]))) == ("3", 10)


def test_an_interval_takes_six_values_and_holds_the_true_median_as_often_as_it_says():
    assert Estimate.of(range(5)).low is None
    assert Estimate.of([1, 2, 3, 4, 5, math.inf]) == Estimate(6, 3.5, 1, math.inf)
    chance = random.Random(1)
    found = [Estimate.of([chance.expovariate(1) for _ in range(20)]) for _ in range(1000)]
    assert 940 <= sum(each.low <= math.log(2) <= each.high for each in found) <= 980


OWN = FIELD.replace("{engine:", "{profile: 'mine.py:Mine', engine:") + "duration: 2s\n"
MINE = """
from pathlib import Path
from election import FirstHeard

class Mine(FirstHeard):
    passes: int = 1
    token: str = ""
    missed: int = int((Path(__file__).parent / ("miss" + "ed.txt")).read_text())
"""


@pytest.fixture
def in_process(monkeypatch):
    """Runs a sweep's cells here, since starting its workers takes longer than they do."""

    def submit(_, file, out, overrides):
        future = Future()
        future.set_result(simulation_pool.simulate(file, out, overrides))
        return future

    monkeypatch.setattr(simulation_pool.Simulations, "submit", submit)


@pytest.fixture
def own(tmp_path, in_process, monkeypatch):
    """Makes sweeps of an algorithm that imports one file and opens another."""
    monkeypatch.syspath_prepend(tmp_path)
    shutil.copy(EXAMPLES / "own/election.py", tmp_path)
    (tmp_path / "mine.py").write_text(MINE)
    (tmp_path / "missed.txt").write_text("3")
    (tmp_path / "own.yaml").write_text(OWN)
    return lambda *axes, seeds=1, settings=(): Sweep(
        tmp_path / "own.yaml", matrix(axes), seeds, tmp_path / "out", settings
    )


@pytest.mark.parametrize("edited", ["mine.py", "election.py", "missed.txt"])
def test_a_run_is_repeated_when_a_file_that_it_read_has_changed(own, tmp_path, edited):
    [before] = own().run()
    (tmp_path / "notes.txt").write_text("nothing reads this")
    assert own().commands() == []
    with (tmp_path / edited).open("a") as file:
        file.write("\n")
    said = []
    [after] = own().run(said.append)
    assert f"since {edited} has changed" in said[0]
    assert after.outcome.source["inputs"][edited] != before.outcome.source["inputs"][edited]
    assert len(list((tmp_path / "out/superseded").rglob("result.json"))) == 1


def test_a_file_that_is_edited_during_a_sweep_gives_no_mixed_results(own, tmp_path):
    def edit(line):
        (tmp_path / "missed.txt").write_text("4")

    assert [cell.error for cell in own(seeds=2).run(edit)] == ["missed.txt has changed"] * 2


def test_runs_of_another_version_seed_or_scenario_are_not_gathered(own, monkeypatch):
    axis = "election.options.passes=1,2"
    cells = own(axis, seeds=2).run()
    for source, target in (cells[0], cells[1]), (cells[0], cells[3]):
        shutil.copy(source.path / "result.json", target.path)
    assert len(own(axis, seeds=2).commands()) == 2
    monkeypatch.setattr(provenance, "code_version", lambda: "9")
    assert len(own(axis, seeds=2).commands()) == 4


def test_commands_leave_running_jobs_alone_and_repeat_dead_ones(own):
    sweep = own(seeds=4)
    sweep.commands()
    locked, elsewhere, unmarked, dead = (cell.path for cell in sweep.cells)
    for path in locked, elsewhere, unmarked, dead:
        path.mkdir(parents=True)
        (path / "history.jsonl").touch()
    (elsewhere / ".running").write_text("another machine")
    with in_progress.marked(locked):
        shutil.copy(locked / ".running", dead)
        [command] = own(seeds=4).commands()
        assert str(dead) in command and not dead.exists()
        assert all((path / "history.jsonl").exists() for path in (locked, elsewhere, unmarked))
        assert [cell.running for cell in own(seeds=4).run()] == [True, True, False, False]


def test_text_in_an_axis_reaches_no_file_or_name_and_numbers_stay_readable(own):
    sweep = own("election.options.token=Tok1x,Tok2x", "election.options.passes=1,2")
    sweep.run()
    sweep_summary.write(sweep)
    for path in sweep.out.rglob("*"):
        text = path.name + (path.read_text(errors="replace") if path.is_file() else "")
        assert "Tok1x" not in text and "Tok2x" not in text
    found = [
        (row["election.options.token"], row["election.options.passes"])
        for row in rows(sweep.out / "runs.csv")
    ]
    assert found == [("#1", "1"), ("#1", "2"), ("#2", "1"), ("#2", "2")]


def test_a_handover_that_never_happened_stays_in_the_median(own):
    fault = "faults=[{at: 0.5s, do: kill, target: busiest-leader}]"
    sweep = own("election.options.missed=2,500", seeds=2, settings=[fault, "topology.area=[50,50]"])
    sweep.run()
    sweep_summary.write(sweep)
    [_, endless] = rows(sweep.out / "figures/election-handover_ms-by-election-options-missed.csv")
    assert endless["median"] == "inf"
    quick, never = (
        row for row in rows(sweep.out / "summary.csv") if row["figure"] == "election.handover_ms"
    )
    assert float(quick["median"]) < 1000
    assert (never["runs"], never["endless"], never["median"]) == ("2", "2", "inf")


def test_an_unknown_run_is_counted_and_its_figures_are_not_pooled(own):
    sweep = own(seeds=3)
    for cell in sweep.run()[:2]:
        (cell.path / "result.json").write_text(json.dumps(cell.result | {"verdict": "unknown"}))
    sweep.run()
    outcomes, medians = sweep_summary.write(sweep)
    assert dict(zip(outcomes.header, outcomes.rows[0], strict=True))["unknown"] == 2
    assert {row[-1] for row in medians.rows} == {"1 of 3"}
    assert "messages.lost" not in {row["figure"] for row in rows(sweep.out / "summary.csv")}
