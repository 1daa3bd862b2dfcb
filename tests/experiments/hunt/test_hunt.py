"""Whole hunts: in the simulator, and one trial of each sort in a real lab."""

import json
import re
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import Future
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from typer.testing import CliRunner

from brokerlab.cli.main import app
from brokerlab.experiments import pools, simulation_pool
from brokerlab.experiments.hunt import hunt
from brokerlab.experiments.hunt.record import Record, Rerun, Tried
from brokerlab.experiments.hunt.schedule import Step
from brokerlab.experiments.hunt.trial_files import TrialFiles
from brokerlab.experiments.hunt.trials import Trials
from brokerlab.experiments.pool import Pool
from brokerlab.experiments.run_processes import Children
from brokerlab.formats.errors import BadInput, CannotRun
from brokerlab.scenarios.result import read_result
from brokerlab.systems.table import load_scenario
from brokerlab.testbed.examples import EXAMPLES

FIELD = """
topology: {kind: sensor-field, sensors: 3, gateways: 2, area: [10, 10]}
cluster: none
engine: simulated
election: {profile: "election.py:FirstHeard", options: {period: 1s, missed: 1}}
duration: 6s
"""


class InProcess(Pool):
    """Stands for the pool of processes, which takes longer to start than these hunts take."""

    def __init__(self, jobs):
        pass

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        pass

    def submit(self, file, out):
        done = Future()
        done.set_result(simulation_pool.simulate(file, out, ()))
        return done


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(pools, "Simulations", InProcess)
    monkeypatch.setattr(signal, "signal", lambda *arguments: None)
    (tmp_path / "project").mkdir()
    shutil.copy(EXAMPLES / "own/election.py", tmp_path / "project")
    (tmp_path / "project/field.yaml").write_text(FIELD)
    return tmp_path / "project/field.yaml"


def plant(file, old, new):
    algorithm = file.with_name("election.py")
    assert old in algorithm.read_text()
    algorithm.write_text(algorithm.read_text().replace(old, new))


