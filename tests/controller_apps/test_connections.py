"""The life of a connection, segment by segment."""

import pytest

from brokerlab.controller_apps.openflow.rules import SwitchPort
from brokerlab.controller_apps.virtual_ip import connections, policies
from brokerlab.formats.control import END_MARKER_FLAGS
from brokerlab.protocols.packets import ACK, FIN, RST, SYN
from tests.controller_apps.world import World


@pytest.fixture
def world():
    return World()


def flags(segments):
    return [segment.flags for segment in segments]


def test_rules_come_only_when_the_broker_accepts(world):
    world.client_sends(SYN, 100)
    assert not world.rules
    world.broker_sends("b1", world.got["b1"][0].source.port, SYN | ACK, 101)
    assert len(world.rules) == 2
    assert flags(world.got["client"]) == [SYN | ACK]


def test_a_retransmitted_syn_goes_to_the_same_broker_from_the_same_port(world):
    world.client_sends(SYN, 100)
    world.wait(1)
    world.client_sends(SYN, 100)
    first, second = world.got["b1"]
    assert first == second
    world.broker_sends("b1", first.source.port, SYN | ACK, 101)
    world.client_sends(SYN, 100)  # the SYN-ACK was lost
    assert world.got["b1"] == [first] * 3
    assert (len(world.seen("connection-opened")), world.got["b2"]) == (1, [])


def test_a_refusal_moves_the_syn_on_and_the_client_never_sees_it(world):
    world.client_sends(SYN, 100)
    world.state["b1"] = "dead"
    world.broker_sends("b1", world.got["b1"][0].source.port, RST | ACK, 101)
    assert (flags(world.got["b2"]), world.got["client"]) == ([SYN], [])
    assert world.seen("broker-evicted") == [{"broker": "b1", "cause": "refused"}]


def test_a_syn_sent_into_silence_is_moved_on_without_the_clients_help(world):
    world.state["b1"] = "silent"
    world.client_sends(SYN, 100)
    world.wait(0.1)
    assert (flags(world.got["b2"]), world.got["client"]) == ([SYN], [])


def test_with_no_broker_a_syn_is_refused_at_once(world):
    world.state = {"b1": "dead", "b2": "dead"}
    world.wait(0.2)
    world.client_sends(SYN, 100)
    [refusal] = world.got["client"]
    assert (refusal.flags, refusal.ack) == (RST | ACK, 101)


def test_a_half_closed_connection_keeps_its_rules_and_a_closed_one_loses_them(world):
    name, mapped = world.connect()
    world.client_sends(FIN | ACK, table=world.tables.flags)
    world.wait(3)
    assert len(world.rules) == 2
    world.broker_sends(name, mapped, FIN | ACK, table=world.tables.flags)
    assert len(world.rules) == 2, "the last ACK has yet to pass"
    world.wait(connections.LINGER_S + 0.1)
    assert (world.rules, len(world.cluster.connections)) == ({}, 0)


def test_an_idle_connection_stays_for_as_long_as_its_broker_knows_it():
    world = World(interval=0.25, silent_after=1, frozen_after=0)
    name, mapped = world.connect()
    world.got.clear()
    world.wait(600)
    assert len(world.rules) == 2
    assert set(flags(world.got[name])) == {SYN | ACK}
    world.broker_sends(name, mapped, RST, table=world.tables.flags)
    world.wait(2)
    assert not world.rules


@pytest.mark.parametrize("is_evicted", [False, True])
def test_a_client_that_missed_its_brokers_reset_is_reset(world, is_evicted):
    name, mapped = world.connect()
    world.broker_sends(name, mapped, RST, table=world.tables.flags)
    world.got.clear()
    if is_evicted:
        world.state[name] = "dead"
    world.wait(0.2 if is_evicted else connections.LINGER_S + 0.1)
    assert world.got.pop("client")
    world.client_sends(ACK, seq=101, ack=8)
    [reset] = world.got["client"]
    assert (reset.flags & RST, reset.seq) == (RST, 8)


def test_a_handshake_that_is_never_answered_is_forgotten(world):
    world.client_sends(SYN, 100)
    world.wait(connections.OPENING_S + 0.1)
    assert (len(world.cluster.connections), world.cluster.connections.counts["b1"]) == (0, 0)


def test_a_stranded_client_is_nudged_until_it_names_the_number_for_its_reset(world):
    world.connect()
    world.connect(40001)
    world.got.clear()
    world.master.fabric.port_changed(SwitchPort(1, 1), False)
    world.wait(0.05)
    nudges = world.got.pop("client")
    assert len(nudges) > 1
    assert {each.target.port for each in nudges} == {40000}
    assert nudges[0].size == 1
    assert len(world.rules) == 2, "the other broker's connection"
    world.client_sends(ACK, 555, 777)
    [reset] = world.got.pop("client")
    assert (reset.flags, reset.seq) == (RST, 777)
    world.client_sends(RST)  # which a NAT may have sent
    [syn_ack] = world.got.pop("client")
    world.client_sends(RST, syn_ack.ack)
    world.wait(5)
    assert not world.got["client"]


def test_the_listeners_are_shown_where_a_stranded_client_stopped():
    world = World(replication="mirror")
    _, mapped = world.connect()
    world.master.fabric.port_changed(SwitchPort(1, 1), False)
    world.wait(0.02)
    world.client_sends(ACK, 555, 777)
    world.client_sends(ACK, 555, 777)
    marker, last = world.got["b2"]
    ended = world.cluster.members.records["b1"].ended
    assert (marker.flags, marker.seq, marker.target.ip) == (END_MARKER_FLAGS, ended, "10.0.0.1")
    assert (last.source, last.target.ip) == (world.end(mapped), "10.0.0.1")
    assert (last.flags, last.seq, last.ack) == (RST | ACK, 555, 777)


@pytest.mark.parametrize("choose", [lambda *_: 1 / 0, lambda *_: "b1", lambda *_: None])
def test_a_policy_that_fails_is_stood_in_for_with_one_warning(choose):
    world = World(type("Mine", (policies.Policy,), {"choose": choose})())
    assert [world.connect(port)[0] for port in (1001, 1002)] == ["b1", "b2"]
    [warning] = world.seen("warning")
    assert "the policy failed" in warning["text"]
