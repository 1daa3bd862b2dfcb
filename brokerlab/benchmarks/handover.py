"""How soon readings are acknowledged again after a leader fails: `coverage` and keepalived."""

import math
from pathlib import Path

from matplotlib.figure import Figure

from brokerlab.benchmarks.shipped import sweep
from brokerlab.experiments.estimates import Estimate
from brokerlab.reports import drawing
from brokerlab.reports.page import Section
from brokerlab.reports.tables import Table
from brokerlab.scenarios.result import Result, section

PROFILES = ("coverage", "keepalived")
FAULTS = ("freeze", "blackhole", "link-down")
_VARIANTS = {profile: [f"election.profile={profile}"] for profile in PROFILES}
METHOD = (
    "Ten sensors send 100 readings a second each to three gateways, all in range. Heartbeats and "
    "VRRPv3 adverts are 200 ms apart, and both take over after three are missed. The same agents "
    "relay the readings to the same broker. A handover lasts from the fault until the last sensor "
    "has a new reading acknowledged. Brackets hold 95% intervals of the median."
)


def sections(out: Path, quick: bool) -> list[Section]:
    return [failing(out, quick), steady(out, quick)]


def failing(out: Path, quick: bool) -> Section:
    fewer = [*(f"faults.{index}.repeat=2" for index in range(len(FAULTS))), "duration=22s"]
    runs = sweep("handover.yaml", _VARIANTS, out / "handover", overrides=fewer if quick else [])
    outages = {
        (fault, profile): _outages_ms(result, fault)
        for fault in FAULTS
        for profile, [result] in runs.items()
    }
    rows = [
        [*names, len(times), str(Estimate.of(times)), max(times, default=None)]
        for names, times in outages.items()
    ]
    header = ["fault", "profile", "faults", "handover (ms)", "slowest (ms)"]
    losses = [
        [name, run["verdict"], run["messages"]["confirmed"], run["messages"]["lost"]]
        for name, [run] in runs.items()
    ]
    anew = [section(runs["coverage"][0], "election")[key] for key in ("duration_ms", "messages")]
    tables = [
        Table("Handover times", header, rows, labels=2),
        Table("Handover runs", ["profile", "verdict", "readings", "lost"], losses, labels=2),
        Table("A whole election of this field", ["ms", "messages"], [anew], labels=0),
    ]
    with drawing.house_style():
        svg = drawing.svg_of(_plot(outages))
    return Section("Handover", METHOD, svg, tables)


def steady(out: Path, quick: bool) -> Section:
    settings = ["faults=[]", f"duration={10 if quick else 300}s"]
    runs = sweep("handover.yaml", _VARIANTS, out / "steady", overrides=settings, jobs=len(PROFILES))
    rows = [
        [
            name,
            run["duration_s"],
            run["messages"]["confirmed"],
            section(run, "election")["leader_changes"],
        ]
        for name, [run] in runs.items()
    ]
    table = Table("With no fault", ["", "for (s)", "readings", "changes of leader"], rows)
    note = "The same load and timers with no fault. The two labs run at the same time."
    return Section("False takeovers", note, tables=[table])


def _outages_ms(result: Result, do: str) -> list[float]:
    """A fault that led to no handover counts as an endless one."""
    times = {
        each["at_ms"]: each["acknowledged_ms"] for each in section(result, "election")["handovers"]
    }
    return [times.get(f["at_ms"]) or math.inf for f in result["faults"] if f["do"] == do]


def _plot(outages: dict[tuple[str, str], list[float]]) -> Figure:
    figure = Figure((drawing.WIDTH_INCHES, 2.8))
    axes = figure.subplots()
    for row, values in enumerate(outages.values()):
        colour, marker = ((drawing.BLUE, "o"), (drawing.ORANGE, "s"))[row % len(PROFILES)]
        axes.scatter(values, [row] * len(values), color=colour, marker=marker, alpha=0.6)
    axes.set_yticks(range(len(outages)), [", ".join(names) for names in outages])
    axes.set(xlabel="from the fault to an acknowledged reading (ms)", xlim=(0, None))
    axes.set_ylim(len(outages) - 0.5, -0.5)
    return figure
