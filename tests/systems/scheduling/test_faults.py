"""Every task has one outcome, whatever is broken."""

import os
import random

import pytest

from brokerlab.formats.errors import BadInput
from brokerlab.systems.scheduling.schedulers.table import BUILT_IN
from tests.systems.scheduling.runs import BASELINES, brief, fault, run, step, tasks, workflow

# More for a soak.
SCHEDULES = int(os.environ.get("BROKERLAB_SCHEDULES", 1))


@pytest.mark.parametrize("scheduler", BASELINES)
def test_the_baselines_run_a_dead_workers_tasks_again(scheduler):
    result = run(tasks(6, "1s"), scheduler, faults=[fault("0.5s", "kill", "fog1")]).result
    assert (result["finished"], result["lost"]) == (6, 0)
    assert result["repeated"] >= 1


def test_a_scheduler_learns_of_a_death_only_after_the_timeout():
    trial = run(tasks(1, "1s"), faults=[fault("0.5s", "kill", "fog1")])
    assert brief(trial) == [
        ("tasks-1", "fog1", 0, 500, "interrupted"),
        ("tasks-1", "fog2", 2500, 3500, "finished"),
    ]


@pytest.mark.parametrize(
    ("broken", "end_ms", "repeated"),
    [
        (fault("0.5s", "freeze", "fog1", "1s"), 3000, 0),
        (fault("0.5s", "restart", "fog1"), 2500, 1),
        (fault("0.5s", "power-off", "fog1", "1s"), 3500, 1),
        (fault("0.5s", "link-down", "fog1", "1s"), 2500, 0),
        (fault("0.5s", "blackhole", "fog1", "1s", direction="to"), 2500, 0),
        (fault("0.5s", "partition", "fog1", "4s", **{"from": "b1"}), 6500, 1),
        (fault("0.5s", "degrade", "fog1", delay="1s", direction="from"), 3000, 0),
        (fault("0.5s", "kill", "scheduler", "1s"), 3500, 1),
        (fault("0.5s", "freeze", "scheduler", "5s"), 6500, 0),
        (fault("0.5s", "kill", "broker-of:fog1"), 2000, 0),
        (fault("0.5s", "alarm", "b1", "1s"), 2500, 0),
        (fault("0.5s", "kill", "s1", "1s"), 2500, 0),
    ],
)
def test_each_fault_costs_two_tasks_what_it_should(broken, end_ms, repeated):
    result = run(tasks(2, "1s"), tiers={"fog": {}}, faults=[broken]).result
    assert (result["finished"], result["makespan_ms"], result["repeated"]) == (2, end_ms, repeated)


@pytest.mark.parametrize("target", ["scheduler", "fog1", "b1"])
def test_what_nobody_can_run_is_lost(target):
    broken = [fault("1.5s", "kill", target)]
    result = run(
        tasks(3, "1s"), tiers={"fog": {}}, cluster={"mode": "single"}, faults=broken
    ).result
    assert (result["finished"], result["lost"]) == (1, 2)


def test_a_parent_runs_again_when_its_output_died_with_its_worker():
    steps = step("a", "1s", output=9), step("b", "3s"), step("c", "1s", "a", "b")
    trial = run(workflow(*steps), faults=[fault("2s", "kill", "fog1")])
    assert [(row.task, row.outcome) for row in trial.attempts if row.start_ms is not None] == [
        *[("a", "finished"), ("a", "repeated"), ("b", "finished"), ("c", "finished")]
    ]


def test_a_block_is_read_from_its_other_copy_or_is_lost():
    job = {"kind": "blocks", "count": 12, "size": 1, "work": "1s"}
    broken = [fault("0.5s", "power-off", "fog1")]
    assert run(job | {"copies": 2}, faults=broken).result["finished"] == 12
    assert run(job, faults=broken).result["lost"] > 0


def test_a_transfer_slows_with_its_link_and_outlasts_a_short_cut():
    broken = [
        fault("1s", "degrade", "fog1", "2s", bandwidth="4Mbit"),
        fault("3s", "link-down", "fog1", "1s"),
    ]
    tiers = {"fog": {"link": {"bandwidth": "8Mbit"}}}
    assert run(tasks(1, 0, input="3MB"), tiers=tiers, faults=broken).result["makespan_ms"] == 5000


def test_a_reset_ends_a_fetch_that_is_still_in_slow_start():
    def makespan_ms(*faults):
        options = {"tiers": {"fog": {"link": {"delay": "50ms"}}}, "settings": {"slow_start": True}}
        return run(tasks(1, 0, input="1MB"), faults=list(faults), **options).result["makespan_ms"]

    assert makespan_ms(fault("0.4s", "reset", "fog1")) >= makespan_ms() + 350


def test_what_the_simulator_lacks_is_refused():
    with pytest.raises(BadInput, match="a fault of a controller needs `engine: emulated`"):
        run(tasks(1, 0), faults=[fault(0, "kill", "active-controller")])


def _random_faults(rng):
    hosts = ["mist1", "mist2", "fog1", "fog2", "cloud1", "scheduler", "scheduler", "b1", "b2"]
    for _ in range(rng.randint(1, 8)):
        do, settings = rng.choice(
            [(do, {}) for do in ("kill", "restart", "freeze", "power-off", "reset", "link-down")]
            + [
                ("partition", {}),
                ("partition", {"from": "fog3"}),
                ("blackhole", {"direction": "to"}),
            ]
            + [("degrade", {"delay": "300ms", "jitter": "100ms", "loss": "10%"})]
        )
        lasts = rng.choice([0.05, 0.5, 1.9, 2, 2.1, 6])
        yield fault(round(rng.uniform(0, 5), 1), do, rng.choice(hosts), lasts, **settings)


@pytest.mark.parametrize("scheduler", BUILT_IN)
def test_no_task_is_lost_once_overlapping_faults_have_healed(scheduler):
    link = {"delay": "5ms", "bandwidth": "50Mbit"}
    tiers = {
        "mist": {"nodes": 2},
        "fog": {"nodes": 3, "cores": 2, "link": link},
        "cloud": {"cores": 4},
    }
    steps = [
        step(n, "0.4s", *range(max(n - 3, 0), n - 1), output="200kB", cores=1 + n % 2)
        for n in range(12)
    ]
    urgent = {"origin": "mist", "deadline": "1s", "persistent": True, "input": "50kB", "rate": 4}
    loads = [
        *(tasks(15, {"exponential": "0.4s"}, **urgent, **{"class": c}) for c in ("hard", "firm")),
        workflow(*steps),
        {"kind": "blocks", "count": 12, "size": "1MB", "copies": 2, "work": "0.5s", "start": "1s"},
        {"kind": "stream", "rate": 10, "service": "50ms", "window": "1s", "windows": 3},
    ]
    for seed in range(SCHEDULES):
        faults = list(_random_faults(random.Random(f"{scheduler} {seed}")))
        result = run(loads, scheduler, tiers=tiers, faults=faults, seed=seed).result
        assert (result["released"], result["lost"]) == (57, 0), (seed, faults)
        del faults[0]["for"]  # Tasks may be lost now, and `run` still holds it to the rules.
        run(loads, scheduler, tiers=tiers, faults=faults, seed=seed)