def command(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def hunt_until(file, out, runs, monkeypatch, seed=1, kind=Tried):
    """Interrupts it as Ctrl-C would, and returns all trials so far."""
    submit = InProcess.submit

    def interrupting(pool, *arguments):
        if len(Record(out).all(kind)) == runs:
            raise KeyboardInterrupt
        return submit(pool, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(InProcess, "submit", interrupting)
        hunt.Hunt(file, out=out, seed=seed).run(600)
    return [tried.trial for tried in Record(out).all(Tried)]


def test_a_planted_fault_is_found_shrunk_and_repeats_from_its_file(file, tmp_path, monkeypatch):
    plant(file, "self.follow(None)", "self.follow(None)\n        self.on_hello = lambda g: None")
    hunt_until(file, tmp_path / "out", 5, monkeypatch, kind=Rerun)
    earlier = Record(tmp_path / "out").all(Rerun)
    done = command("hunt", file, "--out", tmp_path / "out")
    reruns = Record(tmp_path / "out").all(Rerun)
    assert reruns[5].trial != earlier[0].trial, "the examination began again"
    assert len(list((tmp_path / "out/trials").glob("*/result.json"))) == 2
    assert done.exit_code == 1
    text = (tmp_path / "out/found.yaml").read_text()
    assert "It failed in 10 of 10 fresh runs." in text
    assert len(yaml.safe_load(text)["faults"]) == 1
    assert "orphans" in (tmp_path / "out" / re.search(r"\S+report.html", text)[0]).read_text()

    again = ["run", tmp_path / "out/found.yaml", "--no-report", "--out"]
    assert command(*again, tmp_path / "before").exit_code == 1
    assert command("hunt", file, "--out", tmp_path / "out").stdout == done.stdout
    shutil.copy(EXAMPLES / "own/election.py", file.parent)
    assert command(*again, tmp_path / "after").exit_code == 0

    mended = command("hunt", file, "--out", tmp_path / "out", "--for", "1ms")
    assert "election.py has changed" in mended.stderr
    assert mended.exit_code == 0
    assert re.search(r"by target and kind.*Pairs of faults.*Nothing found", mended.stdout, re.S)
    assert not (tmp_path / "out/found.yaml").exists()


def test_a_doubtful_failure_waits_for_the_end_of_the_search(file, tmp_path, monkeypatch):
    plant(file, "self.follow(None)", "self.follow(None)\n        self.on_hello = lambda g: None")
    monkeypatch.setattr(hunt.Examination, "comes_again_at_once", lambda examination: False)
    verdicts = []
    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + 600 * verdicts.count("failed"))
    monkeypatch.setattr(hunt, "time", clock)
    monkeypatch.setattr(
        hunt.Hunt, "_tell", lambda _, one, *rest: verdicts.append(one.outcome.verdict)
    )
    search = hunt.Hunt(file, out=tmp_path / "out")
    search.run(1000, jobs=1)
    assert verdicts.count("failed") == 2
    assert (search.find.number, search.find.failures) == (verdicts.index("failed") + 1, 10)


def test_the_seed_fixes_a_hunt_however_it_is_interrupted(file, tmp_path, monkeypatch):
    whole = hunt_until(file, tmp_path / "a", 16, monkeypatch)
    assert hunt_until(file, tmp_path / "b", 14, monkeypatch) == whole[:14]
    assert hunt_until(file, tmp_path / "b", 16, monkeypatch) == whole
    assert hunt_until(file, tmp_path / "c", 2, monkeypatch, seed=2) != whole[:2]
    with pytest.raises(BadInput, match="holds a hunt of other settings"):
        hunt.Hunt(file, out=tmp_path / "c").run(1)


def test_a_scenario_that_fails_by_itself_is_refused(file, tmp_path):
    plant(file, 'self.send("*sensors", "hello")', "pass")
    with pytest.raises(BadInput, match=r"fails with no fault at all(.|\n)*orphans: 3"):
        hunt.Hunt(file, out=tmp_path / "out", overrides=["expect.orphans=0"]).run(1)


def test_labs_that_cannot_run_are_not_taken_for_nothing_found(file, tmp_path, monkeypatch):
    submit = InProcess.submit

    def only_without_faults(pool, path, out):
        if "faults" not in path.read_text():
            return submit(pool, path, out)
        broken = Future()
        broken.set_exception(CannotRun("no memory\nwhat a program printed"))
        return broken

    monkeypatch.setattr(InProcess, "submit", only_without_faults)
    with pytest.raises(CannotRun, match="Too few schedules could be judged"):
        command("hunt", file, "--out", tmp_path / "out", "--for", "1us")
    with pytest.raises(CannotRun, match=r"in a row could not be judged: no memory$"):
        command("hunt", file, "--out", tmp_path / "out")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--for", "10"], "--for: 10 has no unit"),
        (["--for", "0"], "--for: give a time above 0"),
        (["--faults", ","], "--faults: name kinds"),
        (["--faults", "Kill, alarm"], "'alarm' hits nothing"),
        (["--set", "election.options.word=hunter2"], "word=<not recorded>: found.yaml could not"),
    ],
)
def test_bad_options_are_refused(file, tmp_path, words, cause):
    plant(file, "    missed: int", '    word: str = ""\n    missed: int')
    with pytest.raises(BadInput, match=cause):
        command("hunt", file, "--out", tmp_path / "out", *words)
    assert not (tmp_path / "out").exists()


def test_ctrl_c_leaves_an_account_and_no_run(file, tmp_path):
    argv = [sys.executable, "-m", "brokerlab", "hunt", file, "--out", tmp_path / "out"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as child:
        next(line for line in child.stderr if line.startswith("[run 1,"))
        child.send_signal(signal.SIGINT)
        printed, errors = child.communicate()
    assert (child.returncode, "Traceback" in errors) == (130, False)
    assert "Tried " in printed
    left = {path.name for path in (tmp_path / "out").rglob("*") if path.parent.name == "out"}
    assert left == {"hunt.jsonl", "report.html", "trials"}


@pytest.mark.root
def test_a_lab_recovers_between_schedules_and_ends_when_it_is_whole(tmp_path):
    files = TrialFiles(load_scenario(Path(__file__).with_name("planted") / "cluster.yaml"))
    trial = ((Step(0, "kill", "b1", 0.1),), (Step(0, "power-off", "b2", 0.1),))
    with Children() as pool:
        trials = Trials(files, tmp_path, pool, 1)
        outcome = trials.outcome(started := trials.start(trial, 0.1))
    assert (outcome.verdict, len(outcome.traces)) == ("passed", 2), outcome.reasons
    assert all("broker-joining" in trace.events for trace in outcome.traces)
    events = map(json.loads, (started.folder / "history.jsonl").read_text().splitlines())
    story = [
        (event["event"], event.get("broker") or event.get("target"))
        for event in sorted(events, key=lambda event: event["t"])
        if event["event"] in ("fault", "broker-serving", "stop")
    ]
    assert ("broker-serving", "b1") in story[
        story.index(("fault", "b1")) : story.index(("fault", "b2"))
    ]
    assert ("broker-serving", "b2") in story[
        story.index(("fault", "b2")) : story.index(("stop", None))
    ]
    assert read_result(started.folder / "result.json")["duration_s"] < 90
