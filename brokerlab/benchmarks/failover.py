"""How long clients are out when their broker fails, for each kind of fault and of cluster."""

import math
import statistics
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from matplotlib.figure import Figure

from brokerlab.benchmarks.shipped import sweep
from brokerlab.experiments.sweep_summary import Estimate
from brokerlab.reports import drawing
from brokerlab.reports.page import Section
from brokerlab.reports.tables import Table, spell
from brokerlab.scenarios.result import Fault, Result, count

METHOD = (
    "Three brokers; one publisher at 200 messages a second and one consumer. The victim holds the "
    "publisher's connection and, in a RabbitMQ cluster, the queue's leader, unless the row says "
    "follower. Each fault waits until the cluster is whole again. A dot is a fault and a bar the "
    "median; a hollow dot is an outage that ended only once the fault was healed. Brackets hold "
    "95% confidence intervals. The mirror and the tuned rival each have the machine alone; the "
    "other rows run three at a time."
)
TARGETS = {"link-down": 50, "kill": 3, "blackhole": 10, "freeze": 4}
"""For each kind of fault, how many times shorter than the rival's our median outage is to be."""


@dataclass(frozen=True)
class _Cluster:
    settings: tuple[str, ...]
    faults: int
    """Of each kind, in each run."""
    lasts_s: float
    """Longer than it takes to recover, if it does so unaided."""


OURS, RIVAL, PATIENT = "virtual IP, mirror", "HAProxy, tuned", "HAProxy, patient"
_HAPROXY = "cluster.mode=haproxy"
_CLUSTERS = {
    OURS: _Cluster((), 10, 1),
    "virtual IP, forward": _Cluster(("cluster.replication=forward",), 5, 1),
    "virtual IP, quorum": _Cluster(("cluster.replication=quorum",), 3, 7),
    RIVAL: _Cluster((_HAPROXY,), 10, 7),
    PATIENT: _Cluster((_HAPROXY, "cluster.tuning=patient"), 6, 5),
    f"{RIVAL}, follower": _Cluster((_HAPROXY, "faults.0.when=follower"), 3, 7),
    "HAProxy, defaults": _Cluster((_HAPROXY, "cluster.tuning=default"), 1, 40),
}
_KILL_LASTS_S = 2  # a death is announced, so nobody waits for a timeout
_SILENT = ("link-down", "blackhole")
"""Where patience pays: a kill is announced, and a freeze takes longer to find than an election."""
_BETWEEN_S = 1.5


def _settings(cluster: _Cluster, do: str, faults: int) -> list[str]:
    lasts_s = min(cluster.lasts_s, _KILL_LASTS_S) if do == "kill" else cluster.lasts_s
    every_s = lasts_s + _BETWEEN_S
    # A connection that hung through the fault goes on only at TCP's next, backed-off, attempt.
    tail_s = max(lasts_s / 2, 10) if faults == 1 else 2
    fault = {"do": do, "for": f"{lasts_s}s", "repeat": faults}
    fault["every"] = f"{every_s}s" if faults > 1 else "null"
    return [
        *cluster.settings,
        *(f"faults.0.{key}={value}" for key, value in fault.items()),
        f"duration={faults * every_s + tail_s}s",
    ]


def run(out: Path, quick: bool) -> list[Section]:
    if quick:
        return sections(_sweep([OURS, RIVAL], out / "targets", faults=2))
    compared = [OURS, RIVAL]
    found = _sweep(compared, out / "targets", seeds=2)
    found |= _sweep([name for name in _CLUSTERS if name not in compared], out / "others", jobs=3)
    return sections({key: found[key] for key in product(TARGETS, _CLUSTERS) if key in found})


