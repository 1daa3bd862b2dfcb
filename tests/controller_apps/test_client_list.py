"""Clients that no rule names any more are reset from the list that listeners keep."""

from brokerlab.formats.control import ANY_SWITCH, Client, Clients, View, decode, encode
from brokerlab.listeners.kept_clients import KeptClients
from brokerlab.protocols.packets import ACK, RST
from tests.controller_apps.world import CLIENT_PORT, World, host


def client(port, dpid=1, broker="b1"):
    return Client(*host(CLIENT_PORT, port), dpid, broker)


def listed(world):
    world.cluster.client_list.refresh(world.now + 1)
    world.wait(1)
    return decode(encode(world.cluster.client_list.latest), View).clients


def test_a_client_is_listed_until_it_is_known_to_be_reset():
    world = World()
    broker, _ = world.connect(40000)
    assert listed(world) == (client(40000, broker=broker),)
    world.state[broker] = "dead"
    world.wait(1)
    assert broker not in world.serving
    assert listed(world) == (client(40000, broker=broker),)
    world.client_sends(RST, seq=world.got["client"][-1].ack)
    assert listed(world) == ()


def test_a_new_master_resets_only_the_clients_that_it_has_no_connection_for():
    world = World()
    world.connect(40000)
    world.got.clear()
    earlier = Clients(master=1, clients=(client(40000), client(40001)))
    world.cluster.client_list.handed_back(earlier, world.now)
    world.settle()
    assert [segment.target.port for segment in world.got["client"]] == [40001]
    world.client_sends(ACK, seq=5, ack=77, port=40001)
    assert (world.got["client"][-1].flags & RST, world.got["client"][-1].seq) == (RST, 77)


def test_a_listener_keeps_an_earlier_masters_clients_until_the_new_one_has_answered(tmp_path):
    kept = KeptClients(tmp_path, list)
    first = Clients(master=1, clients=(client(1),))
    assert kept.replace(first, 0) is None
    assert kept.replace(Clients(master=2, clients=(client(2),)), 0) == first
    assert kept.replace(Clients(master=3), 0).clients == (client(1), client(2))
    assert kept.replace(Clients(master=3), 0) is None
    assert kept.replace(Clients(master=4), 0) is None


def test_a_listener_adds_the_clients_that_a_switch_placed_and_no_master_has_listed(tmp_path):
    arrivals = [[client(1)], [], [client(2, ANY_SWITCH)]]
    kept = KeptClients(tmp_path, lambda: arrivals.pop(0))
    kept.replace(Clients(master=0), 0)
    kept.replace(Clients(master=0), 5)
    handed_back = kept.replace(Clients(master=2), 60)
    assert handed_back.clients == (client(2, ANY_SWITCH),)
    world = World()
    world.cluster.client_list.handed_back(handed_back, world.now)
    world.settle()
    assert [segment.target.port for segment in world.got["client"]] == [2]
