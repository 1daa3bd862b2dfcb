"""Shortest paths, trees and sides of the switches, for one set of working links."""

from collections.abc import Iterable

import networkx as nx

from brokerlab.controller_apps.openflow.rules import SwitchPort


class Paths:
    """The same links always give the same answers, so a new master moves no traffic."""

    def __init__(
        self, switches: Iterable[int], links: Iterable[tuple[SwitchPort, SwitchPort]]
    ) -> None:
        graph: nx.Graph[int] = nx.Graph()
        graph.add_nodes_from(sorted(switches))
        self._ports: dict[tuple[int, int], int] = {}
        for near, far in sorted(links):
            if near.dpid != far.dpid and not graph.has_edge(near.dpid, far.dpid):
                graph.add_edge(near.dpid, far.dpid)
                self._ports[near.dpid, far.dpid] = near.port
                self._ports[far.dpid, near.dpid] = far.port
        self._graph = graph
        self._trees: dict[int, dict[int, int]] = {}
        self.sides = [frozenset(side) for side in nx.connected_components(graph)]
        self.flood_ports: dict[int, set[int]] = {dpid: set() for dpid in graph}
        for side in self.sides:
            for child, parent in self._parents(min(side)).items():
                self.flood_ports[child].add(self._ports[child, parent])
                self.flood_ports[parent].add(self._ports[parent, child])

    def _parents(self, root: int) -> dict[int, int]:
        if root not in self._trees and root in self._graph:
            self._trees[root] = dict(nx.bfs_predecessors(self._graph, root))
        return self._trees.get(root, {})

    def joined(self, one: int, other: int) -> bool:
        return one == other or one in self._parents(other)

    def toward(self, dpid: int, place: SwitchPort) -> int | None:
        """The port of a switch that leads to a place, if any does."""
        if dpid == place.dpid:
            return place.port
        parent = self._parents(place.dpid).get(dpid)
        return None if parent is None else self._ports[dpid, parent]
