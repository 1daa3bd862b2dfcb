"""How long a factory takes over a kit, in either cluster, as in Bezerra's section 5.4."""

import statistics
from pathlib import Path

from brokerlab.benchmarks.shipped import not_passed, sweep, total
from brokerlab.experiments.estimates import Estimate
from brokerlab.reports import drawing
from brokerlab.reports.dots import dot_plot
from brokerlab.reports.page import Section
from brokerlab.reports.tables import Table
from brokerlab.scenarios.result import Result

METHOD = (
    "A supervisor takes six cameras, an arm and two vehicles through the 24 remote calls of a "
    "kit, while they stream telemetry. Motion is scripted, at 25 s a kit; messaging is the rest "
    "of its time. A kill of their broker every 24 s hits each kit about once, at another step. "
    "A kill waits for the last broker to rejoin, so on a slow machine fewer fall among the kits. "
    "A dot is a kit and a bar the median. Brackets hold 95% confidence intervals."
)
_CLUSTERS = {"virtual IP, mirror": [], "HAProxy, tuned": ["cluster.mode=haproxy"]}
_FAULTS = {"no fault": ["faults=[]"], "broker killed": []}
_ONE_KIT = ["workloads.0.kits=1", "faults.0.repeat=1", "faults.0.every=null"]
_MESSAGING = "factory.messaging_ms"


def run(out: Path, quick: bool) -> list[Section]:
    variants = {
        f"{fault}: {cluster}": [*settings, *faults]
        for fault, faults in _FAULTS.items()
        for cluster, settings in _CLUSTERS.items()
    }
    overrides = _ONE_KIT if quick else []
    results = sweep("factory.yaml", variants, out / "runs", overrides=overrides)
    kits = {
        name: [kit for run in runs if run["factory"] for kit in run["factory"]["kits"]]
        for name, runs in results.items()
    }
    rows = [
        [
            name,
            len(own),
            f"{statistics.mean(kit['total_ms'] for kit in own) / 1000:.2f}" if own else None,
            str(Estimate.of([kit["messaging_ms"] for kit in own])),
            max((kit["messaging_ms"] for kit in own), default=None),
            sum(faults_among_kits(run) for run in results[name]),
            total(results[name], "lost"),
            not_passed(results[name]),
        ]
        for name, own in kits.items()
    ]
    header = [
        *("variant", "kits finished", "mean total (s)", "median messaging (ms)", "worst (ms)"),
        *("faults among kits", "telemetry lost", "runs not passed"),
    ]
    dots = {name: [{_MESSAGING: kit["messaging_ms"]} for kit in own] for name, own in kits.items()}
    with drawing.house_style():
        svg = drawing.svg_of(dot_plot(dots))
    return [Section("Factory", METHOD, svg, [Table("Kits", header, rows)])]


def faults_among_kits(run: Result) -> int:
    """Kits follow each other from time zero, and a run outlasts them while faults are due."""
    worked_ms = sum(kit["total_ms"] for kit in run["factory"]["kits"]) if run["factory"] else 0
    return sum(fault["at_ms"] < worked_ms for fault in run["faults"])
