"""How long clients are out when their broker fails, for each kind of fault and of cluster."""

import json
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from matplotlib.figure import Figure

from brokerlab.benchmarks.shipped import not_passed, sweep, total
from brokerlab.experiments.estimates import Estimate
from brokerlab.reports import drawing
from brokerlab.reports.page import Section
from brokerlab.reports.tables import Table, spell
from brokerlab.scenarios.result import Fault, Result

METHOD = (
    "Three brokers; one publisher at 200 messages a second and one consumer. The struck broker "
    "holds both clients' connections. In a RabbitMQ cluster it also leads the queue, unless the "
    "row says that a follower is struck. Each fault waits until the cluster is whole again. A dot "
    "is a fault and a bar the median; a hollow dot is an outage that ended only once the fault "
    "was healed. Brackets hold 95% confidence intervals. The clusters of the first table each "
    "have the machine alone; any others run three at a time."
)
TARGETS = {"link-down": 50, "kill": 3, "blackhole": 10, "freeze": 4}
"""For each kind of fault, how many times shorter than the rival's our median outage is to be."""
PATIENT_TARGET = 40
"""The same for a cut link, against the tuning that recovers sooner from it."""


@dataclass(frozen=True)
class _Cluster:
    settings: tuple[str, ...]
    faults: int
    """Of each kind, in each run."""
    lasts_s: float
    """Longer than it takes to recover, if it does so unaided."""
    struck: str = "leader"
    """The struck broker's part in a quorum queue, where there is one."""


OURS = "virtual IP, mirror"
RIVAL, FOLLOWER = "HAProxy, tuned, leader struck", "HAProxy, tuned, follower struck"
PATIENT = "HAProxy, patient, leader struck"
_HAPROXY = "cluster.mode=haproxy"
_CLUSTERS = {
    OURS: _Cluster((), 10, 1),
    "virtual IP, forward": _Cluster(("cluster.replication=forward",), 5, 1),
    "virtual IP, quorum, leader struck": _Cluster(("cluster.replication=quorum",), 3, 7),
    RIVAL: _Cluster((_HAPROXY,), 10, 7),
    FOLLOWER: _Cluster((_HAPROXY,), 10, 7, "follower"),
    PATIENT: _Cluster((_HAPROXY, "cluster.tuning=patient"), 6, 5),
    "HAProxy, defaults, leader struck": _Cluster((_HAPROXY, "cluster.tuning=default"), 1, 40),
}
_SUMMARISED = (OURS, RIVAL, FOLLOWER)
_QUICK_FAULTS = 5
_KILL_LASTS_S = 2  # a death is announced, so nobody waits for a timeout
_SILENT = ("link-down", "blackhole")
"""Where patience pays: a kill is announced, and a freeze takes longer to find than an election."""
_FIRST_S, _BETWEEN_S = 2.0, 1.5


def _settings(cluster: _Cluster, kinds: Sequence[str], count: int) -> list[str]:
    """Those of one run, with `count` faults of each kind in turn."""
    entries, at_s, lasts_s = [], _FIRST_S, cluster.lasts_s
    for do in kinds:
        lasts_s = min(cluster.lasts_s, _KILL_LASTS_S) if do == "kill" else cluster.lasts_s
        every_s = lasts_s + _BETWEEN_S
        entry: dict[str, object] = {
            "at": f"{at_s}s",
            "within": "250ms",
            "when": cluster.struck,
            "do": do,
            "target": "broker-of:h1",
            "for": f"{lasts_s}s",
        }
        if count > 1:
            entry |= {"repeat": count, "every": f"{every_s}s"}
        entries.append(entry)
        at_s += count * every_s
    # A connection that hung through the fault goes on only at TCP's next, backed-off, attempt.
    tail_s = max(lasts_s / 2, 10) if count == 1 else 0
    return [*cluster.settings, f"faults={json.dumps(entries)}", f"duration={at_s + tail_s}s"]


