"""Where a mirrored connection's packets come out, with the real rules on fake switches."""

import itertools
from random import Random

import pytest

from brokerlab.controller_apps.openflow.rules import CONNECTION
from brokerlab.controller_apps.virtual_ip import shut_out
from brokerlab.controller_apps.virtual_ip.probes import LONGEST_QUEUE_S
from brokerlab.protocols import chain
from brokerlab.protocols.packets import ACK, BROADCAST, FIN, RST, SYN, Arp
from tests.controller_apps.network import RING, STAR, VIRTUAL_IP, Network

layouts = pytest.mark.parametrize("layout", [STAR, RING], ids=["star", "ring"])


def passes(path, members, receiver):
    *before, last = path
    return last == (receiver, "delivered") and sorted(before) == [(m, "chained") for m in members]


@layouts
@pytest.mark.parametrize("policy", ["round-robin", "hash"])
def test_each_packet_passes_every_other_member_once_before_its_receiver(layout, policy):
    network, opened = Network(layout, policy), []
    for port in range(40000, 40009):
        opened.append(connection := network.connect(port))
        others = [name for name in network.brokers if name != connection.broker]
        for flags, receiver in ((SYN, connection.broker), (SYN | ACK, "h1")):
            path = [(name, how) for name, how, segment in network.log if segment.flags == flags]
            assert passes(path, others, receiver)
    assert len({connection.broker for connection in opened}) > 1
    network.stop_controller()
    if policy == "hash":
        opened.append(network.connect(50000))
    for connection in opened:
        others = [name for name in network.brokers if name != connection.broker]
        assert passes(connection.up(), others, connection.broker)
        connection.downstream = connection.downstream._replace(flags=FIN | ACK)
        assert passes(connection.down(), others, "h1")
        *chained, (_, _, delivered) = network.log
        assert (delivered.source.ip, delivered.target) == (VIRTUAL_IP, connection.upstream.source)
        assert {each.source.ip for _, _, each in chained} == {connection.downstream.source.ip}


@layouts
def test_a_member_that_does_not_forward_stops_packets_and_alone_is_blamed(layout):
    network = Network(layout)
    connection = network.connect()
    network.hosts["b2"].forwards = False
    assert "delivered" not in dict(connection.up() + connection.down()).values()
    network.wait(0.1)
    assert network.seen("broker-evicted") == [{"broker": "b2", "cause": "not-forwarding"}]
    assert dict(connection.up()) == {"b2": "copied", "b3": "chained", "b1": "delivered"}
    assert dict(connection.down()) == {"b2": "copied", "b3": "chained", "h1": "delivered"}


@layouts
def test_no_step_of_a_change_of_the_chain_hides_a_packet_from_anyone(layout):
    network = Network(layout)
    connection, paths = network.connect(), []
    network.after_command = lambda: paths.extend([connection.up(False), connection.down(False)])
    for network.chain in (["b1", "b3"], ["b1", "b2"], ["b1"], ["b1", "b2", "b3"]):
        network.settle()
    assert len(paths) > 16
    for path in paths:
        assert {"b2", "b3"} < dict(path).keys()
        assert [how for _, how in path].count("delivered") == 1


@layouts
def test_a_packet_that_is_under_way_passes_a_member_that_is_added_meanwhile(layout):
    network = Network(layout)
    connection = network.connect()
    network.chain = ["b1", "b3"]
    network.settle()
    network.hosts["b3"].held = []
    assert connection.down() == [("b2", "copied")]
    network.chain = network.brokers
    network.settle()
    network.release("b3")
    network.settle()
    assert passes([entry[:2] for entry in network.log[1:]], ["b2", "b3"], "h1")


def test_nothing_is_delivered_while_a_member_has_not_been_found():
    network = Network()
    connection = network.connect()
    network.hosts["b3"].loses = lambda: True
    network.chain = network.brokers
    del network.cluster.probes["b3"]
    network.settle()
    assert connection.up() == connection.down() == []


def test_a_packet_whose_rule_is_missing_is_relayed_through_the_chain():
    network = Network()
    connection, tables = network.connect(), network.switches[1].tables

    def forget():
        for cookie in {entry.cookie for entry in tables.entries() if entry.cookie & CONNECTION}:
            tables.remove(cookie)

    forget()
    assert passes(connection.up(), ["b2", "b3"], "b1")
    forget()
    assert passes(connection.down(), ["b2", "b3"], "h1")
    network.hosts["b3"].held = []
    connection.down()
    forget()
    network.release("b3")
    network.settle()
    assert passes([entry[:2] for entry in network.log], ["b2", "b3"], "h1")


def test_a_client_cannot_forge_a_frame_that_has_passed_the_chain():
    network = Network()
    forged = network.connect().downstream
    for tag in (chain.tag(0), chain.tag(0)[:-5] + "ff:ff"):
        assert network.trace("h1", forged._replace(target=forged.target._replace(mac=tag))) == []


def test_a_new_master_keeps_the_chain_as_it_is():
    network = Network(RING)
    connection, paths = network.connect(), []
    network.stop_controller()
    network.start_controller()
    network.after_command = lambda: paths.append(connection.up(False))
    network.wait(1)
    assert network.serving == network.brokers
    assert all(passes(path, ["b2", "b3"], "b1") for path in paths)


def test_a_view_with_a_longer_chain_waits_for_every_serving_brokers_switch():
    network = Network(RING)

    def published(chained):
        network.chain, before = chained, network.cluster.view
        network.wait(0.1)
        return network.cluster.view is not before

    assert published(["b1", "b2"])
    network.deaf = {1}
    assert published(["b1"])
    assert not published(network.brokers)
    network.deaf = set()
    assert published(network.brokers)


