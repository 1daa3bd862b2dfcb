"""Connections that a switch places by itself, with the real rules on fake switches."""

import pytest

from brokerlab.controller_apps import cluster
from brokerlab.controller_apps.openflow.rules import CONNECTION
from brokerlab.controller_apps.virtual_ip import connections, freed_ports
from brokerlab.protocols.packets import ACK, RST, SYN
from tests.controller_apps.network import RING, STAR, Network

layouts = pytest.mark.parametrize("layout", [STAR, RING], ids=["star", "ring"])


def got_by_client(network):
    return [segment for name, _, segment in network.log if name == "h1"]


def connection_tables(network):
    entries = (entry for switch in network.switches.values() for entry in switch.tables.entries())
    return {entry.rule.table for entry in entries if entry.cookie & CONNECTION}


def connect_unreported(network):
    network.loses_reports = True
    connection = network.connect()
    network.loses_reports = False
    assert connection and not len(network.cluster.connections)
    return connection


@layouts
def test_the_primary_gets_its_first_clients_with_no_controller_and_the_next_one_knows_them(layout):
    network = Network(layout)
    network.stop_controller()
    opened = [network.connect(port) for port in range(40000, 40005)]
    assert {connection.broker for connection in opened} == {"b1"}
    assert all(connection.down()[-1] == ("h1", "delivered") for connection in opened)
    network.start_controller()
    network.wait(1)
    assert network.cluster.connections.counts["b1"] == 5


@layouts
@pytest.mark.parametrize("policy", ["primary", "hash"])
def test_a_refusal_never_reaches_the_client(layout, policy):
    network = Network(layout, policy)
    network.hosts["b1"].refuses = network.hosts["b2"].refuses = True
    for port in range(40000, 40004):
        network.connect(port)
        assert [segment.flags for segment in got_by_client(network)] == [SYN | ACK]
    assert [event["broker"] for event in network.seen("connection-opened")] == ["b3"] * 4


@layouts
def test_a_syn_that_the_switch_sent_into_silence_is_moved_on(layout):
    network = Network(layout)
    network.connect()
    network.hosts["b1"].loses = lambda: True
    assert network.connect(40001) is None
    network.wait(0.2)
    opened = network.seen("connection-opened")[-1]
    assert (opened["port"], opened["broker"]) == (40001, "b2")


def test_a_client_whose_reports_were_lost_is_reset_at_a_failover():
    network = Network()
    connection = connect_unreported(network)
    network.hosts["b1"].refuses = True
    network.log.clear()
    network.wait(0.5)
    assert network.seen("broker-evicted") == [{"broker": "b1", "cause": "refused"}]
    assert {segment.target for segment in got_by_client(network)} == {connection.upstream.source}


def test_a_connection_whose_reports_were_lost_is_found(monkeypatch):
    monkeypatch.setattr(cluster, "AUDIT_S", 0.04)
    network = Network()
    connection = connect_unreported(network)
    network.wait(cluster.AUDIT_PARTS * 0.06)
    assert network.cluster.connections.counts["b1"] == 1
    assert connection.down()[-1] == ("h1", "delivered")


def test_a_connection_stays_if_only_the_report_of_its_syn_ack_was_lost(monkeypatch):
    monkeypatch.setattr(connections, "OPENING_S", 0.1)
    network = Network()
    network.hosts["b1"].held = []
    network.connect()
    network.loses_reports = True
    network.release("b1")
    network.settle()
    network.loses_reports = False
    network.wait(0.3)
    assert [event["port"] for event in network.seen("connection-opened")] == [40000]
    assert network.cluster.connections.counts["b1"] == 1


@layouts
def test_a_closed_connections_port_stays_taken_until_the_cache_has_forgotten_it(layout):
    network = Network(layout)
    network.trace("h1", network.connect().upstream._replace(flags=RST))
    network.wait(connections.LINGER_S + 0.1)
    assert connection_tables(network) == {network.cluster.pipeline.tables.taken}
    network.wait(freed_ports.RESERVED_S + 0.1)
    assert (connection_tables(network), len(network.cluster.connections)) == (set(), 0)