def run(out: Path, quick: bool) -> list[Section]:
    if quick:
        variants = {n: _settings(_CLUSTERS[n], list(TARGETS), _QUICK_FAULTS) for n in _SUMMARISED}
        variants[PATIENT] = _settings(_CLUSTERS[PATIENT], ["link-down"], _QUICK_FAULTS)
        runs = sweep("failover.yaml", variants, out / "summary")
        faults = {(do, name): _faults(runs[name], do) for do, name in product(TARGETS, _SUMMARISED)}
        faults["link-down", PATIENT] = _faults(runs.pop(PATIENT), "link-down")
        with drawing.house_style():
            tables = [summary(runs), _ratios(faults)]
            return [Section("Outage", METHOD, drawing.svg_of(_plot(faults)), tables)]
    found = _sweep(list(_SUMMARISED), out / "targets", seeds=2)
    others = [name for name in _CLUSTERS if name not in _SUMMARISED]
    found |= _sweep(others, out / "others", jobs=3)
    return sections({key: found[key] for key in product(TARGETS, _CLUSTERS) if key in found})


def _sweep(
    names: list[str], out: Path, seeds: int = 1, jobs: int = 1
) -> dict[tuple[str, str], list[Result]]:
    keys = [(do, name) for do, name in product(TARGETS, names) if name != PATIENT or do in _SILENT]
    variants = {
        f"{do}: {name}": _settings(_CLUSTERS[name], [do], _CLUSTERS[name].faults)
        for do, name in keys
    }
    results = sweep("failover.yaml", variants, out, seeds=seeds, jobs=jobs)
    return dict(zip(keys, results.values(), strict=True))


def _faults(runs: Sequence[Result], do: str) -> list[Fault]:
    return [fault for run in runs for fault in run["faults"] if fault["do"] == do]


def summary(runs: Mapping[str, list[Result]]) -> Table:
    """A row for each cluster, with its median outage for each kind of fault."""
    rows = [
        [
            name,
            *(str(Estimate.of(list(map(outage_ms, _faults(own, do))))) for do in TARGETS),
            min(len(_faults(own, do)) for do in TARGETS),
            total(own, "lost"),
            total(own, "duplicated"),
            not_passed(own),
        ]
        for name, own in runs.items()
    ]
    header = ["cluster", *TARGETS, "faults of each kind", "lost", "duplicated", "runs not passed"]
    return Table("Median outage in ms", header, rows)


def _ratios(faults: Mapping[tuple[str, str], list[Fault]]) -> Table:
    medians = {key: Estimate.of(list(map(outage_ms, own))).median for key, own in faults.items()}
    rows = []
    for do, name in product(TARGETS, (RIVAL, PATIENT)):
        if (do, name) in medians:
            ours, rival = medians[do, OURS], medians[do, name]
            target = PATIENT_TARGET if (do, name) == ("link-down", PATIENT) else TARGETS[do]
            ratio = rival / ours if ours and rival else None
            rows.append([do, name, ours, rival, ratio, target, ratio and ratio >= target])
    header = ["fault", "rival", "mirror (ms)", "rival (ms)", "times shorter", "target", "met"]
    return Table("Against the rival", header, rows, labels=2)


def sections(results: dict[tuple[str, str], list[Result]]) -> list[Section]:
    faults = {key: _faults(runs, key[0]) for key, runs in results.items()}
    outages = {key: Estimate.of([outage_ms(f) for f in own]) for key, own in faults.items()}
    every = [
        [
            *key,
            len(faults[key]),
            str(outages[key]),
            max(map(outage_ms, faults[key]), default=None),
            sum(map(_outlasted, faults[key])),
            *(total(runs, name) for name in ("lost", "duplicated")),
            not_passed(runs),
        ]
        for key, runs in results.items()
    ]
    by_cluster: dict[str, list[Result]] = {}
    for (_, name), runs in results.items():
        if name in _SUMMARISED:
            by_cluster.setdefault(name, []).extend(runs)
    tables = [
        summary(by_cluster),
        _ratios(faults),
        Table(
            "Every cluster",
            [
                *("fault", "cluster", "faults", "median outage (ms)", "worst (ms)"),
                *("out until healed", "lost", "duplicated", "runs not passed"),
            ],
            every,
            labels=2,
        ),
    ]
    with drawing.house_style():
        return [Section("Outage", METHOD, drawing.svg_of(_plot(faults)), tables)]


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
