"""A sensor field's map: leaders, their ranges and their sensors, before and after its faults."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from brokerlab.reports import drawing
from brokerlab.scenarios.history import History
from brokerlab.systems.election.field_log import FieldLog
from brokerlab.systems.election.trace import Trace
from brokerlab.topologies.radio import Radio, Site

_MAX_NODES = 2500
_MAX_LABELS = 40
_MAX_LEGEND_COLUMNS = 6
_LINK_COLOUR = "#c3c9d1"

SENSOR, HANDED_OVER = "sensor", "sensor handed over"
ORPHAN, UNREACHABLE = "orphan", "unreachable sensor"
GATEWAY, LEADER = "gateway, with its range", "leader, with its range"
ASLEEP, NO_BROKERS, FAILED = "sleeping gateway", "gateway with no broker", "failed"
_AWAKE = {"marker": "^", "color": drawing.BLUE, "s": 60, "zorder": 3}
_STYLES: dict[str, dict[str, Any]] = {
    SENSOR: {"marker": "o", "color": drawing.GREY, "s": 6},
    HANDED_OVER: {"marker": "s", "color": drawing.ORANGE, "s": 14},
    ORPHAN: {"marker": "o", "color": "white", "edgecolors": drawing.RED, "s": 18},
    UNREACHABLE: {"marker": "x", "color": drawing.INK, "s": 14, "linewidths": 0.8},
    ASLEEP: {"marker": "^", "color": "white", "edgecolors": drawing.BLUE, "s": 45},
    NO_BROKERS: {"marker": "v", "color": drawing.RED, "s": 60, "zorder": 3},
    GATEWAY: _AWAKE,
    LEADER: _AWAKE,
    FAILED: {"marker": "X", "color": drawing.RED, "edgecolors": "white", "s": 130, "zorder": 4},
}


class Snapshot(NamedTuple):
    """A field at one moment."""

    looks: dict[str, str]
    """Each node's entry in the legend."""
    leaders: dict[str, str]
    """Of the sensors whose leader is alive, awake and in range."""


def snapshot(radio: Radio, trace: Trace, before_s: float, earlier: Mapping[str, str]) -> Snapshot:
    """A sensor counts as handed over if it had another leader in `earlier`."""
    census = trace.census(radio, before_s)
    looks = {name: ASLEEP if s.kind == "gateway" else SENSOR for name, s in radio.sites.items()}
    looks |= dict.fromkeys(census.awake, LEADER)
    looks |= {r.gateway: NO_BROKERS for r in trace.resignations if r.t < before_s <= r.back}
    looks |= dict.fromkeys(census.orphans, ORPHAN)
    looks |= dict.fromkeys(census.unreachable, UNREACHABLE)
    looks |= dict.fromkeys(trace.dead(before_s), FAILED)
    leaders = {n: g for n, g in trace.leaders(before_s).items() if g and looks[n] == SENSOR}
    looks |= {n: HANDED_OVER for n, leader in leaders.items() if earlier.get(n, leader) != leader}
    return Snapshot(looks, leaders)


def draw_run(history: History) -> Figure:
    log = FieldLog(history, until=history.stop)
    radio, trace = log.radio(), log.trace()
    failures = [each.t for each in trace.disruptions] + [each.since for each in trace.resignations]
    panels, earlier = {}, {}
    if failures:
        panels["Before the first fault"] = before = snapshot(radio, trace, min(failures), {})
        earlier = before.leaders
    panels["At the end"] = snapshot(radio, trace, float("inf"), earlier)
    return _figure(radio, panels)


def draw_plan(radio: Radio) -> Figure:
    """A field that has held no election."""
    looks = {name: GATEWAY if s.kind == "gateway" else SENSOR for name, s in radio.sites.items()}
    looks |= dict.fromkeys(Trace().census(radio).unreachable, UNREACHABLE)
    return _figure(radio, {"": Snapshot(looks, {})})


def _figure(radio: Radio, panels: dict[str, Snapshot]) -> Figure:
    shown = _excerpt(radio, list(panels.values())[-1])
    xs, ys = [site.x for site in shown], [site.y for site in shown]
    margin = 0.05 * max(max(xs) - min(xs), max(ys) - min(ys), radio.reach)
    xlim, ylim = ((min(values) - margin, max(values) + margin) for values in (xs, ys))
    shape = min(max((ylim[1] - ylim[0]) / (xlim[1] - xlim[0]), 0.3), 0.4 * len(panels) + 0.2)
    height = (drawing.WIDTH_INCHES - 0.7) / len(panels) * shape + 1.2
    figure = Figure((drawing.WIDTH_INCHES, height))
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    legend: dict[str, Any] = {}
    for axes, (title, state) in zip(row, panels.items(), strict=True):
        _panel(axes, radio, shown, state)
        axes.set(title=title, xlabel="x (m)", aspect="equal", xlim=xlim, ylim=ylim)
        handles, labels = axes.get_legend_handles_labels()
        legend |= zip(labels, handles, strict=True)
    row[0].set_ylabel("y (m)")
    if len(shown) < len(radio.sites):
        figure.suptitle(f"{len(shown):,} of {len(radio.sites):,} nodes", size=10)
    labels = [look for look in _STYLES if look in legend]
    columns = len(labels) if len(labels) <= _MAX_LEGEND_COLUMNS else 4
    tight: dict[str, Any] = {"ncols": columns, "columnspacing": 0.8, "handletextpad": 0.1}
    figure.legend([legend[look] for look in labels], labels, loc="outside lower center", **tight)
    return figure


def _excerpt(radio: Radio, state: Snapshot) -> list[Site]:
    """Of a field too large to read: a square around its first failed node, or its first node."""
    sites = list(radio.sites.values())
    centre = next((site for site in sites if state.looks[site.name] == FAILED), sites[0])
    sites.sort(key=lambda site: max(abs(site.x - centre.x), abs(site.y - centre.y)))
    return sites[:_MAX_NODES]


def _panel(axes: Axes, radio: Radio, shown: list[Site], state: Snapshot) -> None:
    places = {name: (site.x, site.y) for name, site in radio.sites.items()}
    groups: dict[str, list[tuple[float, float]]] = {look: [] for look in _STYLES}
    for site in shown:
        groups[state.looks[site.name]].append(places[site.name])
    for place in groups[LEADER] + groups[GATEWAY]:
        axes.add_patch(Circle(place, radio.reach, fill=False, color=drawing.SKY, lw=0.5, ls="--"))
    led = [site.name for site in shown if site.name in state.leaders]
    links = [(places[sensor], places[state.leaders[sensor]]) for sensor in led]
    colours = [drawing.ORANGE if state.looks[n] == HANDED_OVER else _LINK_COLOUR for n in led]
    axes.add_collection(LineCollection(links, colors=colours, linewidths=0.6, zorder=0))
    for look, points in groups.items():
        if points:
            axes.scatter(*zip(*points, strict=True), label=look, **_STYLES[look])
    labelled = [site.name for site in shown if site.kind == "gateway"]
    if len(labelled) > _MAX_LABELS:
        labelled = [name for name in labelled if state.looks[name] != ASLEEP]
    if len(labelled) <= _MAX_LABELS:
        for name in labelled:
            axes.annotate(name, places[name], (4, 4), textcoords="offset points", size=7.5)
    axes.grid(False)
