"""RTSIF's steps and its rivals' orders, each in a run small enough to follow by hand."""

import pytest

from brokerlab.systems.scheduling.schedulers.rtsif.mist import corrected_quota
from tests.systems.scheduling.schedulers.runs import ended, run, story, tasks


def tiers(mist_cores=1, mist=1, fog=2, cloud_delay="500ms"):
    return {
        "mist": {"nodes": mist, "cores": mist_cores},
        "fog": {"nodes": fog, "link": {"delay": "10ms"}},
        "cloud": {"cores": 100, "link": {"delay": cloud_delay}},
    }


def at_mist(name, work, kind, deadline="100s", **keys):
    return tasks(name, work, kind=kind, deadline=deadline, origin="mist1", **keys)


def workers(trial, prefix=""):
    return [row.worker for task, row in ended(trial).items() if task.startswith(prefix)]


@pytest.mark.parametrize(
    ("kind", "deadline", "worker"),
    [
        ("hard", "100s", "mist1"),
        ("firm", "2005ms", "mist1"),  # Alpha is twice the work, and 10 ms to the fog.
        ("firm", "2015ms", "fog1"),
        ("soft", "1100ms", "fog1"),
        ("none", "100s", "cloud1"),
    ],
)
def test_a_task_goes_to_the_tier_of_its_class_and_deadline(kind, deadline, worker):
    assert workers(run("rtsif", tiers(), at_mist("t", "1s", kind, deadline))) == [worker]


def test_a_hard_task_runs_while_the_brokers_and_the_centre_are_dead():
    faults = [
        {"at": "1s", "do": "kill", "target": n, "for": "5s"} for n in ("b1", "b2", "scheduler")
    ]
    trial = run("rtsif", tiers(), at_mist("t", "1s", "hard", "1100ms", start="2s"), faults=faults)
    assert story(trial, "t-1") == [("mist1", 2, "finished")]


def test_a_hard_task_evicts_the_firm_one_with_the_latest_deadline():
    trial = run(
        "rtsif",
        tiers(mist_cores=2),
        at_mist("warm", "100ms", "hard"),  # A period with idle cores raises the quota to both.
        at_mist("loose", "10s", "firm", "19s", start="2s"),
        at_mist("tight", "10s", "firm", "15s", start="2s"),
        at_mist("hard", "1s", "hard", start="3s"),
    )
    assert story(trial, "hard-1") == [("mist1", 3, "finished")]
    assert story(trial, "tight-1") == [("mist1", 2, "finished")]
    assert story(trial, "loose-1") == [("mist1", 2, "preempted"), ("fog1", 3, "finished")]


def test_hard_tasks_with_nothing_to_evict_wait_in_order_of_deadline():
    due = {"first": "9s", "last": "8s", "second": "7s"}
    trial = run("rtsif", tiers(), *(at_mist(name, "1s", "hard", due[name]) for name in due))
    assert [story(trial, f"{name}-1")[0][1] for name in ("first", "second", "last")] == [0, 1, 2]


@pytest.mark.parametrize(
    ("idle", "evictions", "quota"), [(2, 5, 6), (0, 3, 1), (0, 0, 4), (8, 0, 8), (0, 9, 1)]
)
def test_the_quota_gains_the_idle_cores_or_loses_the_evictions(idle, evictions, quota):
    assert corrected_quota(4, idle, evictions, cores=8) == quota


def test_firm_tasks_hold_half_the_cores_until_a_period_shows_the_rest_idle():
    trial = run("rtsif", tiers(mist_cores=4), at_mist("t", "3s", "firm", "3s", count=4))
    assert [story(trial, f"t-{n}")[0][:2] for n in range(1, 5)] == [
        *[("mist1", 0)] * 2,
        *[("mist1", 1)] * 2,
    ]


def test_a_refused_firm_task_goes_to_the_fog_if_it_can_end_in_time_there():
    trial = run("rtsif", tiers(), at_mist("t", "1s", "firm", "1500ms", count=2))
    assert (workers(trial), trial.result["late"]) == (["mist1", "fog1"], 0)


@pytest.mark.parametrize(("share", "soft"), [("30%", 3), ("50%", 5), ("0%", 0)])
def test_the_fog_serves_firm_and_soft_tasks_in_their_ratio(share, soft):
    load = [tasks(kind, "1s", 20, kind) for kind in ("soft", "firm")]
    trial = run("rtsif", {"fog": {"nodes": 1}}, *load, soft_share=share)
    order = sorted(ended(trial).values(), key=lambda row: row.start_ms)
    assert sum(row.task.startswith("soft") for row in order[1:11]) == soft


def test_the_fogs_waits_stay_within_one_task_of_each_other():
    layout = {"fog": {"nodes": 2, "speed": [1, 3]}, "cloud": {"speed": 0.01}}
    placed = workers(run("rtsif", layout, tasks("t", "1s", 20, "firm")))
    assert (placed.count("fog1"), placed.count("fog2")) == (5, 15)


def test_an_overloaded_fog_sends_soft_tasks_to_the_cloud_for_a_while_and_keeps_firm_ones():
    trial = run(
        "rtsif",
        tiers(),
        tasks("firm", "1s", 8, "firm"),
        tasks("during", "1s", 2, "soft", start="500ms"),
        tasks("after", "1s", 2, "soft", start="10s"),
    )
    assert set(workers(trial, "firm")) == set(workers(trial, "after")) == {"fog1", "fog2"}
    assert workers(trial, "during") == ["cloud1"] * 2
    assert trial.result["counts"]["diverted"] == 2


@pytest.mark.parametrize(("persistent", "late"), [(True, 0), (False, 1)])
@pytest.mark.parametrize(("kind", "first"), [("hard", "mist1"), ("soft", "fog1")])
def test_a_replica_meets_the_deadline_that_a_dead_worker_would_miss(kind, first, persistent, late):
    task = at_mist("t", "2s", kind, "2500ms", persistent=persistent)
    trial = run("rtsif", tiers(mist=2), task, faults=[{"at": "1s", "do": "kill", "target": first}])
    assert (trial.result["finished"], trial.result["late"]) == (1 - late, late)


def test_a_hard_replica_evicts_on_another_mist_worker():
    firm = tasks("firm", "10s", kind="firm", deadline="15s", origin="mist2")
    hard = at_mist("hard", "1s", "hard", persistent=True, start="1s")
    trial = run("rtsif", tiers(mist=2), firm, hard)
    assert [each[:2] for each in story(trial, "hard-1")] == [("mist1", 1), ("mist2", 1)]
    assert story(trial, "firm-1")[0] == ("mist2", 0, "preempted")


@pytest.mark.parametrize(
    ("scheduler", "order"),
    [("min-min", "bcad"), ("cbs", "acdb"), ("efdf", "cbda"), ("edf", "acbd")],
)
def test_each_rival_has_its_order(scheduler, order):
    trial = run(
        scheduler,
        {"fog": {"nodes": 1}},
        tasks("a", "3s", kind="hard", deadline="2s"),
        tasks("b", "1s", kind="none", deadline="20s"),
        tasks("c", "2s", kind="firm", deadline="10s"),
        tasks("d", "4s", kind="soft", deadline="30s"),
    )
    rows = sorted(ended(trial).values(), key=lambda row: row.start_ms)
    assert "".join(row.task[0] for row in rows) == order
