"""A topology as it is planned: its nodes, and what each link does to packets."""

import math
from collections.abc import Mapping
from typing import Any

import networkx as nx
import numpy as np
from matplotlib.figure import Figure

from brokerlab.reports import drawing, maps
from brokerlab.topologies.topology import Shaping, Topology

_MAX_HOSTS = 40
_MAX_LABEL = 24


def draw(topology: Topology) -> Figure:
    graph = nx.Graph(topology.graph)
    clients = topology.clients
    graph.remove_nodes_from(clients[_MAX_HOSTS:])
    places = _spread(nx.kamada_kawai_layout(graph))
    inches = max(drawing.WIDTH_INCHES, 1.8 * math.sqrt(len(graph)))
    figure = Figure((inches, 4 if len(graph) < 10 else 0.7 * inches))
    axes = figure.subplots()
    for a, b in graph.edges:
        axes.plot(*zip(places[a], places[b], strict=True), color=drawing.GREY, zorder=1)
        if (shaping := topology.shaping_of(topology.links_between(a, b)[0])) != topology.shaping:
            maps.label_link(axes, places[a], places[b], "\n".join(_words(shaping)) or "unshaped")
    maps.draw_nodes(axes, graph, places)
    for node, label in nx.get_node_attributes(graph, "label").items():
        x, y = places[node]
        axes.annotate(
            label[:_MAX_LABEL], (x, y), (0, -24), textcoords="offset points", ha="center", size=8
        )
    notes = (
        [f"Links, unless labelled: {', '.join(words)}"]
        if (words := _words(topology.shaping))
        else []
    )
    if len(clients) > _MAX_HOSTS:
        notes.append(f"The first {_MAX_HOSTS} of {len(clients)} clients")
    axes.set_title(". ".join(notes))
    maps.frame(figure, axes)
    return figure


def _spread(places: Mapping[str, Any]) -> dict[str, Any]:
    """Push apart the nodes that the layout puts on one spot, such as a fat tree's core."""
    points = np.array(list(places.values()))
    room = 1.1 / math.sqrt(len(points))
    for _ in range(50):
        apart = points[:, None] - points[None]
        distance = np.linalg.norm(apart, axis=2, keepdims=True) + 1e-9
        points += (apart / distance * np.maximum(room - distance, 0)).sum(axis=1) / 4
    return dict(zip(places, points, strict=True))


def _words(shaping: Shaping) -> list[str]:
    settings = [
        (shaping.bandwidth, 1e-6, " Mbit/s"),
        (shaping.delay, 1e3, " ms"),
        (shaping.jitter, 1e3, " ms jitter"),
        (shaping.loss, 100, "% loss"),
    ]
    return [f"{value * scale:g}{unit}" for value, scale, unit in settings if value]
