"""The scheduling benchmark's verdicts, its resuming, and its scenarios."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from brokerlab.benchmarks import catalogue, scheduling
from brokerlab.benchmarks.scheduling import (
    claims,
    hybrid,
    hybrid_scenarios,
    nhl_ba2c,
    rtsif,
    trials,
)
from brokerlab.benchmarks.scheduling.claims import Study, Verdict
from brokerlab.experiments.estimates import Estimate
from brokerlab.systems.table import load_scenario


def runs(*values):
    return [{"time": value} for value in values]


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [
        (11, 30, Verdict.REPRODUCED),
        (1, 10, Verdict.REPRODUCED),
        (1, 9, Verdict.SMALLER),
        (0, 30, Verdict.NO_DIFFERENCE),
        (-9, -1, Verdict.REVERSED),
        (None, None, Verdict.UNTESTED),
    ],
)
def test_a_published_saving_of_ten_is_judged_by_the_interval(low, high, verdict):
    assert claims.effect("", 10, Estimate(6, 5, low, high)).verdict == verdict


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [(80, 96, Verdict.REPRODUCED), (80, 94, Verdict.LOWER), (106, 120, Verdict.HIGHER)],
)
def test_a_published_level_holds_within_five_percent(low, high, verdict):
    assert claims.level("", 100, Estimate(6, low, low, high)).verdict == verdict


def test_pairing_shows_a_small_lead_among_unlike_seeds_and_the_conclusion_names_the_winner():
    times = [10, 20, 40, 80, 160, 320]
    found = {
        name: runs(*(time * factor for time in times))
        for name, factor in {"paper": 1, "fifo": 0.9, "random": 2}.items()
    }
    claim = claims.effect("beats fifo", 5, claims.saving(found["paper"], found["fifo"], "time"))
    lost = claims.standing("busy", found, "paper", ["random", "fifo"], "time")
    won = claims.standing("busy", found, "paper", ["random"], "time")
    assert Study("", "", [claim], [lost, won], {}, []).conclusion() == (
        "Reproduced: 0 of 1 claims. The opposite holds of: beats fifo. Of 2 comparisons with the "
        "best baseline, it wins 1 and loses 1. fifo wins on time, 54 against 60 (busy)."
    )


def test_a_breach_fails_the_benchmark_also_when_it_is_resumed(tmp_path, monkeypatch):
    simulate, made = trials.simulate, []

    def faulty(scenario):
        made.append(trial := simulate(scenario))
        trial.problems += ["planted"] * (len(made) == 1)
        return trial

    monkeypatch.setattr(scheduling, "ProcessPoolExecutor", lambda: ThreadPoolExecutor(1))
    monkeypatch.setattr(trials, "simulate", faulty)
    for _ in range(2):
        _, sections = catalogue.run("scheduling", tmp_path, True, ["only=scc-dso", "seeds=1"])
        assert (sections[-1].failure, len(made)) == ("runs that broke a checker's rule: 1", 40)
    assert load_scenario(next(tmp_path.rglob("*.yaml"))).scenario.is_simulated


@pytest.mark.parametrize(
    ("module", "scenario", "scheduler"),
    [
        (rtsif, rtsif.scenario(1000, 10, True, 1), "rtsif"),
        (nhl_ba2c, nhl_ba2c.scenario(100, True, True, 1), "fifo"),
        *(
            (hybrid, hybrid.scenario(hybrid.Setting(hybrid.Shape(3, 5, 2), tiers), True, 1), "heft")
            for tiers in (hybrid_scenarios.edge_and_clouds(), hybrid_scenarios.cooperating())
        ),
    ],
)
def test_the_other_scenarios_run_and_are_measured(module, scenario, scheduler):
    keys = scenario.get("scheduling", {}) | {"scheduler": scheduler}
    trial = trials.simulate(scenario | {"scheduling": keys})
    assert (trial.problems, trial.result["lost"]) == ([], 0)
    assert max(module.measure(trial).values()) > 0
