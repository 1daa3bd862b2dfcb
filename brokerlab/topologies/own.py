"""A user's own network: written out in the scenario, or in a graph file."""

import io
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import cycle, islice
from pathlib import Path
from typing import Annotated, Any, Literal

import networkx as nx
from pydantic import AfterValidator, Field, PlainSerializer, PlainValidator, StringConstraints

from brokerlab.formats.channel import ConfigPath
from brokerlab.formats.documents import Misplaced, blaming, suggestion
from brokerlab.formats.files import read_bounded
from brokerlab.topologies.plans import MAX_BROKERS, MAX_CLIENTS, Plan
from brokerlab.topologies.topology import HostRole, Topology

MAX_SWITCHES = 200
MAX_GRAPH_BYTES = 4 << 20

Name = Annotated[str, StringConstraints(to_lower=True, strip_whitespace=True)]
File = Annotated[ConfigPath, AfterValidator(Path.absolute)]


def _placement(value: object) -> int | tuple[str, ...]:
    if isinstance(value, list | tuple) and value:
        return tuple(map(str, value))
    if str(value).isdecimal() and int(str(value)) <= MAX_CLIENTS:
        return int(str(value))
    raise ValueError(f"give a number up to {MAX_CLIENTS}, or a list of the file's nodes")


Placement = Annotated[
    int | tuple[str, ...],
    PlainValidator(_placement, json_schema_input_type=int | list[str]),
    PlainSerializer(lambda placed: placed),
]


def check_size(topology: Topology) -> None:
    for key, count, limit in (
        ("clients", len(topology.clients), MAX_CLIENTS),
        ("brokers", len(topology.brokers), MAX_BROKERS),
    ):
        if count > limit:
            raise Misplaced((key,), f"there are {count}; the limit is {limit}")
    if not topology.clients:
        raise ValueError("the network has no client")


def check_usable(topology: Topology) -> None:
    check_size(topology)
    reached = nx.node_connected_component(topology.graph, topology.hosts[0])
    if apart := [host for host in topology.hosts if host not in reached]:
        raise ValueError(f"no path leads from {topology.hosts[0]} to {apart[0]}")


def check_switches(count: int) -> None:
    if not 0 < count <= MAX_SWITCHES:
        raise ValueError(f"it has {count:,} switches; a lab takes from 1 to {MAX_SWITCHES}")


def _connect(
    topology: Topology, roles: Mapping[str, HostRole], links: Iterable[tuple[str, str]]
) -> None:
    """Add hosts and links to a topology that has its switches."""
    uplinks, trunks = {}, []
    for near, far in links:
        if far in roles:
            near, far = far, near
        if far in roles or near in uplinks:
            raise ValueError(f"{near}-{far}: a host has one link, and it leads to a switch")
        if near in roles:
            uplinks[near] = far
        else:
            trunks.append((near, far))
    for host, role in roles.items():
        if host not in uplinks:
            raise ValueError(f"{host} has no link")
        topology.add_host(host, role, uplinks[host])
    for near, far in trunks:
        topology.add_link(near, far)


class Custom(Plan):
    kind: Literal["custom"] = "custom"
    switches: tuple[Name, ...] = Field(min_length=1, max_length=MAX_SWITCHES)
    clients: tuple[Name, ...] = Field(min_length=1, max_length=MAX_CLIENTS)
    brokers: tuple[Name, ...] = Field(default=(), max_length=MAX_BROKERS)
    connect: tuple[Name, ...] = Field(min_length=1, max_length=2000)

    def lay_out(self, topology: Topology, seed: int) -> None:
        nodes = [*self.switches, *self.clients, *self.brokers]
        if twice := [node for node in nodes if nodes.count(node) > 1]:
            raise ValueError(f"two nodes are named {twice[0]}")
        with blaming("switches"):
            for switch in self.switches:
                topology.add_switch(switch)
        roles: dict[str, HostRole] = dict.fromkeys(self.clients, "client")
        roles |= dict.fromkeys(self.brokers, "broker")
        with blaming("connect"):
            _connect(topology, roles, self._ends(nodes))
        check_usable(topology)

    def _ends(self, nodes: list[str]) -> Iterator[tuple[str, str]]:
        for index, link in enumerate(self.connect):
            near, dash, far = (word.strip() for word in link.partition("-"))
            if not dash:
                raise Misplaced((index,), f"{link!r} is not a link; write it like h1-s1")
            for end in (near, far):
                if end not in nodes:
                    raise Misplaced((index,), f"no node is named {end!r}; {suggestion(end, nodes)}")
            yield near, far


class GraphFile(Plan):
    """Every node becomes a switch, s1.. in the file's order, and hosts are placed on them."""

    kind: Literal["file"] = "file"
    path: File
    clients: Placement = 2
    brokers: Placement = 2

    def lay_out(self, topology: Topology, seed: int) -> None:
        with blaming("path"):
            graph = _read_graph(self.path)
            check_switches(len(graph))
        switches = {node: f"s{number}" for number, node in enumerate(graph, 1)}
        for node, switch in switches.items():
            topology.add_switch(switch)
            topology.graph.nodes[switch]["label"] = str(graph.nodes[node].get("label", node))
        # Brokers go to the best-connected nodes, and clients to the least.
        core = max(nx.connected_components(graph), key=len)
        ranked = sorted((node for node in graph if node in core), key=lambda n: -len(graph[n]))
        places: list[tuple[HostRole, str, Placement, list[Any]]] = [
            ("client", "h", self.clients, ranked[::-1]),
            ("broker", "b", self.brokers, ranked),
        ]
        for role, letter, wanted, order in places:
            with blaming(f"{role}s"):
                nodes = (
                    list(islice(cycle(order), wanted))
                    if isinstance(wanted, int)
                    else [_find(graph, label) for label in wanted]
                )
            for number, node in enumerate(nodes, 1):
                topology.add_host(f"{letter}{number}", role, switches[node])
        for near, far in graph.edges:
            topology.add_link(switches[near], switches[far])
        check_usable(topology)


def _read_graph(path: Path) -> "nx.Graph[Any]":
    """Directions, parallel edges and self-loops are dropped: two switches share one link."""
    suffix = path.suffix.lower()
    if suffix not in (".graphml", ".xml", ".gml"):
        raise ValueError(f"{path}: a graph file ends in .graphml or .gml")
    source = read_bounded(path, MAX_GRAPH_BYTES)
    try:
        if suffix == ".gml":
            # Topology Zoo's files repeat labels, and repeat edges without declaring that.
            text = re.sub(
                r"\bgraph\s*\[", r"\g<0> multigraph 1 ", source.decode("utf-8-sig"), count=1
            )
            graph: nx.Graph[Any] = nx.Graph(nx.parse_gml(text, label="id"))
        else:
            graph = nx.Graph(nx.read_graphml(io.BytesIO(source)))
    except Exception as error:  # networkx lets whatever its parsers raise come through.
        raise ValueError(f"{path}: cannot be read as a graph: {error}") from None
    graph.remove_edges_from(list(nx.selfloop_edges(graph)))
    return graph


def _find(graph: "nx.Graph[Any]", wanted: str) -> Any:
    labels = {node: str(graph.nodes[node].get("label", node)).lower() for node in graph}
    found = [node for node in graph if labels[node] == wanted.lower()]
    found = found or [node for node in graph if str(node).lower() == wanted.lower()]
    if len(found) > 1:
        ids = ", ".join(map(str, found))
        raise ValueError(f"several nodes are labelled {wanted!r}; name one by its id: {ids}")
    if not found:
        raise ValueError(f"the file has no node {wanted!r}; {suggestion(wanted, labels.values())}")
    return found[0]
