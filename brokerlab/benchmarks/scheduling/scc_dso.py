"""SCC-DSO's experiment: a job of blocks on five unequal workers, on a wide and a narrow network."""

from functools import partial
from random import Random
from statistics import fmean
from typing import NamedTuple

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

RIVALS = ("rf-fd", "rsync", "delay", "earliest-finish", "heft", "fifo")
ABLATIONS = {
    f"scc-dso, no {name}": with_options("scc-dso", **{name: False})
    for name in ("predict", "migrate", "prefetch")
}
SPEEDS = (3, 3, 3, 2, 2)
SECOND_JOB_S = 1000
TIME, LOCAL = "job time (s)", "local (%)"
METHOD = (
    "The shape of the paper's example: 26 blocks of 64 MB on five workers, whose nominal speeds "
    "are 3, 3, 3, 2 and 2. Ours: two racks; a block takes 30 s at speed 1, give or take 15%; each "
    "seed slows each worker by up to 40%, which no scheduler is told; the narrow network has 100 "
    "Mbit/s. A first job gives SCC-DSO its past runs, and only the second is measured. With "
    "faults, a fast worker dies 20 s into it, for 30 s."
)


class Setting(NamedTuple):
    bandwidth: str
    copies: int
    faults: bool = False


WIDE, NARROW = "gigabit, one copy", "narrow, one copy"
SETTINGS = {
    WIDE: Setting("1Gbit", 1),
    NARROW: Setting("100Mbit", 1),
    "narrow, two copies": Setting("100Mbit", 2),
    "narrow, two copies, with faults": Setting("100Mbit", 2, faults=True),
}


def scenario(setting: Setting, seed: int) -> Scenario:
    random, link = Random(seed), {"delay": "0.1ms", "bandwidth": setting.bandwidth}
    fog = {
        "nodes": len(SPEEDS),
        "cores": 1,
        "speed": list(SPEEDS),
        "true_speed": [round(speed * random.uniform(0.6, 1), 3) for speed in SPEEDS],
        "racks": 2,
        "link": link,
        "uplink": link,
    }
    job = {"kind": "blocks", "count": 26, "size": "64MB", "copies": setting.copies}
    job["work"] = {"lognormal": ["30s", "4.5s"]}
    kill = {"at": f"{SECOND_JOB_S + 20}s", "do": "kill", "target": "fog1", "for": "30s"}
    return {
        "topology": {"kind": "tiers", "tiers": {"fog": fog}},
        "workloads": [job | {"name": "first"}, job | {"name": "job", "start": f"{SECOND_JOB_S}s"}],
        "faults": [kill] if setting.faults else [],
    }


def measure(trial: Trial) -> Figures:
    done = [r for r in trial.attempts if r.outcome == "finished" and r.task.startswith("job-")]
    return {
        TIME: max(row.end_ms or 0 for row in done) / 1000 - SECOND_JOB_S,
        LOCAL: 100 * fmean(bool(row.local) for row in done),
    }


def study(trials: Trials, quick: bool) -> Study:
    schedulers = {**named("scc-dso"), **ABLATIONS, **named(*RIVALS)}
    found = {
        name: trials.compare(f"SCC-DSO, {name}", partial(scenario, setting), schedulers, measure)
        for name, setting in SETTINGS.items()
    }
    savings = [(WIDE, "rf-fd", 13), (WIDE, "rsync", 7), (NARROW, "rf-fd", 19.8)]
    savings.append((NARROW, "rsync", 7.6))
    said = [
        claims.effect(
            f"{name}: time saved against {rival} (%)",
            published,
            claims.saving(found[name]["scc-dso"], found[name][rival], TIME),
        )
        for name, rival, published in savings
    ]
    said += [
        claims.level(f"local tasks of {name} (%)", share, claims.median(found[WIDE][name], LOCAL))
        for name, share in (("scc-dso", 91), ("rsync", 85), ("rf-fd", 62.18))
    ]
    standings = [
        claims.standing(name, comparison, "scc-dso", RIVALS, TIME)
        for name, comparison in found.items()
    ]
    return Study("SCC-DSO", METHOD, said, standings, found, (TIME, LOCAL, "lost"))
