"""What a run records of a scenario, and what it leaves in the file."""

import hashlib
import json
import subprocess
import sys

import pytest
import yaml

from brokerlab.formats.errors import BadInput
from brokerlab.scenarios.model.private_values import NOT_RECORDED, recordable, recordable_setting
from brokerlab.systems.table import load_scenario

SCENARIO = """
topology: {kind: star, brokers: 0}
cluster: none
workloads:
  - kind: command
    host: h1
    run: [sh, -c, 'echo "$A" "$1"; sleep 0.2; exit 3', sh, "shop:Hidden1"]
    env: {A: Hidden2, PIN: 86420975, BROKER: $BROKERLAB_URL}
    ready: {run: [echo, Hidden3]}
"""


@pytest.mark.parametrize(
    ("typed", "recorded"),
    [
        ("election.options.passes=2", "election.options.passes=2"),
        ("election.options={wait: 2s, on: true}", "election.options={wait: 2s, on: true}"),
        ("workloads.0.run.0=python3", "workloads.0.run.0=python3"),
        ("workloads.0.env.A=", "workloads.0.env.A="),
        ("cluster.definitions=a.json", "cluster.definitions=a.json"),
        ("Workloads.0.ENV.a=1234", "Workloads.0.ENV.a=?"),
        ("workloads.0.run.2=x", "workloads.0.run.2=?"),
        ("workloads.0.run=[a, b, c]", 'workloads.0.run=["a", "?"]'),
        ("workloads=[{ENV: {a: b}}]", 'workloads=[{"ENV": {"a": "?"}}]'),
        ("workloads.0.ready={log: x}", 'workloads.0.ready={"log": "?"}'),
        ("cluster={config: {a.b: 1}}", 'cluster={"config": {"a.b": "?"}}'),
        ("cluster.options.key=x", "cluster.options.key=?"),
        ("topology.options={a: [1, x]}", 'topology.options={"a": ["1", "?"]}'),
    ],
)
def test_a_value_is_left_out_by_its_place_and_not_by_its_name(typed, recorded):
    assert recordable_setting(typed) == recorded.replace("?", NOT_RECORDED)


def test_a_copy_that_lacks_values_is_refused_rather_than_run_without_them(tmp_path):
    (tmp_path / "s.yaml").write_text(SCENARIO)
    copy = recordable(load_scenario(tmp_path / "s.yaml").scenario.resolved())
    (tmp_path / "copy.yaml").write_text(yaml.safe_dump(copy))
    with pytest.raises(BadInput, match=r"copy.yaml:\d+: workloads.0.*run the original file"):
        load_scenario(tmp_path / "copy.yaml")


@pytest.mark.root
@pytest.mark.parametrize("ready", ["{run: [echo, Hidden3]}", "{log: Hidden3}"])
def test_only_a_programs_own_log_holds_what_it_was_given(tmp_path, ready):
    file, out = tmp_path / "s.yaml", tmp_path / "out"
    file.write_text(SCENARIO)
    argv = [sys.executable, "-m", "brokerlab", "run", file, "--out", out, "--junit", out / "j.xml"]
    argv += ["--set", "workloads.0.env.B=Hidden4", "--set", f"workloads.0.ready={ready}"]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    assert "Hidden2 shop:Hidden1" in done.stdout + done.stderr

    texts = {path.name: path.read_text() for path in out.rglob("*") if path.is_file()}
    holders = {name for name, text in texts.items() if "Hidden" in text or "86420975" in text}
    assert holders - {"command-h1-probe.log"} == {"command-h1.log"}
    [command] = yaml.safe_load(texts["scenario.yaml"])["workloads"]
    assert (command["run"][0], list(command["env"])) == ("sh", ["A", "PIN", "BROKER", "b"])
    digest = hashlib.sha256(file.read_bytes()).hexdigest()
    assert json.loads(texts["result.json"])["source"]["sha256"] == digest
    assert digest in texts["report.html"]
