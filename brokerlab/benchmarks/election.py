"""The thesis's experiment for both profiles, the handover beside keepalived's, and lifetimes."""

import math
import os
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from brokerlab.benchmarks import handover, lifetime
from brokerlab.benchmarks.shipped import SCHEDULER, sweep
from brokerlab.experiments.estimates import Estimate
from brokerlab.reports import drawing
from brokerlab.reports.page import Section
from brokerlab.reports.tables import Table
from brokerlab.scenarios.result import Result, section
from brokerlab.systems.election.optimum import smallest_cover
from brokerlab.testbed.host import requirements
from brokerlab.topologies.radio import Radio, Site

SIZES = (200, 400, 600, 800, 1000)
PROFILES = ("coverage", "thesis")
RANGE_M = 100
METHOD = (
    "Sensors, and a tenth as many gateways, fall at random on 600 x 400 m with a range of 100 m. "
    "A seed gives both profiles the same field, and the timers are the same at every size. An "
    "election lasts from its first message to the last change of leader. Times are medians, with "
    "95% intervals from 6 seeds on; the rest are means. The optimum is an exact set cover."
)

Elections = Mapping[tuple[str, int], list[dict[str, Any]]]
"""For each profile and size, each seed's `election`, with its `optimum` added."""


def run(out: Path, quick: bool) -> list[Section]:
    if SCHEDULER.get() is None:
        requirements.demand(requirements.NETWORK | requirements.VRRP)
    elections = [simulated(out, quick), emulated(out, quick)]
    return [*elections, *handover.sections(out, quick), *lifetime.run(out, quick)]


def simulated(out: Path, quick: bool) -> Section:
    sizes, seeds = (SIZES[::2], 2) if quick else (SIZES, 50)
    elections = _elect(out, "simulated", sizes, seeds, jobs=os.cpu_count() or 1)
    return _section("Simulated", "A message takes 2 to 4 ms, and none is lost.", elections)


def emulated(out: Path, quick: bool) -> Section:
    sizes, seeds = (SIZES[:1], 1) if quick else (SIZES, 5)
    elections = _elect(out, "emulated", sizes, seeds, jobs=1)
    return _section("On real packets", "Each gateway is a host; the sensors share ten.", elections)


def _elect(out: Path, engine: str, sizes: Sequence[int], seeds: int, jobs: int) -> Elections:
    names = {(profile, size): f"{profile} {size}" for size in sizes for profile in PROFILES}
    variants = {
        name: [
            f"election.profile={profile}",
            f"topology.sensors={size}",
            f"topology.gateways={size // 10}",
        ]
        for (profile, size), name in names.items()
    }
    settings = [f"election.engine={engine}", f"topology.range={RANGE_M}"]
    runs = sweep(
        "election.yaml", variants, out / engine, seeds=seeds, overrides=settings, jobs=jobs
    )
    first = PROFILES[0]
    optima = {size: [_optimum(result) for result in runs[names[first, size]]] for size in sizes}
    return {
        key: [
            section(result, "election") | {"optimum": optimum}
            for result, optimum in zip(runs[name], optima[key[1]], strict=True)
        ]
        for key, name in names.items()
    }


def _optimum(result: Result) -> int:
    nodes = section(result, "election")["nodes"]
    return smallest_cover(Radio((Site(n["id"], n["kind"], n["x"], n["y"]) for n in nodes), RANGE_M))


_MEANS: dict[str, Callable[[dict[str, Any]], float]] = {
    "messages per node": lambda election: election["messages_per_node"],
    "bytes per node": lambda election: election["bytes_per_node"],
    "gateways awake": lambda election: election["gateways_awake"],
    "awake / optimum": lambda election: election["gateways_awake"] / election["optimum"],
    "orphans": lambda election: election["orphans"],
    "unreachable": lambda election: election["unreachable"],
}
_TIME = "election (ms)"


def _section(title: str, note: str, elections: Elections) -> Section:
    times = {k: Estimate.of([e["duration_ms"] for e in runs]) for k, runs in elections.items()}
    means = {
        key: {name: statistics.fmean(map(figure, runs)) for name, figure in _MEANS.items()}
        for key, runs in elections.items()
    }
    overall = Table(
        f"{title}, by size",
        ["profile", "sensors", "seeds", _TIME, *_MEANS],
        [[*key, times[key].count, str(times[key]), *means[key].values()] for key in sorted(times)],
    )
    phases = ("exploration", "initialization", "election")
    by_phase = Table(
        f"{title}, by phase",
        ["profile", "sensors", *(f"{phase} (ms)" for phase in phases)],
        [
            [*key, *(_phase_ms(elections[key], phase) for phase in phases)]
            for key in sorted(elections)
        ],
    )
    plotted = {key: means[key] | {_TIME: times[key].median or math.nan} for key in times}
    with drawing.house_style():
        svg = drawing.svg_of(_plot(plotted))
    return Section(title, f"{METHOD} {note}", svg, [overall, by_phase])


def _phase_ms(runs: list[dict[str, Any]], phase: str) -> float | None:
    return Estimate.of([e["phases_ms"][phase] for e in runs if phase in e["phases_ms"]]).median


def _plot(figures: Mapping[tuple[str, int], Mapping[str, float]]) -> Figure:
    figure = Figure((drawing.WIDTH_INCHES, 2.9))
    names = (_TIME, "messages per node", "awake / optimum", "orphans")
    sizes = sorted({size for _, size in figures})
    for axes, name in zip(figure.subplots(1, len(names)), names, strict=True):
        for profile, marker, style in zip(PROFILES, "os", drawing.line_styles(), strict=False):
            values = [figures[profile, size][name] for size in sizes]
            axes.plot(sizes, values, marker=marker, label=profile, clip_on=False, **style)
        axes.set(
            xlabel="sensors", ylabel=name, xticks=sizes[::2], ylim=(0, 1.1 * axes.get_ylim()[1])
        )
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure
