"""Runs on workers: against executors in this process, and against a real Dask cluster."""

import asyncio
import json
import os
import shutil
import socket
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import brokerlab
from brokerlab.benchmarks import catalogue
from brokerlab.experiments import pools, sweep, sweep_summary
from brokerlab.experiments.helper_process import HelperProcess, NotBegun
from brokerlab.experiments.pool import Job
from brokerlab.experiments.remote import dispatcher, messages, run_folders, tasks
from brokerlab.experiments.remote.parcel import Parcel
from brokerlab.experiments.remote.workers import Worker
from brokerlab.experiments.sweep import Sweep
from brokerlab.experiments.variants import matrix
from brokerlab.formats.errors import BadInput, CannotRun
from brokerlab.scenarios.run_folder import Run
from brokerlab.systems.table import CHECKERS
from brokerlab.testbed.examples import EXAMPLES

AXIS = "election.options.missed=3,4"
ALGORITHM = """
from pathlib import Path
from election import FirstHeard

class Mine(FirstHeard):
    def sensor(self, name, random):
        assert (Path(__file__).parent / ("la" + "te.txt")).read_text() == "x" * 50_000
        return super().sensor(name, random)
"""


@pytest.fixture
def file(tmp_path):
    """It names a file by its absolute path, and one above it; its code imports and opens more."""
    for folder in "own/code", "own/study", "data":
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "data/sites.csv").write_text("x,y\n0,0\n30,0\n0,40\n")
    shutil.copy(EXAMPLES / "own/election.py", tmp_path / "own/code")
    (tmp_path / "own/code/mine.py").write_text(
        ALGORITHM.replace(".parent", ".parents[1] / 'study'")
    )
    (tmp_path / "own/study/late.txt").write_text("x" * 50_000)
    (tmp_path / "own/study/field.yaml").write_text(
        f"topology: {{kind: sensor-field, gateways: 2, positions: {tmp_path}/data/sites.csv}}\n"
        "election: {profile: '../code/mine.py:Mine'}\nengine: simulated\nduration: 1s\n"
    )
    return tmp_path / "own/study/field.yaml"


class Workers:
    """A cluster whose workers are threads. A dead one's tasks never finish, as in Dask."""

    address = "here"

    def __init__(self, *names):
        self.present, self.runs = dict.fromkeys(names, 1), []
        self.before_run = lambda worker: None
        self._thread = ThreadPoolExecutor(1)

    def workers(self):
        return dict(self.present)

    def executor(self, worker, overlapping):
        cluster = self

        class Executor:
            def submit(self, function, *arguments):
                if function is tasks.run:
                    cluster.runs.append(worker)
                    cluster.before_run(worker)
                elif worker.startswith("old"):
                    return cluster._thread.submit(lambda: "it has version 0.1 of brokerlab")
                alive = worker in cluster.present
                return cluster._thread.submit(function, *arguments) if alive else Future()

        return Executor()

    def close(self, workers, farewell):
        farewell()
        self._thread.shutdown()


@pytest.fixture
def on(monkeypatch, tmp_path):
    """Runs a sweep on such a cluster, and checks that it leaves no files on the workers."""
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    monkeypatch.setattr(dispatcher, "_REVIEW_S", 0.01)

    def run(cluster, experiment, say=lambda line: None):
        def open_pool(*_):
            return dispatcher.Dispatcher(cluster, has_labs=False, say=say)

        with monkeypatch.context() as patch:
            patch.setattr(sweep, "open_pool", open_pool)
            return experiment.run(say, scheduler="here")

    yield run
    assert not list((tmp_path / "temporary").iterdir())


def workers_by_seed(cells):
    found = {}
    for cell in cells:
        found.setdefault(cell.seed, set()).add(run_folders.placement_of(cell.path).worker)
    return found


