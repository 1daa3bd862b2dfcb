"""What NHL-BA2C's dispatch, search and unloading do to a run."""

from collections import Counter

import pytest

from brokerlab.systems.scheduling.model import Attempt, Task, Worker
from brokerlab.systems.scheduling.schedulers.nhl_ba2c.monitor import Monitor
from tests.systems.scheduling.schedulers.runs import ended, run, tasks


def counts(trial, name):
    return Counter(row.worker for task, row in ended(trial).items() if task.startswith(name))


def test_pool_sized_batches_go_to_the_pools_in_turn():
    trial = run("nhl-ba2c", {"fog": {"nodes": 12}}, tasks("t", "1s", 12), pool_size=4)
    pools = [(int(row.worker[3:]) - 1) // 4 for row in ended(trial).values()]
    assert pools == [0] * 4 + [1] * 4 + [2] * 4
    assert set(counts(trial, "t").values()) == {1}


def test_new_tasks_go_to_the_pool_of_idle_workers():
    load = tasks("long", "60s", 4), tasks("new", "1s", 4, rate=0.2, start="1s")
    trial = run("nhl-ba2c", {"fog": {"nodes": 8}}, *load, pool_size=8)
    assert not counts(trial, "long").keys() & counts(trial, "new").keys()


@pytest.mark.parametrize("busy", ["fog1", "fog2"])
def test_a_worker_that_is_loaded_already_is_passed_over(busy):
    workers = {busy: {"labels": {"load": 0.8}}}
    trial = run("nhl-ba2c", {"fog": {"nodes": 2}}, tasks("t", "1s"), workers=workers)
    assert busy not in counts(trial, "t")


def test_a_tasks_memory_counts_toward_the_load():
    worker = Worker("fog1", "fog", 4, 2.0, 0.0, "rack", labels={"memory": 8})
    monitor = Monitor([worker])
    attempt = Attempt(1, Task("t", 16, labels={"memory": 6}), worker, 1, assigned=0)
    monitor.add(attempt, now=0)
    assert monitor.points(now=4).tolist() == [[(8 - 4) / 4, (1 / 4 + 6 / 8) / 2]]
    monitor.remove(attempt, now=8)
    assert monitor.points(now=8).tolist() == [[0, 0]]


def test_the_search_beats_round_robin_on_unequal_workers_and_the_published_fitness_does_not():
    def makespan(scheduler, **options):
        tiers = {"fog": {"nodes": 20, "speed": [1, 2, 4, 8]}}
        return run(scheduler, tiers, tasks("t", "8s", 20), **options).result["makespan_ms"] / 1000

    assert makespan("nhl-ba2c") < 4.1
    assert makespan("nhl-ba2c", fitness="published", unload=False) > makespan("round-robin") == 8


def test_unloading_moves_what_waits_past_the_pools_mean_makespan():
    def tried(unload):
        """Two workers get 30 tasks each. When two more are back, they have 24 and 18 left."""
        return run(
            "nhl-ba2c",
            {"fog": {"nodes": 4, "true_speed": [0.5, 1, 1, 1]}},
            tasks("t", "1s", 60, start="3s"),
            tasks("later", "1s", start="15100ms"),
            faults=[{"at": "0s", "do": "kill", "target": n, "for": "8s"} for n in ("fog3", "fog4")],
            unload=unload,
        ).result

    # Means of 21, 20 and 19.5 s move two tasks, then one, and one more.
    kept, unloaded = tried(False), tried(True)
    assert (kept["recalled"], unloaded["recalled"], unloaded["counts"]["migrations"]) == (0, 4, 4)
    assert kept["makespan_ms"] - unloaded["makespan_ms"] == pytest.approx(8000)
