import networkx as nx
import pytest

import brokerlab
from brokerlab.formats.errors import BadInput
from brokerlab.topologies.topology import VIRTUAL_IP, Topology

BUILDERS = [brokerlab.star, brokerlab.two_switch, brokerlab.ring, brokerlab.fat_tree]


@pytest.mark.parametrize("build", BUILDERS)
def test_every_host_is_connected_and_nothing_is_given_twice(build):
    topology = build(clients=250, brokers=9)
    ends = [end for link in topology.links for end in (link.near, link.far)]
    addresses = [end.address.ip for end in ends if end.address]
    assert nx.is_connected(topology.graph)
    assert len({end.interface for end in ends}) == len(ends)
    assert max(len(end.interface) for end in ends) <= 15
    assert len(set(addresses)) == len(addresses) >= 259
    assert VIRTUAL_IP not in addresses


def test_in_two_switch_only_brokers_share_the_plain_switch():
    topology = brokerlab.two_switch()
    assert set(topology.graph["s1"]) == {"h1", "h2", "b1", "b2"}
    assert set(topology.graph["s2"]) == {"b1", "b2"}
    assert topology.switches == ["s1"]
    assert topology.side_address("b2") != topology.address("b2")
    assert not topology.has_loop


@pytest.mark.parametrize("build", [brokerlab.ring, brokerlab.fat_tree])
def test_looped_networks_keep_clients_and_brokers_apart_and_survive_any_one_link(build):
    topology = build(clients=5, brokers=3)

    def switches(hosts):
        return {topology.uplink(host).far.node for host in hosts}

    assert len(switches(topology.brokers)) == 3
    assert not switches(topology.brokers) & switches(topology.clients)
    assert nx.edge_connectivity(topology.graph.subgraph(topology.switches)) == 2


def test_a_fat_tree_of_four_pods_has_twenty_switches():
    topology = brokerlab.fat_tree()
    fabric = topology.graph.subgraph(topology.switches)
    assert (len(fabric), fabric.number_of_edges(), nx.diameter(fabric)) == (20, 32, 4)


def test_a_link_is_named_in_either_order():
    topology = brokerlab.star()
    assert topology.link("s1-h1").name == topology.link("h1-s1").name == "h1-s1"
    assert topology.link("h1-h2") is None


def test_a_bad_argument_is_named():
    with pytest.raises(BadInput, match=r"star\(\): brokers: should be greater than or equal to 0"):
        brokerlab.star(brokers=-1)


@pytest.mark.parametrize("name", ["s 1", "s1;reboot", "s-1", "s" * 16, ""])
def test_a_name_that_a_shell_or_the_kernel_would_misread_is_refused(name):
    with pytest.raises(BadInput, match="cannot name a node"):
        Topology().add_switch(name)
