"""A sweep's figures and tables for a paper."""

import csv
import json
import math
import shutil
import statistics
from pathlib import Path

import numpy as np
import pytest

from brokerlab.experiments import numeric_axes, simulation_pool, sweep_figures, sweep_summary
from brokerlab.experiments.stored_sweep import StoredSweep
from brokerlab.experiments.sweep import Sweep
from brokerlab.experiments.variants import matrix
from brokerlab.formats.errors import BadInput
from brokerlab.reports import tables, times
from brokerlab.reports.paper import latex
from brokerlab.reports.paper.distributions import Distribution
from brokerlab.reports.tables import Table
from brokerlab.scenarios.run_folder import Run
from tests.scenarios.script import PUBLISHER, Script

RELEASE_1 = Path(__file__).parents[1] / "release_1"


def rows(path):
    with path.open() as sheet:
        return list(csv.DictReader(sheet))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ("100,20", ("", [20, 100])),
        ("1s,0,200ms", ("ms", [0, 200, 1000])),
        ("0.1%,1%", ("%", [0.1, 1])),
        ("0.5J,20mJ", ("mJ", [20, 500])),
        ("1s,1000ms", None),
        ("1s,1kbit", None),
        ("5,max", None),
    ],
)
def test_an_axis_is_numeric_if_its_values_fit_one_scale(values, expected):
    found = next(numeric_axes.find(matrix([f"duration={values}"])), None)
    assert (found and (found.unit, [x for x, _ in found.series[""]])) == expected


def test_a_numeric_axis_gives_a_line_for_each_other_variant(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "headlines", lambda *_: {})
    file = tmp_path / "field.yaml"
    file.write_text("topology: {kind: sensor-field, gateways: 2, area: [99, 99]}\nduration: 1ms")
    axes = matrix(["topology.sensors=8,4", "election.profile=coverage,thesis"])
    sweep = Sweep(file, axes, 2, tmp_path / "out", ["engine=simulated"])
    sweep.commands()
    for cell in sweep.cells:
        simulation_pool.simulate(file, cell.path, sweep._job(cell).settings)
    stored = StoredSweep.read(sweep.out)
    sweep_figures.write(stored, ["election.messages"])
    stem = sweep.out / "figures/election-messages-by-topology-sensors"
    drawn = rows(stem.with_suffix(".csv"))
    assert [(row["series"], row["topology.sensors"]) for row in drawn] == [
        (profile, size) for profile in ("coverage", "thesis") for size in ("4.0", "8.0")
    ]
    counts = [
        c.result["election"]["messages"] for c in stored.cells if c.variant.name == axes[2].name
    ]
    found = [float(drawn[0][key]) for key in ("median", "low", "high", "confidence")]
    assert found == [statistics.median(counts), min(counts), max(counts), 0.5]
    pdf = stem.with_suffix(".pdf").read_bytes()
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf and b"/MediaBox [ 0 0 239.76 " in pdf
    assert 'width="239.76pt"' in stem.with_suffix(".svg").read_text()
    with pytest.raises(BadInput, match=r"did you mean 'election\.messages'"):
        sweep_figures.write(stored, ["election.mesages"])

    result = json.loads((path := stored.cells[-1].path / "result.json").read_text())
    result["source"]["settings"] = "others"
    path.write_text(json.dumps(result))
    with pytest.raises(BadInput, match="not that of the earlier seeds"):
        StoredSweep.read(sweep.out)


def test_a_sweep_of_the_first_release_is_summed_up_again(tmp_path):
    out = shutil.copytree(RELEASE_1 / "sweep", tmp_path / "sweep")
    before = rows(out / "runs.csv")
    sweep_summary.write(StoredSweep.read(out))
    for key in "variant", "election.profile", "verdict", "election.duration_ms", "folder":
        assert [row[key] for row in rows(out / "runs.csv")] == [row[key] for row in before]
    assert "election.profile=thesis &" in (out / "tables/medians.tex").read_text()


def test_a_distribution_weighs_each_time_alike_and_keeps_its_tail():
    pooled = Distribution()
    pooled.add(np.arange(1, 99_999))
    pooled.add([1e9, math.inf])
    values, shares = pooled.steps()
    assert len(values) < 1200 and list(values[-3:]) == [99_998, 1e9, math.inf]
    assert shares == pytest.approx([*(values[:-2] / 1e5), 0.99999, 1])


def test_reconnect_times_run_from_a_lost_connection_to_the_next(tmp_path):
    run = Script(tmp_path / "run", consumer=False)
    run.flow(0, 500, to=99)
    run.fault(500)
    run.drop(PUBLISHER, 510, back=640)
    run.send(640, to=99)
    run.drop(PUBLISHER, 700, back=None)
    run.end()
    found = times.of_run(Run.read(tmp_path / "run"), [])
    assert found["reconnect time (ms)"] == [130, math.inf]
    assert len(found["confirm latency (ms)"])


def test_a_users_text_stays_text_in_latex():
    table = Table("a\n\\input{x}", ["50% & up", "n"], [["[a]_$x^2$ \\input{x} --#~", 1200]])
    assert latex.tabular(table).splitlines()[1:6:2] == [
        r"\begin{tabular}{lr}",
        r"50\% \& up & n \\",
        r"{[}a]\_\$x\textasciicircum{}2\$ \textbackslash{}input\{x\} -{}-\#\textasciitilde{} & "
        r"1,200 \\",
    ]
