"""$BROKERLAB_OPS in real labs. They mostly wait, so all run side by side."""

import contextlib
import csv
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from brokerlab.testbed.examples import EXAMPLES
from tests.scenarios.test_runs import finish, started

pytestmark = pytest.mark.root

SAY = r"""say() { echo "{\"op\": \"$1\", \"id\": $2}" >>"$BROKERLAB_OPS"; }
"""
SCRIPTS = {
    # The first time, four processes write at once, and then it is killed in mid-line.
    "write.sh": """
        cd "$BROKERLAB_WORK_DIR"
        [ -e again ] && say send 7 && say confirm 7 && echo written && exec sleep 600
        for part in 1 2 3 4; do
            for n in $(seq ${part}00 ${part}49); do say send $n; say confirm $n; done &
        done
        wait; touch again; printf '{"op": "se' >>"$BROKERLAB_OPS"; echo written; exec sleep 600
    """,
    "read.sh": """
        for part in 1 2 3 4; do for n in $(seq ${part}00 ${part}49); do say receive $n; done; done
    """,
    "wait.sh": """
        copy="$BROKERLAB_RUN_DIR/logs/command-w.ops.jsonl"
        until grep -qs 'confirm", "id": 7}' "$copy"; do sleep 0.1; done
    """,
}
SHELL = """
topology: {kind: star, brokers: 0}
cluster: none
workloads:
  - {kind: command, name: w, host: h1, run: [sh, write.sh], background: true, ready: {log: written}}
  - {kind: command, host: h2, run: [sh, read.sh], after_load: true}
  - {kind: command, host: h2, run: [sh, wait.sh]}
faults: [{at: 0, do: kill, target: "command:w", for: 100ms}]
expect: {never_recovered: any}
"""
SHIPPED = {
    # A partition that never heals leaves no doubt, on a busy machine, that the others elect.
    "sentinel": ["--set=faults.0.for=", "--set=duration=7s"],
    "nats": [],
    "iperf3": [],
}


@pytest.fixture(scope="module")
def outcome():
    """Gives a run's folder and its result, by its name."""
    with contextlib.ExitStack() as stack:
        runs = {}
        for name in "shell", *SHIPPED:
            home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            home.chmod(0o755)
            for script, text in SCRIPTS.items():
                (home / script).write_text(SAY + text)
            if name in SHIPPED:
                run = started(home, EXAMPLES / name / f"{name}.yaml", *SHIPPED[name], caller=0)
            else:
                run = started(home, SHELL)
            runs[name] = home, stack.enter_context(run)
        yield lambda name: (runs[name][0] / "out", finish(*runs[name])[2])


def test_shell_processes_that_write_at_once_and_are_killed_in_mid_line(outcome):
    folder, result = outcome("shell")
    assert result["verdict"] == "fail", result["reasons"]
    assert [result["messages"][key] for key in ("confirmed", "received", "lost")] == [201, 200, 1]
    assert any("line 401): command-w was stopped" in text for text in result["warnings"])
    judged = (folder / "result.json").read_text()
    for path in folder / "result.json", folder / "lost.csv", *folder.glob("logs/*.ops.jsonl"):
        path.unlink()
    subprocess.run([sys.executable, "-m", "brokerlab", "report", folder], capture_output=True)
    assert (folder / "result.json").read_text() == judged
    [row] = csv.DictReader((folder / "lost.csv").read_text("utf-8-sig").splitlines())
    assert (row["id"], row["publisher"]) == ("7", "h1")


def test_iperf3_reports_metrics(outcome):
    _, result = outcome("iperf3")
    assert result["verdict"] == "pass", result["reasons"]
    assert 0 < result["metrics"]["mbit"] <= 20


def test_sentinel_loses_acknowledged_writes_in_a_partition(outcome):
    _, result = outcome("sentinel")
    assert result["verdict"] == "fail", result["reasons"]
    assert result["messages"]["lost"] == result["faults"][0]["lost"] > 0


def test_jetstream_passes_through_a_kill(outcome):
    _, result = outcome("nats")
    assert result["verdict"] == "pass", result["reasons"]
    assert result["messages"]["confirmed"] == result["messages"]["received"] == 200
