"""Sweeps, over the simulator, which needs no root."""

import csv
import json
import math
import random
import shlex

import pytest

from brokerlab.experiments import sweep_summary
from brokerlab.experiments.sweep import Sweep
from brokerlab.experiments.sweep_summary import Estimate
from brokerlab.experiments.variants import matrix
from brokerlab.formats.errors import BadInput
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
    assert [(row["runs"], round(float(row["median"]))) for row in summary] == [
        ("3", 200),
        ("3", 210),
    ]
    assert (summary[1]["pairs"], round(float(summary[1]["difference"]))) == ("3", 10)


def test_an_interval_takes_six_values_and_holds_the_true_median_as_often_as_it_says():
    assert Estimate.of(range(5)).low is None
    assert Estimate.of([1, 2, 3, 4, 5, math.inf]) == Estimate(6, 3.5, 1, math.inf)
    chance = random.Random(1)
    found = [Estimate.of([chance.expovariate(1) for _ in range(20)]) for _ in range(1000)]
    assert 940 <= sum(each.low <= math.log(2) <= each.high for each in found) <= 980