def test_a_seed_starts_afresh_when_its_worker_dies_and_other_versions_get_nothing(
    file, on, tmp_path, monkeypatch
):
    monkeypatch.setattr(tasks, "_TASK_S", 0)  # As if each run were long.
    cluster, said = Workers("a", "old"), []

    def die_once_a_run_has_finished(worker):
        if worker == "a" and list(tmp_path.glob("out/*/seed-*")):
            cluster.present = {"b": 1, "old": 1, "old and late": 1}

    cluster.before_run = die_once_a_run_has_finished
    experiment = Sweep(file, matrix([AXIS]), 2, tmp_path / "out")
    cells = on(cluster, experiment, said.append)
    assert [cell.outcome.verdict for cell in cells] == ["pass"] * 4
    assert workers_by_seed(cells) == {1: {"b"}, 2: {"b"}}
    assert len(list(tmp_path.glob("out/superseded/*/*/seed-1"))) == 1
    assert set(cluster.runs) == {"a", "b"}
    assert "the worker old is refused: it has version 0.1 of brokerlab" in said
    # They are runs of the caller's files, here too, and name no path of the worker's.
    assert Sweep(file, matrix([AXIS]), 2, tmp_path / "out").commands() == []
    assert Run.read(cells[0].path, CHECKERS).result["source"] == cells[0].result["source"]
    assert "late.txt" in cells[0].result["source"]["inputs"]
    assert not any("temporary" in path.read_text() for path in cells[0].path.glob("*.*"))


def test_short_runs_of_a_seed_share_a_task_and_give_the_rows_of_a_local_sweep(
    file, on, tmp_path, monkeypatch
):
    monkeypatch.setattr(tasks, "_TASK_S", 600)
    variants, counts = matrix(["election.options.missed=2,3,4"]), []
    for seeds in 1, 4:  # The first seed's files take some tasks more.
        experiment = Sweep(file, variants, seeds, tmp_path / f"out-{seeds}")
        on(cluster := Workers("a"), experiment)
        counts.append(len(cluster.runs))
    assert counts[1] - counts[0] == 3
    local = Sweep(file, variants, 4, tmp_path / "local")
    local.run()
    assert rows_of(experiment) == rows_of(local)


def test_a_lab_never_shares_a_simulations_task(tmp_path):
    def submit(function, caller, orders, worker, is_lab, slots):
        sent.append((len(orders), is_lab))
        (task := Future()).set_result([messages.encode(messages.Failed("not run"))])
        return task

    (file := tmp_path / "s.yaml").write_text(
        "topology: {kind: tiers, tiers: {fog: {nodes: 1}}}\n"
        "workloads: [{kind: tasks, count: 1, work: 1s}]"
    )
    settings = [(f"engine={engine}",) for engine in ("simulated", "simulated", "emulated") * 2]
    runs = [(Job(file, tmp_path / f"{n}", s), Parcel(file, s)) for n, s in enumerate(settings)]
    worker, sent = Worker("a", 1, SimpleNamespace(submit=submit), "caller"), []
    for first in 0, 2:
        with pytest.raises(CannotRun, match="not run"):
            worker.run(*runs[first], runs[first + 1 :])
    assert sent == [(2, False), (1, True)]


def test_an_interruption_ends_a_run_that_would_never_end(file, on, tmp_path):
    os.mkfifo(began := tmp_path / "began")
    endless = f"open('/' + {str(began)[1:]!r}, 'w').close(); __import__('time').sleep(999) #"
    code = tmp_path / "own/code/mine.py"
    code.write_text(code.read_text().replace("assert", endless))
    with dispatcher.Dispatcher(Workers("a"), has_labs=False, say=print) as pool:
        run = pool.submit(file, tmp_path / "out/run")
        began.read_text()
    with pytest.raises(CannotRun, match="interrupted"):
        run.result(0)
    assert not (tmp_path / "out").exists()


def test_a_cluster_of_other_versions_alone_is_an_error(file, on, tmp_path):
    with pytest.raises(CannotRun, match=r"no worker that can be used\n  - old: it has version 0.1"):
        on(Workers("old"), Sweep(file, matrix([]), 1, tmp_path / "out"))


@pytest.mark.parametrize("name", ["../x", "/tmp/x", "logs/../../x", "..\\x", "C:x", ""])
def test_a_returned_folder_cannot_write_outside_itself(tmp_path, name):
    with pytest.raises(CannotRun, match="outside"):
        run_folders.unpack(messages.Finished([], {"a": b"", name: b""}, []), tmp_path / "a/run")
    assert not list(tmp_path.iterdir())


def test_links_stay_on_the_worker_and_installed_programs_with_the_caller(tmp_path):
    (tmp_path / "link").symlink_to("/bin/sh")
    (tmp_path / "job.sh").write_text("true")
    (tmp_path / "s.yaml").write_text(
        "topology: {kind: star}\ncluster: none\n"
        "workloads: [{kind: command, host: h1, run: [/bin/sh, job.sh]}]"
    )
    assert set(run_folders.pack(tmp_path).files) == {"job.sh", "s.yaml"}
    order = Parcel(tmp_path / "s.yaml", ()).order((), with_large_files=True)
    assert order.contents == {str(tmp_path / "job.sh"): b"true"}


