"""A field's run folder, a sweep's folder and scenario files, as the first release wrote them."""

import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from brokerlab.cli.main import app
from brokerlab.systems.table import load_scenario

RELEASE = Path(__file__).parents[2] / "release_1"
THESIS = "sweep/2-election-profile-thesis/seed-1"


def brokerlab(*words):
    done = CliRunner().invoke(app, list(map(str, words)))
    assert done.exit_code == 0, (done.output, done.exception)


def result(folder):
    return json.loads((folder / "result.json").read_text())


def holds(new, old):
    """Whether the new data has all of the old."""
    if isinstance(old, dict):
        return all(holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@pytest.mark.parametrize("name", ["field_run", "sweep/1-election-profile-coverage/seed-1"])
def test_a_stored_run_is_judged_and_drawn_as_before(tmp_path, name):
    folder = shutil.copytree(RELEASE / name, tmp_path / "run")
    brokerlab("report", folder)
    old, new = result(RELEASE / name), result(folder)
    assert holds(new, {key: old[key] for key in ("verdict", "election", "messages")})
    assert new["source"] is None
    assert "sensor handed over" in (folder / "report.html").read_text()


def test_a_stored_handover_that_never_happened_is_now_endless(tmp_path):
    folder = shutil.copytree(RELEASE / THESIS, tmp_path / "run")
    assert result(folder)["election"]["handover_ms"] == []
    brokerlab("compare", folder, RELEASE / "field_run", "--out", tmp_path / "c.html")
    assert "election.handover_ms,inf," in (tmp_path / "c.csv").read_text()


@pytest.mark.parametrize("name", ["field_run", THESIS])
def test_a_stored_scenario_means_the_same(name):
    run = json.loads((RELEASE / name / "history.jsonl").read_text().partition("\n")[0])
    assert holds(
        load_scenario(RELEASE / name / "scenario.yaml").scenario.resolved(), run["scenario"]
    )


def test_a_scenario_with_the_elections_own_engine_key_runs(tmp_path):
    simulated = ["--set", "election.engine=simulated", "--no-report"]
    brokerlab("run", RELEASE / "field.yaml", *simulated, "--out", tmp_path / "out")
    assert result(tmp_path / "out")["election"]["handovers"][0]["handed_over"] == 4


def test_a_stored_sweep_is_run_again_and_its_old_runs_are_kept_apart(tmp_path):
    out = shutil.copytree(RELEASE / "sweep", tmp_path / "sweep")
    vary = "election.profile=coverage,thesis"
    brokerlab("sweep", RELEASE / "sweep.yaml", "--vary", vary, "--out", out)
    for path in (RELEASE / "sweep").rglob("*.*"):
        if path.name != "sweep.json":
            kept = out / "superseded/1" / path.relative_to(RELEASE / "sweep")
            assert kept.read_bytes() == path.read_bytes()
    coverage = "1-election-profile-coverage/seed-1"
    old, new = result(RELEASE / "sweep" / coverage), result(out / coverage)
    assert new["source"] and holds(new["election"], old["election"])
