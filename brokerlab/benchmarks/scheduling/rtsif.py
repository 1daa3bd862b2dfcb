"""RTSIF's experiment: 50 mist and 100 fog workers under a growing load, 30% of it real-time."""

from functools import partial

from brokerlab.benchmarks.scheduling import claims
from brokerlab.benchmarks.scheduling.claims import Study
from brokerlab.benchmarks.scheduling.trials import Figures, Scenario, Trials, named
from brokerlab.systems.scheduling.trial import Trial

PUBLISHED_RIVALS = ("min-min", "cbs", "efdf")
RIVALS = (*PUBLISHED_RIVALS, "fifo", "edf", "earliest-finish")
SPAN_S = 15
CLASSES: dict[str, tuple[float, list[str], Scenario]] = {
    "hard": (0.1, ["50ms", "150ms"], {"deadline": "300ms", "persistent": True}),
    "firm": (0.1, ["100ms", "500ms"], {"deadline": "800ms", "persistent": True}),
    "soft": (0.1, ["500ms", "1500ms"], {"deadline": "3s"}),
    "none": (0.7, ["500ms", "1500ms"], {}),
}
"""Each class's share of the tasks, the range of its work, and its other keys."""
TURNAROUND, WAIT, MAKESPAN = "turnaround (ms)", "wait (ms)", "makespan (s)"
FAILED, HARD_FAILED = "real-time failed (%)", "hard failed (%)"
METHOD = (
    "50 mist and 100 fog workers of one core, as published. Ours: a cloud of 300 such cores 50 ms "
    "away, which every scheduler may use; Poisson arrivals at the mist over 15 s, so that 1,000, "
    "5,000 and 10,000 tasks are 12%, 62% and 124% of all capacity; a tenth each of hard (100 ms of "
    "work, due in 300), firm (300, 800) and soft tasks (1,000, 3,000); estimates 20% off. Hard and "
    "firm tasks ask for a replica, which only RTSIF makes. With faults, a fifth of the mist and a "
    "tenth of the fog die for 5 s. A task has failed if it is late, dropped or lost. The quick "
    "form has a tenth of the workers and of the tasks."
)


def scenario(tasks: int, shrink: int, faults: bool, seed: int) -> Scenario:
    workloads = [
        {
            "kind": "tasks",
            "name": name,
            "class": name,
            "count": round(tasks * share / shrink),
            "rate": tasks * share / shrink / SPAN_S,
            "work": {"uniform": work},
            "error": "20%",
            "origin": "mist",
            **keys,
        }
        for name, (share, work, keys) in CLASSES.items()
    ]
    tiers = {
        "mist": {"nodes": 50 // shrink, "cores": 1, "link": {"delay": "1ms"}},
        "fog": {"nodes": 100 // shrink, "cores": 1, "link": {"delay": "5ms"}},
        "cloud": {"nodes": 1, "cores": 300 // shrink, "link": {"delay": "50ms"}},
    }
    struck = [f"{tier}{n + 1}" for tier in ("mist", "fog") for n in range(faults * 10 // shrink)]
    return {
        "topology": {"kind": "tiers", "tiers": tiers},
        "workloads": workloads,
        "faults": [{"at": "5s", "do": "kill", "target": name, "for": "5s"} for name in struck],
    }


def measure(trial: Trial) -> Figures:
    result = trial.result

    def failed_percent(*classes: str) -> float:
        counts = [result["by_class"][name] for name in classes]
        finished = sum(each["finished"] for each in counts)
        return 100 * (1 - finished / sum(each["released"] for each in counts))

    return {
        TURNAROUND: result["turnaround_ms"]["mean"] or 0,
        WAIT: result["wait_ms"]["mean"] or 0,
        MAKESPAN: (result["makespan_ms"] or 0) / 1000,
        FAILED: failed_percent("hard", "firm", "soft"),
        HARD_FAILED: failed_percent("hard"),
    }


def study(trials: Trials, quick: bool) -> Study:
    light, heavy, struck = "1,000 tasks", "10,000 tasks", "5,000 tasks, with faults"
    settings = {light: 1000, "5,000 tasks": 5000, heavy: 10_000, struck: 5000}
    found = {
        name: trials.compare(
            f"RTSIF, {name}",
            partial(scenario, tasks, 10 if quick else 1, name == struck),
            named("rtsif", *RIVALS),
            measure,
        )
        for name, tasks in settings.items()
    }

    def less(text: str, setting: str, first: str, second: str, figure: str) -> claims.Claim:
        ahead = claims.lead(found[setting][first], found[setting][second], figure)
        return claims.effect(f"{setting}: {text}, by {figure}", None, ahead)

    said = [
        less(f"ahead of {rival}", heavy, "rtsif", rival, figure)
        for figure in (TURNAROUND, WAIT, MAKESPAN, FAILED)
        for rival in PUBLISHED_RIVALS
    ]
    said += [
        less(f"ahead of {rival}", struck, "rtsif", rival, FAILED) for rival in PUBLISHED_RIVALS
    ]
    said += [
        less(f"{each} ahead of min-min", heavy, each, "min-min", WAIT) for each in ("cbs", "efdf")
    ]
    said += [
        less(f"cbs ahead of {each}", heavy, "cbs", each, FAILED) for each in ("min-min", "efdf")
    ]
    standings = [
        claims.standing(name, comparison, "rtsif", RIVALS, figure)
        for name, comparison in found.items()
        for figure in (TURNAROUND, FAILED)
    ]
    shown = (TURNAROUND, WAIT, MAKESPAN, FAILED, HARD_FAILED, "lost")
    return Study("RTSIF", METHOD, said, standings, found, shown)
