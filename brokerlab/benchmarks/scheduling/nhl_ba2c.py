"""NHL-BA2C's experiment: 2,000 tasks on 2,000 servers of four sizes, in pools of several sizes."""

from functools import partial
from random import Random

from brokerlab.benchmarks.scheduling import claims
from brokerlab.benchmarks.scheduling.claims import Study
from brokerlab.benchmarks.scheduling.trials import (
    Figures,
    Scenario,
    Trials,
    named,
    with_options,
)
from brokerlab.systems.scheduling.trial import Trial

RIVALS = ("round-robin", "random", "fifo", "earliest-finish")
SPEEDS = (2, 8, 24, 64)
"""Table 3.5's cores times their MIPS, in ten thousands."""
PUBLISHED_BY_POOL_SIZE = {50: 1.35, 100: 1.2, 200: 1.5, 500: 1.7}
MEAN, LONGEST = "mean completion (s)", "makespan (s)"
MIGRATED, VIOLATED = "migrated (%)", "late (%)"
METHOD = (
    "2,000 servers of the thesis's four sizes, each taken whole as one core, and 2,000 tasks of "
    "its four lengths, released together. The thesis's makespan can only be a mean, so it is set "
    "beside the mean completion. Ours: a deadline of 3 s stands for the SLA, which the thesis does "
    "not define; estimates are exact; in the loaded centre, other work takes 20 to 80% of each "
    "server, which every scheduler knows. With faults, 20 servers die 0.1 s after the release. The "
    "quick form has a tenth of the servers, tasks and faults."
)


def scenario(servers: int, loaded: bool, faults: bool, seed: int) -> Scenario:
    random, workers = Random(seed), {}
    for number in range(1, servers + 1):
        speed, load = random.choice(SPEEDS), round(random.uniform(0.2, 0.8), 2) * loaded
        workers[f"cloud{number}"] = {"speed": speed * (1 - load), "labels": {"load": load}}
    tasks = {"kind": "tasks", "count": servers, "deadline": "3s", "error": "0%"}
    struck = list(workers)[: faults * servers // 100]
    return {
        "topology": {"kind": "tiers", "tiers": {"cloud": {"nodes": servers}}},
        "scheduling": {"workers": workers},
        "workloads": [tasks | {"work": {"choice": ["3s", "5s", "7s", "10s"]}}],
        "faults": [{"at": "100ms", "do": "kill", "target": name} for name in struck],
    }


def measure(trial: Trial) -> Figures:
    result = trial.result
    return {
        MEAN: (result["turnaround_ms"]["mean"] or 0) / 1000,
        LONGEST: (result["makespan_ms"] or 0) / 1000,
        MIGRATED: 100 * result["recalled"] / result["released"],
        VIOLATED: 100 * result["late"] / result["released"],
    }


def study(trials: Trials, quick: bool) -> Study:
    plain = named("nhl-ba2c", *RIVALS)
    sizes = {size: f"nhl-ba2c, pools of {size}" for size in PUBLISHED_BY_POOL_SIZE if size != 50}
    pooled = {label: with_options("nhl-ba2c", pool_size=size) for size, label in sizes.items()}
    ablations = {
        "nhl-ba2c, published fitness": with_options("nhl-ba2c", fitness="published"),
        "nhl-ba2c, no unload": with_options("nhl-ba2c", unload=False),
    }
    servers = 200 if quick else 2000
    found = {
        name: trials.compare(
            f"NHL-BA2C, {name}", partial(scenario, servers, loaded, faults), schedulers, measure
        )
        for name, loaded, faults, schedulers in [
            ("idle", False, False, {**plain, **pooled}),
            ("loaded", True, False, {**plain, **ablations}),
            ("loaded, with faults", True, True, plain),
        ]
    }
    own = found["loaded"]["nhl-ba2c"]
    said = [
        claims.level(f"loaded: {figure}", published, claims.median(own, figure))
        for figure, published in ((MEAN, 1.18), (MIGRATED, 12), (VIOLATED, 8))
    ]
    by_size = {size: found["idle"][sizes.get(size, "nhl-ba2c")] for size in PUBLISHED_BY_POOL_SIZE}
    said += [
        claims.level(f"idle, pools of {size}: {MEAN}", mean, claims.median(by_size[size], MEAN))
        for size, mean in PUBLISHED_BY_POOL_SIZE.items()
    ]
    standings = [
        claims.standing(name, comparison, "nhl-ba2c", RIVALS, figure)
        for name, comparison in found.items()
        for figure in (MEAN, LONGEST)
    ]
    shown = (MEAN, LONGEST, MIGRATED, VIOLATED, "deciding (ms)", "lost")
    return Study("NHL-BA2C", METHOD, said, standings, found, shown)