def _sweep(
    names: list[str], out: Path, seeds: int = 1, faults: int | None = None, jobs: int = 1
) -> dict[tuple[str, str], list[Result]]:
    keys = [(do, name) for do, name in product(TARGETS, names) if name != PATIENT or do in _SILENT]
    variants = {
        f"{do}: {name}": _settings(_CLUSTERS[name], do, faults or _CLUSTERS[name].faults)
        for do, name in keys
    }
    results = sweep("failover.yaml", variants, out, seeds=seeds, jobs=jobs)
    return dict(zip(keys, results.values(), strict=True))


def sections(results: dict[tuple[str, str], list[Result]]) -> list[Section]:
    faults = {key: [f for run in runs for f in run["faults"]] for key, runs in results.items()}
    outages = {key: Estimate.of([outage_ms(f) for f in own]) for key, own in faults.items()}
    ratios = []
    for do, target in TARGETS.items():
        for name in (name for name in (RIVAL, PATIENT) if (do, name) in outages):
            ours, rival = outages[do, OURS].median, outages[do, name].median
            ratio = rival / ours if ours and rival else None
            ratios.append([do, name, ours, rival, ratio, target, ratio and ratio >= target])
    every = [
        [
            *key,
            len(faults[key]),
            str(outages[key]),
            max(map(outage_ms, faults[key]), default=None),
            sum(map(_outlasted, faults[key])),
            *(_total(runs, name) for name in ("lost", "duplicated")),
            sum(run["verdict"] == "fail" for run in runs),
        ]
        for key, runs in results.items()
    ]
    tables = [
        Table(
            "Against the rival",
            ["fault", "rival", "mirror (ms)", "rival (ms)", "times shorter", "target", "met"],
            ratios,
            labels=2,
        ),
        Table(
            "Every cluster",
            [
                *("fault", "cluster", "faults", "median outage (ms)", "worst (ms)"),
                *("out until healed", "lost", "duplicated", "failed runs"),
            ],
            every,
            labels=2,
        ),
    ]
    with drawing.house_style():
        return [Section("Outage", METHOD, drawing.svg_of(_plot(faults)), tables)]


def _total(runs: list[Result], name: str) -> int | None:
    counts = [count(run, name) for run in runs]
    return None if None in counts else sum(filter(None, counts))


def outage_ms(fault: Fault) -> float:
    return math.inf if fault["outage_ms"] is None else float(fault["outage_ms"])


def _outlasted(fault: Fault) -> bool:
    return bool(fault["at_ms"] + outage_ms(fault) >= (fault["healed_ms"] or math.inf))


def _plot(faults: dict[tuple[str, str], list[Fault]]) -> Figure:
    names = list(dict.fromkeys(name for _, name in faults))
    figure = Figure((drawing.WIDTH_INCHES, 1.3 + 0.72 * len(names)))
    grid = figure.subplots(2, 2, sharex=True, sharey=True)
    for axes, do in zip(grid.flat, TARGETS, strict=True):
        axes.set(title=do, xscale="log", xlim=(0.8, 200_000), ylim=(len(names) - 0.5, -0.8))
        for row, name in enumerate(names):
            if (do, name) not in faults:
                continue
            colour, marker = (drawing.ORANGE, "s") if "HAProxy" in name else (drawing.BLUE, "o")
            shown = [min(max(outage_ms(fault), 1), 200_000) for fault in faults[do, name]]
            fills = ["white" if _outlasted(fault) else colour for fault in faults[do, name]]
            axes.scatter(shown, [row] * len(shown), 24, fills, marker=marker, ec=colour, alpha=0.6)
            if shown:
                middle = statistics.median(shown)
                label = spell(statistics.median(map(outage_ms, faults[do, name])))
                axes.plot(middle, row, "|", color=drawing.INK, markersize=10, mew=1.6)
                axes.annotate(label, (middle, row), (0, 6), textcoords="offset points", ha="center")
        drawing.plain_log_ticks(axes.xaxis)
    grid[0, 0].set_yticks(range(len(names)), names)
    for axes in grid[1]:
        axes.set_xlabel("outage (ms)")
    return figure