def test_what_cannot_be_spread_says_why(file, tmp_path, monkeypatch):
    with pytest.raises(BadInput, match="startup cannot be spread"):
        catalogue.run("startup", tmp_path / "bench", True, scheduler="tls://127.0.0.1:1")
    monkeypatch.setattr(pools, "find_spec", lambda name: None)
    with pytest.raises(CannotRun, match=r"brokerlab\[dask\]"):
        brokerlab.sweep(file, out=tmp_path / "out", scheduler="tls://127.0.0.1:1")


def test_a_scheduler_that_is_not_there_is_an_error(monkeypatch):
    from brokerlab.experiments.remote import dask_cluster

    monkeypatch.setattr(dask_cluster, "_CONNECT_S", 0.1)
    with socket.socket() as unused, pytest.raises(CannotRun, match="cannot reach the scheduler"):
        unused.bind(("127.0.0.1", 0))
        dask_cluster.DaskCluster(f"tcp://127.0.0.1:{unused.getsockname()[1]}")


def test_run_and_sweep_work_in_a_thread_with_an_event_loop(file, tmp_path):
    async def notebook():
        vary = {"election.options.missed": range(3, 5), "name": ["a, b"]}
        rows = brokerlab.sweep(file, vary, out=tmp_path / "out")
        settings = {"seed": 7, "name": "a: #1"}
        return rows, brokerlab.run(file, set=settings, out=tmp_path / "run", report=False)

    with ThreadPoolExecutor(1) as thread:
        rows, result = thread.submit(asyncio.run, notebook()).result()
    found = [(row["election.options.missed"], row["name"], row["verdict"]) for row in rows]
    assert found == [(3, "a, b", "pass"), (4, "a, b", "pass")]
    assert (result["seed"], result["name"]) == (7, "a: #1")
    assert json.loads((result.folder / "result.json").read_text()) == result
    with pytest.raises(brokerlab.BrokerlabError, match="list of values"):
        brokerlab.sweep(file, {"name": "ab"})


def rows_of(experiment):
    return sweep_summary.runs_table(experiment).csv()


@pytest.mark.root
def test_dask_workers_that_see_none_of_our_files(file, tmp_path):
    from brokerlab.benchmarks.loopback_cluster import LoopbackCluster

    hide = 'mount -t tmpfs none "$0" && exec "$@"'
    blind = ["unshare", "--mount", "sh", "-c", hide, str(tmp_path)]
    local = Sweep(file, matrix([AXIS]), 6, tmp_path / "local")
    local.run()
    with LoopbackCluster() as cluster:
        workers = [cluster.add_worker(blind) for _ in range(2)]
        spread = Sweep(file, matrix([AXIS]), 6, tmp_path / "spread")
        cells = spread.run(lambda line: line[0] == "[" and workers[0].kill(), 1, cluster.address)
        assert rows_of(spread) == rows_of(local)
        assert {len(each) for each in workers_by_seed(cells).values()} == {1}

        script = file.parent / "report.sh"
        script.write_text('#!/bin/sh\ncat "$1" >>"$BROKERLAB_OPS"\n')
        script.chmod(0o755)
        (tmp_path / "data/ops").write_text('{"op": "metric", "name": "answer", "value": 42}\n')
        file.write_text(
            "topology: {kind: star, clients: 1}\ncluster: none\n"
            f"workloads: [{{kind: command, host: h1, run: [./report.sh, {tmp_path}/data/ops]}}]"
        )
        [row] = brokerlab.sweep(file, out=tmp_path / "lab", scheduler=cluster.address)
    assert (row["verdict"], row["metrics.answer"]) == ("pass", 42)


def test_a_call_that_waited_behind_one_that_killed_the_helper_is_not_blamed():
    helper = HelperProcess()
    with pytest.raises(CannotRun, match="ended with code 3"):
        helper.call(os._exit, 3)
    with pytest.raises(NotBegun):
        helper.call(abs, -1)
    helper.end()


def test_calls_from_many_threads_get_their_own_answers():
    helper = HelperProcess()
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(lambda n: helper.call(abs, -n), range(200))) == list(range(200))
    helper.end()
