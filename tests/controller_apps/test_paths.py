"""Paths and trees, checked by walking them on random networks."""

import networkx as nx
from hypothesis import given
from hypothesis import strategies as st

from brokerlab.controller_apps.fabric.paths import Paths
from brokerlab.controller_apps.openflow.rules import SwitchPort

SWITCHES = range(1, 8)
HOST_PORT = 1000

switches = st.sampled_from(SWITCHES)
networks = st.lists(st.tuples(switches, switches), max_size=14)


def wired(pairs):
    """Parallel links and links from a switch to itself included."""
    links = [(SwitchPort(a, 2 * n), SwitchPort(b, 2 * n + 1)) for n, (a, b) in enumerate(pairs)]
    graph = nx.Graph(pairs)
    graph.add_nodes_from(SWITCHES)
    return Paths(SWITCHES, links), dict(links) | {far: near for near, far in links}, graph


def spread(start, ports_of, peers):
    """Every place by which a frame leaves the network."""
    exits, arrivals = [], [SwitchPort(start, -1)]
    for arrival in arrivals:
        assert len(arrivals) <= len(SWITCHES), "a loop"
        for port in set(ports_of(arrival.dpid)) - {arrival.port}:
            place = SwitchPort(arrival.dpid, port)
            (arrivals if place in peers else exits).append(peers.get(place, place))
    return sorted(exits), len(arrivals) - 1


@given(networks, switches, switches)
def test_a_frame_takes_a_shortest_path(pairs, source, target):
    (paths, peers, graph), host = wired(pairs), SwitchPort(target, HOST_PORT)
    assert paths.joined(source, target) == nx.has_path(graph, source, target)
    if paths.joined(source, target):
        hops = nx.shortest_path_length(graph, source, target)
        assert spread(source, lambda dpid: [paths.toward(dpid, host)], peers) == ([host], hops)
    else:
        assert paths.toward(source, host) is None


@given(networks, switches)
def test_a_broadcast_reaches_each_switch_of_its_side_once(pairs, source):
    paths, peers, graph = wired(pairs)
    exits, _ = spread(source, lambda dpid: [*paths.flood_ports[dpid], HOST_PORT], peers)
    assert [place.dpid for place in exits] == sorted(nx.node_connected_component(graph, source))
