"""Every published scheduler and rival, on every kind of workload and through faults."""

import pytest

from brokerlab.formats.errors import BadInput
from tests.systems.scheduling.schedulers.runs import run, tasks

VARIANTS = [
    *((name, {}) for name in ("rtsif", "min-min", "cbs", "efdf", "scc-dso", "rf-fd", "rsync")),
    *((name, {}) for name in ("round-robin", "random", "hybrid")),
    ("nhl-ba2c", {"pool_size": 3, "generations": 5}),
    ("hybrid", {"estimator": "profiled", "placement": "paths"}),
    ("hybrid", {"estimator": "pso", "rounds": 5, "placement": "groups"}),
    ("hybrid", {"estimator": "sampled", "placement": "random"}),
]
TIERS = {
    "mist": {"nodes": 3, "cores": [1, 2]},
    "fog": {"nodes": 3, "cores": 2, "racks": 2, "link": {"delay": "5ms", "bandwidth": "100Mbit"}},
    "cloud": {"cores": 4, "speed": 2, "price": 1, "link": {"delay": "40ms"}},
}
STREAM = {"rate": 100, "service": "10ms", "window": "1s", "min_share": "30%"}
DAG = [
    {"id": "a", "stream": STREAM, "max_cores": 3, "input": "1MB", "output": "1MB"},
    {"id": "b", "work": "0s", "parents": ["a"], "output": "1MB"},
    {"id": "c", "times": {"fog1": "1s", "mist1": "3s"}, "parents": ["a"], "deadline": "1s"},
    {"id": "d", "stream": STREAM, "parents": ["b"], "class": "firm", "origin": "mist2"},
    {"id": "e", "work": "2s", "cores": 2, "max_cores": 9, "parents": ["b", "c", "d"]},
]
URGENT = {"rate": 2, "origin": "mist", "deadline": "1s", "persistent": True, "input": "10kB"}
WORKLOADS = [
    *(
        tasks(kind, {"exponential": "600ms"}, 10, kind, **URGENT)
        for kind in ("hard", "firm", "soft")
    ),
    tasks("wide", "1s", 3, "hard", rate=1, cores=3, origin="mist"),
    tasks("instant", "0s", 3),
    {"kind": "blocks", "count": 12, "size": "1MB", "copies": 2, "work": "1s", "start": "500ms"},
    {"kind": "stream", "windows": 4, "origin": "mist1", "item": 100, "max_cores": 2, **STREAM},
    {"kind": "workflow", "tasks": DAG, "count": 2, "every": "3s", "error": "30%"},
]


def kills(*targets):
    return [{"at": "1500ms", "do": "kill", "target": name, "for": "4s"} for name in targets]


FAULTS = {
    "workers": kills("mist1", "fog1", "cloud1"),
    "scheduler": kills("scheduler"),
    "brokers": kills("b1", "b2"),
}


@pytest.mark.parametrize("faults", FAULTS)
@pytest.mark.parametrize(("scheduler", "options"), VARIANTS)
def test_every_task_is_done_though_something_dies_for_a_while(scheduler, options, faults):
    result = run(scheduler, TIERS, *WORKLOADS, faults=FAULTS[faults], **options).result
    assert result["finished"] + result["late"] == result["released"] == 62


@pytest.mark.parametrize("tier", ["mist", "fog", "cloud"])
@pytest.mark.parametrize("scheduler", ["rtsif", "scc-dso", "hybrid", "nhl-ba2c"])
def test_one_tier_is_enough(scheduler, tier):
    load = [tasks(kind, "1s", 3, kind, origin=tier) for kind in ("hard", "firm", "soft", "none")]
    assert run(scheduler, {tier: {"nodes": 2}}, *load).result["finished"] == 12


@pytest.mark.parametrize(
    ("scheduler", "options"), [("rtsif", {}), ("scc-dso", {}), VARIANTS[10], VARIANTS[12]]
)
def test_a_seed_repeats_a_run(scheduler, options):
    first, second = (run(scheduler, TIERS, *WORKLOADS, **options).attempts for _ in range(2))
    assert first == second


@pytest.mark.parametrize(
    ("scheduler", "option", "value"),
    [
        ("rtsif", "soft_share", "130%"),
        ("rtsif", "period", "0s"),
        ("rtsif", "worst_case", 0.5),
        ("scc-dso", "theta", 0.5),
        ("scc-dso", "prefetc", True),
        ("hybrid", "estimator", "newton"),
        ("hybrid", "utilisation", "100%"),
        ("hybrid", "max_wait", "0s"),
        ("nhl-ba2c", "population", 1),
        ("nhl-ba2c", "period", "-1s"),
    ],
)
def test_a_bad_option_is_refused_by_name(scheduler, option, value):
    with pytest.raises(BadInput, match=option):
        run(scheduler, TIERS, tasks("t", "1s"), **{option: value})
