"""The hybrid thesis's experiments of chapters 3, 4 and 5, at the points that it makes claims of."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from brokerlab.benchmarks.scheduling import claims, hybrid_scenarios
from brokerlab.benchmarks.scheduling.claims import Claim, Comparison, Runs, Study
from brokerlab.benchmarks.scheduling.hybrid_scenarios import Load, Shape
from brokerlab.benchmarks.scheduling.trials import (
    Figures,
    Scenario,
    Schedulers,
    Trials,
    named,
    with_options,
)
from brokerlab.systems.scheduling.trial import Trial

TIME, COST, PROCESSED = "time (s)", "cost (cents)", "processed (%)"
DECIDING = "deciding (ms)"
SHOWN = (TIME, COST, PROCESSED, DECIDING, "lost")
STRONG = named("heft", "earliest-finish")
WORKFLOWS = (
    "The thesis lists no DAG, so each seed draws one of its size: streams of about 4,000 items a "
    "second over 20 to 60 s, which must process 60% of them, and then layers of batch tasks with "
    "limits of 10 to 20 s. `sampled` reads just that 60% and searches nothing. `heft` and "
    "`earliest-finish` get the untuned numbers of cores, process all data and ignore prices. With "
    "faults, two workers die 10 s in, for 30 s. Quick, chapters 3 and 4 have a quarter of the "
    "tasks. "
)


class Setting(NamedTuple):
    shape: Shape
    tiers: Scenario
    load: Load = Load()
    faults: tuple[str, ...] = ()


def scenario(setting: Setting, sized: bool, seed: int) -> Scenario:
    workflow = hybrid_scenarios.workflow(
        setting.shape, setting.load, seed, at_devices="mist" in setting.tiers, sized=sized
    )
    return {
        "topology": {"kind": "tiers", "tiers": setting.tiers},
        "workloads": [workflow],
        "faults": [{"at": "10s", "do": "kill", "target": n, "for": "30s"} for n in setting.faults],
    }


def measure(trial: Trial) -> Figures:
    result = trial.result
    return {
        TIME: (result["makespan_ms"] or 0) / 1000,
        COST: 100 * result["cost"],
        PROCESSED: 100 * (result["processed_share"] or 0),
        "evaluations": result["counts"].get("evaluations", 0),
    }


def _compare(
    trials: Trials,
    quick: bool,
    title: str,
    settings: Mapping[str, Setting],
    always: Schedulers,
    in_main: Schedulers,
) -> dict[str, Comparison]:
    """The settings that leave the load as it is also get `in_main` and the strong baselines."""
    found = {}
    for name, setting in settings.items():
        if quick:
            setting = setting._replace(shape=Shape(*(max(n // 4, 2) for n in setting.shape)))
        is_main, label = setting.load == Load(), f"{title}, {name}"
        own = {**always, **in_main} if is_main else always
        found[name] = trials.compare(label, partial(scenario, setting, False), own, measure)
        if is_main:
            strong = trials.compare(label, partial(scenario, setting, True), STRONG, measure)
            found[name] = {**found[name], **strong}
    return found


def _saves(
    found: Mapping[str, Comparison], own: str, rival: str, *cases: tuple[str, str, float]
) -> list[Claim]:
    """A claim for each setting, figure and published percentage."""
    return [
        claims.effect(
            f"{name}: {figure.partition(' (')[0]} saved against {rival} (%)",
            published,
            claims.saving(found[name][own], found[name][rival], figure),
        )
        for name, figure, published in cases
    ]


def _adds(text: str, published: float, after: Runs, before: Runs, figure: str = COST) -> Claim:
    return claims.level(f"{text} (%)", published, claims.rise(after, before, figure))


def _study(
    title: str, method: str, said: list[Claim], found: Mapping[str, Comparison], own: str
) -> Study:
    standings = [
        claims.standing(name, comparison, own, ("sampled", *STRONG), figure)
        for name, comparison in found.items()
        if "sampled" in comparison
        for figure in (TIME, COST)
    ]
    return Study(title, WORKFLOWS + method, said, standings, found, SHOWN)


def in_the_cloud(trials: Trials, quick: bool) -> Study:
    title, tiers = "Hybrid, chapter 3", hybrid_scenarios.cloud()
    wide, deep = Shape(15, 15, 3), Shape(25, 42, 8)
    settings = {
        "deep": Setting(deep, tiers),
        "deep, with faults": Setting(deep, tiers, faults=("cloud2", "cloud3")),
        "wide, windows 175%": Setting(wide, tiers, Load(window=1.75)),
        "deep, windows 175%": Setting(deep, tiers, Load(window=1.75)),
        "wide, rates 175%": Setting(wide, tiers, Load(rate=1.75)),
        "deep, rates 175%": Setting(deep, tiers, Load(rate=1.75)),
        "deep, share 40%": Setting(deep, tiers, Load(min_share=0.4)),
        "deep, share 70%": Setting(deep, tiers, Load(min_share=0.7)),
    }
    hybrid = partial(with_options, "hybrid", placement="groups")
    always = {name: hybrid(estimator=name) for name in ("pso", "untuned")}
    in_main = {name: hybrid(estimator=name) for name in ("pso-repaired", "sampled")}
    in_main["random"] = hybrid(estimator="untuned", placement="random")
    found = _compare(trials, quick, title, settings, always, in_main)
    said = _saves(
        found,
        "pso",
        "untuned",
        ("deep", TIME, 45),
        ("deep", COST, 30),
        ("wide, windows 175%", COST, 80),
        ("deep, windows 175%", COST, 30),
        ("wide, rates 175%", COST, 40),
        ("deep, rates 175%", COST, 60),
    )
    high, low = (found[f"deep, share {share}%"]["pso"] for share in (70, 40))
    said.append(_adds("cost added by a share of 70%, against 40%", 400, high, low))
    return _study(title, "The placement is `groups`, on Table 3.4's types.", said, found, "pso")


def on_edge_and_cloud(trials: Trials, quick: bool) -> Study:
    title, tiers = "Hybrid, chapter 4", hybrid_scenarios.edge_and_clouds()
    large = Shape(36, 73, 12)
    settings = {
        "large": Setting(large, tiers),
        "large, with faults": Setting(large, tiers, faults=("mist2", "cloud3")),
        "large, weak edge": Setting(large, hybrid_scenarios.edge_and_clouds(strong=False)),
        "large, windows 180%": Setting(large, tiers, Load(window=1.8)),
        "large, rates 40%": Setting(large, tiers, Load(rate=0.4)),
        "large, rates 180%": Setting(large, tiers, Load(rate=1.8)),
        "large, share 90%": Setting(large, tiers, Load(min_share=0.9)),
    }
    hybrid = partial(with_options, "hybrid", placement="paths")
    always = {name: hybrid(estimator=name) for name in ("gradient", "pso")}
    in_main = {name: hybrid(estimator=name) for name in ("pso-repaired", "untuned", "sampled")}
    found = _compare(trials, quick, title, settings, always, in_main)
    said = _saves(
        found,
        "gradient",
        "pso",
        ("large", TIME, 8),
        ("large", COST, 35),
        ("large, windows 180%", COST, 37),
        ("large, rates 40%", COST, 35),
        ("large, rates 180%", COST, 70),
        ("large, share 90%", COST, 46),
        ("large", "evaluations", 60),
    )
    weak, strong = found["large, weak edge"]["gradient"], found["large"]["gradient"]
    said.append(_adds("time added by a weak edge", 15, weak, strong, TIME))
    method = (
        "The placement is `paths`, on Table 4.2's types. The search's time is taken as its "
        "evaluations of the objective."
    )
    return _study(title, method, said, found, "gradient")


def cooperating(trials: Trials, quick: bool) -> Study:
    """It has no smaller form: a quarter of a workflow fits one centre, and needs no others."""
    title, tiers = "Hybrid, chapter 5", hybrid_scenarios.cooperating()
    medium, large = Shape(20, 45, 4), Shape(36, 73, 12)
    settings = {
        "medium": Setting(medium, tiers),
        "medium, with faults": Setting(medium, tiers, faults=("mist2", "fog2")),
        "large": Setting(large, tiers),
        "large, windows 180%": Setting(large, tiers, Load(window=1.8)),
        "large, rates 180%": Setting(large, tiers, Load(rate=1.8)),
    }
    hybrid = partial(with_options, "hybrid", estimator="profiled")
    always = {
        "cooperative": hybrid(),
        "one centre": hybrid(centres=1),
        "cloud only": hybrid(placement="groups"),
    }
    found = _compare(
        trials, False, title, settings, always, {"sampled": hybrid(estimator="sampled")}
    )
    longest = "large, windows 180%"
    cases = ("medium", COST, 40), (longest, TIME, 50), (longest, COST, 85)
    said = _saves(found, "cooperative", "one centre", *cases)
    # Tables 6.2 and 6.3, at the middles of their intervals.
    said += _saves(found, "cooperative", "cloud only", ("medium", TIME, 72), ("medium", COST, 80))
    fast, usual = found["large, rates 180%"], found["large"]
    said += [
        _adds(f"{name}: cost added by rates of 180%", published, fast[name], usual[name])
        for name, published in zip(always, (50, 200, 500), strict=True)
    ]
    method = "The estimator is `profiled`, on Table 5.4's types with three edge centres."
    return _study(title, method, said, found, "cooperative")
