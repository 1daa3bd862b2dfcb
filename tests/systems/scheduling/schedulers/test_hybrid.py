"""What the hybrid scheduler's estimators and placements do to a run."""

import pytest

from tests.systems.scheduling.schedulers.runs import ended, run, story

CLOUD = {"cloud": {"nodes": 2, "cores": 16, "price": 3.6}}
"""A core-second costs 0.001."""


def stream(id_, rate=4000, **keys):
    shape = {"rate": rate, "service": "2ms", "window": "20s", "min_share": "50%"}
    return {"id": id_, "stream": shape, "max_cores": 16, **keys}


def batch(id_, work, *parents, limit=10, **keys):
    keys = {"parents": list(parents), "max_cores": 16, "labels": {"limit": limit}, **keys}
    return {"id": id_, "work": work, **keys}


def workflow(*tasks, **keys):
    return {"kind": "workflow", "tasks": list(tasks), **keys}


def figures(trial):
    result = trial.result
    return [result["makespan_ms"] / 1000, result["cost"] * 1000, result["processed_share"]]


def placed(trial):
    return {task: row.worker for task, row in ended(trial).items()}


CHAIN = workflow(stream("s"), batch("b", "60s", "s"))


@pytest.mark.parametrize(
    ("estimator", "expected"),
    [
        ("untuned", [20 + 10, 10 * 20 + 60, 1]),
        ("sampled", [20 + 10, 5 * 20 + 30, 0.5]),
        # The best window is 0.913 of 20 s, at 0.548 of the rate, which takes 6 whole cores.
        *((name, [28.3, 6 * 18.3 + 30, 0.5]) for name in ("gradient", "pso", "pso-repaired")),
    ],
)
def test_an_estimator_trades_data_for_time_and_cost(estimator, expected):
    assert figures(run("hybrid", CLOUD, CHAIN, estimator=estimator)) == pytest.approx(
        expected, 0.03
    )


def test_the_profiled_estimator_also_reaches_the_floor():
    time, cost, share = figures(run("hybrid", CLOUD, CHAIN, estimator="profiled"))
    assert (time < 30, cost < 150, share) == (True, True, pytest.approx(0.5))


def test_a_faster_worker_needs_fewer_cores():
    tiers = {"cloud": {"cores": 16, "speed": 2, "price": 3.6}}
    assert figures(run("hybrid", tiers, CHAIN, estimator="untuned")) == pytest.approx([30, 130, 1])


def test_a_streams_windows_are_tuned_by_one_search():
    def windows(count):
        shape = stream("s")["stream"] | {"kind": "stream", "windows": count, "max_cores": 16}
        return run("hybrid", CLOUD, shape).result

    assert windows(5)["processed_share"] == pytest.approx(0.5)
    assert windows(5)["counts"] == windows(1)["counts"]


def test_each_group_gets_the_cheapest_type_that_keeps_its_limits():
    tiers = {"fog": {"cores": 8}, "cloud": {"nodes": 2, "cores": [2, 8], "price": [1, 2]}}
    dag = workflow(batch("narrow", "20s"), batch("wide", "80s", "narrow"))
    trial = run("hybrid", tiers, dag, placement="groups")
    assert placed(trial) == {"narrow": "cloud1", "wide": "cloud2"}


def test_a_path_goes_wholly_to_one_layer():
    tiers = {"fog": {"cores": 4, "price": 1}, "cloud": {"cores": 16, "price": 3}}
    dag = workflow(
        batch("a", "10s"), batch("b", "80s", "a"), batch("c", "10s"), batch("d", "9s", "c")
    )
    found = placed(run("hybrid", tiers, dag, placement="paths"))
    assert found == {"a": "cloud1", "b": "cloud1", "c": "fog1", "d": "fog1"}


@pytest.mark.parametrize(("size", "worker"), [("1kB", "cloud1"), ("1GB", "fog1")])
def test_a_path_stays_by_its_data_when_moving_that_costs_more_than_it_saves(size, worker):
    tiers = {"fog": {"price": 2}, "cloud": {"price": 1, "transfer_price": 0.1}}
    dag = workflow(batch("a", "10s", input=size, origin="fog1"))
    assert placed(run("hybrid", tiers, dag, placement="paths")) == {"a": worker}


@pytest.mark.parametrize(("centres", "in_cloud", "cost"), [(1, 2, 70), (2, 1, 50), (3, 0, 30)])
def test_cooperating_centres_keep_work_out_of_the_cloud(centres, in_cloud, cost):
    tiers = {"fog": {"nodes": 3, "racks": 3, "price": 3.6}, "cloud": {"cores": 8, "price": 10.8}}
    trial = run("hybrid", tiers, workflow(*(batch(n, "10s") for n in "abc")), centres=centres)
    assert list(placed(trial).values()).count("cloud1") == in_cloud
    assert figures(trial)[:2] == pytest.approx([10, cost])


def test_a_task_whose_planned_worker_has_died_is_placed_anew():
    kill = {"at": "1s", "do": "kill", "target": "cloud1"}
    trial = run("hybrid", CLOUD, CHAIN, estimator="untuned", faults=[kill])
    assert [worker for worker, _, _ in story(trial, "s")] == ["cloud1", "cloud2"]
    assert placed(trial)["b"] == "cloud2"
