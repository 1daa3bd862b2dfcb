"""Run folders that the first release wrote."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from brokerlab.cli.main import app
from brokerlab.scenarios.result import read_result

RUNS = Path(__file__).parents[1] / "release_1/runs"
SAME = (
    *("name", "seed", "complete", "duration_s", "environment", "throughput_per_s", "latency_ms"),
    *("links", "brokers", "imbalance", "load", "components", "commands", "factory", "election"),
)


def brokerlab(*words):
    done = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert done.exit_code == 0, done.output


def reported(name, tmp_path):
    folder = shutil.copytree(RUNS / name, tmp_path / name)
    brokerlab("report", folder)
    assert "<svg" in (folder / "report.html").read_text()
    then, now = (json.loads((each / "result.json").read_text()) for each in (RUNS / name, folder))
    assert {key: now[key] for key in SAME} == {key: then[key] for key in SAME}
    return then, now


@pytest.mark.parametrize("name", ["cluster", "mqtt"])
def test_a_run_of_built_in_clients_keeps_its_figures(tmp_path, name):
    then, now = reported(name, tmp_path)
    assert now["verdict"] == then["verdict"] == "pass"
    assert now["messages"] == then["messages"] | {"vanished": None, "missed": None}
    (queue,) = now["queues"]
    assert (queue["lost"], queue["vanished"]) == (0, None)
    assert queue["settled"] + queue["left"] == then["messages"]["received"]
    assert 0 < now["faults"][0]["outage_ms"] < 200


def test_a_programs_losses_are_null_since_its_routes_were_not_recorded(tmp_path):
    then, now = reported("program", tmp_path)
    assert (then["verdict"], then["messages"]["lost"]) == ("pass", 0)  # One queue lost all ten.
    assert (now["verdict"], now["messages"]["confirmed"]) == ("unknown", 10)
    assert now["messages"]["lost"] is now["queues"] is now["losses"] is None


def test_they_can_be_compared(tmp_path):
    brokerlab("compare", RUNS / "cluster", RUNS / "program", "--out", tmp_path / "both.html")
    with (tmp_path / "both.csv").open() as sheet:
        rows = {row[0]: row[1:] for row in csv.reader(sheet)}
    assert rows["messages.lost"] == ["0", ""]


def test_a_stored_result_gets_nulls_for_the_keys_that_it_lacks():
    result = read_result(RUNS / "cluster/result.json")
    assert result["messages"]["lost"] == 0
    assert result["queues"] is result["messages"]["vanished"] is result["faults"][0]["lost"] is None
