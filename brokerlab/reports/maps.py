"""A map of a run's topology, with the load on each link and the faults' targets."""

from collections.abc import Mapping
from typing import Any

import networkx as nx
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import ScaledTranslation

from brokerlab.reports import drawing
from brokerlab.reports.tables import spell
from brokerlab.scenarios.run_folder import Run

_MAX_HOSTS = 20
_MAX_LABELLED_LINKS = 30
_MAX_NAME_INSIDE = 4
_ROLES = {
    "broker": ("s", drawing.ORANGE),
    "proxy": ("h", drawing.PURPLE),
    "switch": ("D", drawing.FAINT),
    "plain-switch": ("D", "white"),
    "client": ("o", drawing.SKY),
    "gateway": ("^", drawing.SKY),
    "server": ("o", drawing.GREEN),
}
_STRUCK: dict[str, Any] = {
    "marker": "X",
    "color": drawing.RED,
    "edgecolors": "white",
    "s": 130,
    "zorder": 5,
}


def topology(run: Run) -> Figure | None:
    if not run.result["links"]:
        return None
    loads = {frozenset(link["name"].split("-")): link["mean_mbit"] for link in run.result["links"]}
    whole = run.history.network
    roles = {node: whole.nodes[node]["role"] for node in whole}
    edge_hosts = [node for node in whole if roles[node] in ("client", "gateway")]
    edge_hosts.sort(key=lambda n: -sum(loads.get(frozenset((n, m)), 0) for m in whole[n]))
    graph = whole.copy()
    graph.remove_nodes_from(
        [*edge_hosts[_MAX_HOSTS:], *(n for n in whole if roles[n] not in _ROLES)]
    )
    places = nx.kamada_kawai_layout(graph)

    figure = Figure((drawing.WIDTH_INCHES, 3.6 if len(graph) < 10 else 6))
    axes = figure.subplots()
    heaviest = max(loads.values()) or 1
    for a, b in graph.edges:
        load = loads.get(frozenset((a, b)), 0)
        ends = zip(places[a], places[b], strict=True)
        axes.plot(*ends, color=drawing.GREY, linewidth=0.6 + 6 * load / heaviest, zorder=1)
        if len(graph.edges) <= _MAX_LABELLED_LINKS or load > heaviest / 10:
            label_link(axes, places[a], places[b], spell(load))
    draw_nodes(axes, graph, places)
    targets = [fault["target"].split("-") for fault in run.result["faults"]]
    struck = [
        places[ends[0]] * 0.75 + places[ends[-1]] * 0.25
        for ends in targets
        if all(end in places for end in ends)
    ]
    if struck:
        shifted = axes.transData + _offset(figure, 11)
        axes.scatter(*zip(*struck, strict=True), label="fault", transform=shifted, **_STRUCK)
    if len(edge_hosts) > _MAX_HOSTS:
        axes.set_title(f"The {_MAX_HOSTS} busiest of {len(edge_hosts)} clients and gateways")
    frame(figure, axes)
    return figure


def label_link(axes: Axes, near: Any, far: Any, text: str) -> None:
    box = {"boxstyle": "round,pad=0.2", "facecolor": "white", "edgecolor": drawing.FAINT}
    axes.annotate(text, tuple((near + far) / 2), ha="center", va="center", bbox=box, size=8.5)


def draw_nodes(axes: Axes, graph: "nx.Graph[str]", places: Mapping[str, Any]) -> None:
    for role, (marker, colour) in _ROLES.items():
        if points := [places[node] for node in graph if graph.nodes[node]["role"] == role]:
            xs, ys = zip(*points, strict=True)
            axes.scatter(xs, ys, 430, colour, marker=marker, label=role, ec=drawing.INK, zorder=3)
    for node in graph:
        fits = len(node) <= _MAX_NAME_INSIDE and graph.nodes[node]["role"] != "gateway"
        axes.annotate(
            node,
            tuple(places[node]),
            (0, 0 if fits else -21),
            textcoords="offset points",
            bbox=None if fits else {"facecolor": "white", "edgecolor": "none", "pad": 0.5},
            ha="center",
            va="center",
            size=8.5,
            zorder=4,
        )


def frame(figure: Figure, axes: Axes) -> None:
    axes.margins(0.12)
    axes.set_axis_off()
    figure.legend(loc="outside right center", markerscale=0.55, labelspacing=1)


def _offset(figure: Figure, points: float) -> ScaledTranslation:
    return ScaledTranslation(points / 72, points / 72, figure.dpi_scale_trans)