def test_a_silent_standby_is_out_as_soon_as_a_primary_and_the_handshakes_it_lost_are_repeated():
    network = Network()
    network.connect()
    network.wait(0.1)
    network.hosts["b2"].loses = lambda: True
    assert network.connect(40001) is None
    network.wait(0.06)
    assert network.seen("broker-evicted") == [{"broker": "b2", "cause": "silent"}]
    network.wait(0.06)
    assert [event["port"] for event in network.seen("connection-opened")] == [40000, 40001]
    assert not network.seen("client-reset")


def test_a_standby_whose_probes_wait_behind_its_clients_packets_stays():
    network = Network()
    connection, standby = network.connect(), network.hosts["b2"]
    standby.held = []
    for _ in range(40):
        connection.up()
    for _ in range(40):
        network.wait(0.01)
        for answer in standby.answers(standby.held.pop(0), []):
            network.send("b2", answer)
    network.release("b2")
    network.wait(1)
    assert not network.seen("broker-evicted")


@pytest.mark.parametrize("name", ["b1", "b2"])
def test_a_host_that_sends_steadily_may_answer_late_but_not_never(name):
    network = Network()
    network.connect()
    host = network.hosts[name]
    host.held, started = [], network.now
    while name in network.serving and network.now - started < 5:
        for _ in range(2):
            network.send(
                name, Arp(2, host.mac, host.ip, network.hosts["h1"].mac, "10.0.0.4").frame()
            )
        network.wait(0.01)
    assert network.now - started == pytest.approx(LONGEST_QUEUE_S, abs=0.1)


@pytest.mark.parametrize(
    ("brokers", "losses", "evicted"),
    [
        (3, {"b2": 0.1}, ["b2"]),
        (3, {"b1": 0.1}, []),
        (3, {"b1": 0.1, "b2": 0.1, "b3": 0.1}, []),
        (2, {"b2": 0.1}, []),
        (2, {"b2": 0.35}, ["b2"]),
    ],
)
def test_a_lossy_standby_is_taken_out_unless_that_costs_more_than_it_saves(
    brokers, losses, evicted
):
    network = Network((dict.fromkeys([*(f"b{n + 1}" for n in range(brokers)), "h1"], 1), []))
    network.connect()
    for name, loss in losses.items():
        draw = Random(name).random
        network.hosts[name].loses = lambda draw=draw, loss=loss: draw() < loss
    network.wait(3)
    assert network.seen("broker-evicted") == [{"broker": b, "cause": "lossy"} for b in evicted]


@pytest.mark.parametrize("policy", ["primary", "hash"])
@pytest.mark.parametrize("behind_nat", [False, True])
def test_a_client_that_cannot_be_followed_is_reset_and_then_shut_out(policy, behind_nat):
    network, ports = Network(policy=policy), itertools.count(40000)
    bystander = network.connect(next(ports), None if behind_nat else "10.9.9.9")
    for _ in range(shut_out.STRIKES):
        network.wait(0.01)
        connection = network.connect(next(ports))
        network.cluster.reset_unfollowed(connection.stream + 1, "another one", network.now)
        assert connection.up()[-1] == (connection.broker, "delivered")
        for _ in range(2):
            network.cluster.reset_unfollowed(connection.stream, "a bad frame", network.now)
        network.settle()
        for trace, end in ((connection.up, "h1"), (connection.down, connection.broker)):
            trace()
            assert [(name, s.flags) for name, how, s in network.log if how == "delivered"] == [
                (end, RST)
            ]
    assert len(network.seen("connection-unfollowed")) == shut_out.STRIKES
    [event] = network.seen("client-shut-out")
    assert network.connect(waiting := next(ports)) is None
    assert len(network.seen("connection-refused")) == (not behind_nat)
    assert bystander.up()[-1] == (bystander.broker, "delivered")
    assert network.connect(next(ports), "10.9.9.8")
    network.wait(event["seconds"] + 0.1)
    assert (waiting in [event["port"] for event in network.seen("connection-opened")]) == behind_nat
    assert network.connect(next(ports))


def test_connections_that_fall_to_one_cause_shut_nobody_out():
    network = Network()
    for connection in [network.connect(port) for port in range(40000, 40010)]:
        network.wait(0.01)
        network.cluster.reset_unfollowed(connection.stream, "a full buffer", network.now)
    network.settle()
    assert (len(network.seen("connection-unfollowed")), network.seen("client-shut-out")) == (10, [])


@pytest.mark.parametrize("policy", ["primary", "hash"])
@pytest.mark.parametrize("new_master", [False, True])
def test_connections_follow_a_next_hop_that_announces_a_new_mac_address(policy, new_master):
    network = Network(RING, policy)
    router = network.hosts["h1"]
    network.send("h1", Arp(1, router.mac, router.ip, BROADCAST, VIRTUAL_IP).frame())
    connections = [network.connect(40000), network.connect(40000, "192.168.7.7")]
    if new_master:
        network.stop_controller()
        network.start_controller()
        network.wait(1)
    for mac in ("02:00:00:00:77:77", router.mac):
        router.mac = mac
        network.send("h1", Arp(1, router.mac, router.ip, BROADCAST, router.ip).frame())
        network.settle()
        for connection in connections:
            assert connection.down()[-1] == ("h1", "delivered")
