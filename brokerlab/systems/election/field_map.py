"""A sensor field's map: leaders, their ranges and their sensors, before and after its faults."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure, SubFigure
from matplotlib.patches import Circle
from matplotlib.ticker import MaxNLocator

from brokerlab.reports import drawing
from brokerlab.scenarios.history import History
from brokerlab.systems.election.field_log import NS, FieldLog
from brokerlab.systems.election.lifetime import Lifetime
from brokerlab.systems.election.trace import Trace
from brokerlab.topologies.radio import Radio, Site

_MAX_NODES = 2500
_MAX_LABELS = 40
_MAX_LARGE_MARKS = 10
"""With more failed nodes than this, sensors get a small mark."""
_MAX_LEGEND_COLUMNS = 6
_LINK_COLOUR = "#c3c9d1"

SENSOR, HANDED_OVER = "sensor", "sensor handed over"
ORPHAN, UNREACHABLE = "orphan", "unreachable sensor"
GATEWAY, LEADER = "gateway, with its range", "leader, with its range"
ASLEEP, NO_BROKERS, FAILED = "sleeping gateway", "gateway with no broker", "failed"
FAILED_SENSOR = "failed sensor"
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
    FAILED_SENSOR: {"marker": "X", "color": drawing.RED, "s": 30, "linewidths": 0},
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
    dead = trace.dead(before_s)
    is_many = len(dead) > _MAX_LARGE_MARKS
    looks |= {n: FAILED_SENSOR if is_many and looks[n] == SENSOR else FAILED for n in dead}
    leaders = {n: g for n, g in trace.leaders(before_s).items() if g and looks[n] == SENSOR}
    looks |= {n: HANDED_OVER for n, leader in leaders.items() if earlier.get(n, leader) != leader}
    return Snapshot(looks, leaders)


def draw_run(history: History) -> Figure:
    log = FieldLog(history, until=history.stop)
    radio, trace = log.radio(), log.trace()
    failures = [each.t for each in trace.disruptions] + [each.since for each in trace.resignations]
    panels, earlier = {}, {}
    if failures:
        first = "death" if min(failures) in log.deaths().values() else "fault"
        panels[f"Before the first {first}"] = before = snapshot(radio, trace, min(failures), {})
        earlier = before.leaders
    panels["At the end"] = snapshot(radio, trace, float("inf"), earlier)
    if not (log.election and (lifetime := Lifetime.of(log))):
        return _figure(radio, panels)
    figure = Figure()
    above, below = figure.subfigures(2, 1, squeeze=False, height_ratios=[1, 2]).flat
    _draw_lives(above.subplots(), radio, lifetime, (history.stop - log.election.t) / NS)
    figure.set_size_inches(drawing.WIDTH_INCHES, 1.5 * _draw_maps(below, radio, panels))
    return figure


def _draw_lives(axes: Axes, radio: Radio, lifetime: Lifetime, end_s: float) -> None:
    for kind, style in zip(("sensor", "gateway"), drawing.line_styles(), strict=False):
        if count := sum(radio.sites[name].kind == kind for name in lifetime.full_j):
            times = [ms / 1000 for n, ms in lifetime.died_ms.items() if radio.sites[n].kind == kind]
            alive = [count - dead for dead in range(len(times) + 1)]
            axes.step(
                [0, *times, end_s], [*alive, alive[-1]], where="post", label=f"{kind}s", **style
            )
    axes.set(xlabel="time since the nodes were switched on (s)", ylabel="nodes alive")
    axes.set(xlim=(0, end_s), ylim=(-0.03 * axes.get_ylim()[1], None))
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.legend()


def draw_plan(radio: Radio) -> Figure:
    """A field that has held no election."""
    looks = {name: GATEWAY if s.kind == "gateway" else SENSOR for name, s in radio.sites.items()}
    looks |= dict.fromkeys(Trace().census(radio).unreachable, UNREACHABLE)
    return _figure(radio, {"": Snapshot(looks, {})})


def _figure(radio: Radio, panels: dict[str, Snapshot]) -> Figure:
    figure = Figure()
    figure.set_size_inches(drawing.WIDTH_INCHES, _draw_maps(figure, radio, panels))
    return figure


def _draw_maps(figure: Figure | SubFigure, radio: Radio, panels: dict[str, Snapshot]) -> float:
    """Returns the height that they need, in inches."""
    shown = _excerpt(radio, list(panels.values())[-1])
    xs, ys = [site.x for site in shown], [site.y for site in shown]
    margin = 0.05 * max(max(xs) - min(xs), max(ys) - min(ys), radio.reach)
    xlim, ylim = ((min(values) - margin, max(values) + margin) for values in (xs, ys))
    shape = min(max((ylim[1] - ylim[0]) / (xlim[1] - xlim[0]), 0.3), 0.4 * len(panels) + 0.2)
    height = (drawing.WIDTH_INCHES - 0.7) / len(panels) * shape + 1.2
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
    return height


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
