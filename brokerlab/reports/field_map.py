"""A sensor field's map: leaders, their ranges and their sensors, before and after its faults."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from brokerlab.election.radio import Radio
from brokerlab.reports import drawing
from brokerlab.scenarios.checkers.field import nodes_before
from brokerlab.scenarios.result import section
from brokerlab.scenarios.run_folder import Run

Nodes = list[dict[str, Any]]

_MAX_NODES = 2500
_MAX_LABELS = 40
_LOOKS: dict[str, dict[str, Any]] = {
    "sensor": {"marker": "o", "color": drawing.GREY, "s": 6},
    "sensor handed over": {"marker": "s", "color": drawing.ORANGE, "s": 14},
    "sensor with no leader": {"marker": "x", "color": drawing.INK, "s": 14, "linewidths": 0.8},
    "sleeping gateway": {"marker": "^", "color": "white", "edgecolors": drawing.BLUE, "s": 45},
    "leader, with its range": {"marker": "^", "color": drawing.BLUE, "s": 60, "zorder": 3},
    "failed": {"marker": "X", "color": drawing.RED, "edgecolors": "white", "s": 130, "zorder": 4},
}
_LOOKS["gateway, with its range"] = _LOOKS["leader, with its range"]
_LOOKS["unreachable sensor"] = _LOOKS["sensor with no leader"]


def draw(run: Run) -> Figure | None:
    if not (election := section(run.result, "election")):
        return None
    states = {"At the end": election["nodes"]}
    if fault := run.history.first("fault"):
        states = {"Before the first fault": nodes_before(run.history, fault["t"]), **states}
    return _figure(states, run.history.events("field")[-1]["range"])


def draw_plan(radio: Radio) -> Figure:
    """A field that has held no election."""
    nodes = []
    for name, kind, x, y in radio.sites.values():
        look = "gateway, with its range"
        if kind == "sensor":
            look = "sensor" if any(radio.around(name, "gateway")) else "unreachable sensor"
        state = {"alive": True, "awake": True, "leader": None, "look": look}
        nodes.append({"id": name, "kind": kind, "x": x, "y": y} | state)
    return _figure({"": nodes}, radio.reach)


def _figure(states: dict[str, Nodes], range_m: float) -> Figure:
    shown = _excerpt([*states.values()][-1])
    xs, ys = ([node[axis] for node in shown] for axis in "xy")
    margin = 0.05 * max(max(xs) - min(xs), max(ys) - min(ys), range_m)
    xlim, ylim = ((min(values) - margin, max(values) + margin) for values in (xs, ys))
    shape = min(max((ylim[1] - ylim[0]) / (xlim[1] - xlim[0]), 0.3), 0.4 * len(states) + 0.2)
    figure = Figure(
        (drawing.WIDTH_INCHES, (drawing.WIDTH_INCHES - 0.7) / len(states) * shape + 1.2)
    )
    row = figure.subplots(1, len(states), sharey=True, squeeze=False)[0]
    earlier = {node["id"]: node["leader"] for node in next(iter(states.values()))}
    legend: dict[str, Any] = {}
    for axes, (title, nodes) in zip(row, states.items(), strict=True):
        _state(axes, nodes, {node["id"] for node in shown}, range_m, earlier)
        axes.set(title=title, xlabel="x (m)", aspect="equal", xlim=xlim, ylim=ylim)
        handles, labels = axes.get_legend_handles_labels()
        legend |= zip(labels, handles, strict=True)
    row[0].set_ylabel("y (m)")
    if len(shown) < len(earlier):
        figure.suptitle(f"{len(shown):,} of {len(earlier):,} nodes", size=10)
    tight: dict[str, Any] = {"ncols": len(legend), "columnspacing": 1, "handletextpad": 0.1}
    figure.legend(legend.values(), legend, loc="outside lower center", **tight)
    return figure


def _excerpt(nodes: Nodes) -> Nodes:
    """Of a field too large to read: a square around its first failed node, or its first node."""
    centre = next((node for node in nodes if not node["alive"]), nodes[0])
    return sorted(nodes, key=lambda n: max(abs(n[axis] - centre[axis]) for axis in "xy"))[
        :_MAX_NODES
    ]


def _state(
    axes: Axes, nodes: Nodes, shown: set[str], range_m: float, earlier: dict[str, str | None]
) -> None:
    places = {node["id"]: (node["x"], node["y"]) for node in nodes}
    nodes = [node for node in nodes if node["id"] in shown]
    groups: dict[str, list[tuple[float, float]]] = {name: [] for name in _LOOKS}
    for node in nodes:
        groups[node.get("look") or _standing(node, earlier)].append(places[node["id"]])
    for place in groups["leader, with its range"] + groups["gateway, with its range"]:
        axes.add_patch(Circle(place, range_m, fill=False, color=drawing.SKY, lw=0.5, ls="--"))
    led = [node for node in nodes if node["leader"] in places]
    ties = [(places[node["id"]], places[node["leader"]]) for node in led]
    colours = [drawing.ORANGE if n["leader"] != earlier[n["id"]] else "#c3c9d1" for n in led]
    axes.add_collection(LineCollection(ties, colors=colours, linewidths=0.6, zorder=0))
    for name, points in groups.items():
        if points:
            axes.scatter(*zip(*points, strict=True), label=name, **_LOOKS[name])
    gateways = [node for node in nodes if node["kind"] == "gateway"]
    if len(gateways) > _MAX_LABELS:
        gateways = [node for node in gateways if node["awake"] or not node["alive"]]
    for node in gateways if len(gateways) <= _MAX_LABELS else ():
        axes.annotate(node["id"], places[node["id"]], (4, 4), textcoords="offset points", size=7.5)
    axes.grid(False)


def _standing(node: dict[str, Any], earlier: dict[str, str | None]) -> str:
    if not node["alive"]:
        return "failed"
    if node["kind"] == "gateway":
        return "leader, with its range" if node["awake"] else "sleeping gateway"
    if not node["leader"]:
        return "sensor with no leader"
    return "sensor" if node["leader"] == earlier[node["id"]] else "sensor handed over"
