"""How soon each kind of failure is found, and what must not be taken for one."""

from random import Random

import pytest

from brokerlab.controller_apps.virtual_ip.probes import IDLE_PATIENCE, MAX_RUSH_WAIT_S, MAX_STRETCH
from brokerlab.protocols.packets import ACK, FIN
from tests.controller_apps.world import World


def seconds_to_evict(world, state):
    world.state["b1"], start = state, world.now
    while "b1" in world.serving and world.now - start < 5:
        world.wait(world.probes.interval)
    return world.now - start


@pytest.mark.parametrize(
    ("state", "cause", "least_s", "most_s"),
    [
        ("dead", "refused", 0, 0.1),
        ("silent", "silent", 0.2, 0.22),
        ("frozen", "frozen", 0.4, 0.52),
    ],
)
def test_each_failure_is_found_in_its_time(state, cause, least_s, most_s):
    world = World(silent_after=0.2, frozen_after=0.5)
    world.connect()
    assert least_s <= seconds_to_evict(world, state) <= most_s
    assert world.seen("broker-evicted") == [{"broker": "b1", "cause": cause}]


@pytest.mark.parametrize("state", ["silent", "frozen"])
def test_a_broker_with_no_client_is_given_longer(state):
    world = World(silent_after=0.5, frozen_after=0.5)
    assert seconds_to_evict(world, state) == pytest.approx(IDLE_PATIENCE * 0.5, abs=0.1)


def test_a_standby_that_fell_silent_first_does_not_outlast_the_primary():
    world = World()
    world.connect()
    world.state["b2"] = "silent"
    world.wait(0.1)
    seconds_to_evict(world, "silent")
    assert [event["broker"] for event in world.seen("broker-evicted")] == ["b2", "b1"]


def test_a_killed_broker_whose_port_outlives_its_connections_is_found_before_the_next_round():
    world = World()
    ports = [world.connect(port)[1] for port in (40000, 40002, 40004)][::2]
    for mapped in ports:
        world.broker_sends("b1", mapped, FIN | ACK, table=world.tables.flags)
    world.state["b1"] = "dead"
    world.now += 0.002
    assert world.master.next_due <= world.now
    world.settle()
    world.settle()
    assert world.seen("broker-evicted") == [{"broker": "b1", "cause": "refused"}]


def test_a_broker_too_busy_to_accept_stays_while_it_writes_to_its_clients():
    world = World()
    name, mapped = world.connect()
    world.state[name] = "frozen"
    for _ in range(20):
        world.wait(0.2)
        world.broker_sends(name, mapped, ACK, table=world.tables.sort, size=9)
    assert not world.seen("broker-evicted")


@pytest.mark.parametrize(
    ("calm_s", "least_s", "most_s"), [(0, 1.5, MAX_RUSH_WAIT_S), (15, 0, 0.32)]
)
def test_a_rush_of_clients_earns_their_broker_time_for_a_while(calm_s, least_s, most_s):
    world = World()
    for port in range(40_000, 40_600):
        world.connect(port)
    world.wait(calm_s)
    assert least_s < seconds_to_evict(world, "frozen") < most_s
    world.wait(2)
    assert "b1" not in world.serving


def test_a_lossy_link_is_not_a_silent_one():
    world, chance = World(), Random(1)
    world.connect()
    world.lose = lambda: chance.random() < 0.25
    world.wait(30)
    assert not world.seen("broker-evicted")


def test_a_host_that_has_been_slow_gets_more_patience_but_not_for_ever():
    world, other = World(), World()
    world.connect()
    other.connect()
    usual_s = seconds_to_evict(other, "silent")
    for pause_s in (0.03, 0.06, 0.12, 0.2):
        world.state["b1"] = "silent"
        world.wait(pause_s)
        world.state["b1"] = "well"
        world.wait(0.1)
    assert not world.seen("broker-evicted")
    assert seconds_to_evict(world, "silent") <= MAX_STRETCH * usual_s
    world.state["b1"] = "well"
    world.wait(11)
    world.connect(40001)
    world.connect(40002)
    assert seconds_to_evict(world, "silent") == pytest.approx(usual_s)


def test_time_in_which_the_switch_did_not_answer_counts_against_nobody():
    world = World()
    world.connect()
    for _ in range(100):
        world.now += 1
        world.master.tick(world.now)
        world.settle()
    world.wait(1)
    assert not world.seen("broker-evicted")
