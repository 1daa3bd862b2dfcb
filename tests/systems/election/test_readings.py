"""A reading's way from its sensor to a broker and back, without sockets."""

from itertools import pairwise

import pytest

from brokerlab.formats.operations import body
from brokerlab.systems.election.agents import addresses
from brokerlab.systems.election.agents.readings import RESEND_S, WINDOW, Readings
from brokerlab.systems.election.agents.relay import Relay

SENSOR = ("10.3.0.1", 7400)
HEADER = addresses.READING_HEADER.pack(1, 0)
READING = body(0, 7)
ID = READING[: addresses.ID_BYTES]


class Gateway:
    def __init__(self):
        self.leading, self.connected, self.published, self.replies = True, True, [], []
        self.relay = Relay(lambda *_: self.leading, lambda reply, _: self.replies.append(reply))
        self.relay.uplink = self

    def publish(self, id_, reading):
        self.published += [reading] * self.connected
        return self.connected

    def hear(self):
        self.relay.take(HEADER + READING, SENSOR)


@pytest.fixture
def gateway():
    return Gateway()


def test_a_reading_is_acknowledged_only_once_confirmed_and_is_published_once(gateway):
    gateway.hear()
    gateway.hear()
    assert gateway.replies == []
    gateway.relay.answered([ID], True)
    gateway.hear()
    assert (gateway.published, gateway.replies) == ([READING], [HEADER + ID] * 2)


def test_a_reading_that_no_broker_took_is_published_when_it_is_sent_again(gateway):
    gateway.connected = False
    gateway.hear()
    gateway.connected = True
    gateway.hear()
    gateway.relay.answered([ID], False)
    gateway.hear()
    assert (gateway.published, gateway.replies) == ([READING] * 2, [])


def test_a_deposed_leader_neither_acknowledges_nor_publishes(gateway):
    gateway.hear()
    gateway.leading = False
    gateway.relay.answered([ID], True)
    gateway.relay.take(HEADER + body(0, 8), SENSOR)
    assert (gateway.published, gateway.replies) == ([READING], [])


def test_a_sensor_resends_what_is_not_acknowledged_and_holds_back_the_rest():
    readings = Readings(0, 100, now=0)
    assert [sending.seq for sending in readings.to_send(10)] == [*range(WINDOW)]
    assert readings.acknowledge(3) and not readings.acknowledge(3)
    assert readings.to_send(10) == [(WINDOW, True)]
    again = readings.to_send(10 + RESEND_S)
    assert again == [(seq, False) for seq in range(WINDOW + 1) if seq != 3]


@pytest.mark.parametrize(
    ("rate", "waits"),
    [(100, [0.25] * 6), (1, [0.25, 0.5, 1, 1, 1, 1]), (0.25, [0.25, 0.5, 1, 2, 4, 4])],
)
def test_repeats_slow_down_to_the_pace_of_the_readings(rate, waits):
    readings, times = Readings(0, rate, now=0), []
    readings.end = 0.001
    for _ in range(7):
        times.append(readings.due)
        assert [sending.seq for sending in readings.to_send(readings.due)] == [0]
    assert [after - before for before, after in pairwise(times)] == waits


def test_a_restarted_sensor_reuses_no_number():
    assert Readings(0, 10, now=5).to_send(5) == [(50, True)]
