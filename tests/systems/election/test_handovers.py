"""Handovers in scripted traces. g1 leads n1 and n2, which hear g2, and n3, which does not."""

import math

import pytest

from brokerlab.nodes.records import Change
from brokerlab.systems.election.handovers import handovers
from brokerlab.systems.election.trace import Disruption, Resignation, Trace
from brokerlab.topologies.radio import Radio
from tests.systems.election.fields import sites

RADIO = Radio(sites([0, 100], [40, 60, -50]), 100)
KILLED = [(10, "g1", 1)]
BOTH_MOVE = [(10.5, "n1", "g2"), (10.75, "n2", "g2")]


def found(disruptions, moves, resignations=()):
    rows = [*((0, sensor, "g1") for sensor in ("n1", "n2", "n3")), *moves]
    trace = Trace(
        changes=[Change(t, sensor, {"leader": leader}) for t, sensor, leader in rows],
        disruptions=[Disruption(*row) for row in disruptions],
        resignations=[Resignation(*row, "g1") for row in resignations],
    )
    return [(h.duration, len(h.handed_over), h.stranded) for h in handovers(trace, RADIO, 1)]


@pytest.mark.parametrize(
    ("disruptions", "moves", "expected"),
    [
        pytest.param(KILLED, BOTH_MOVE, [(0.75, 2, 0)], id="all move"),
        pytest.param(KILLED, [], [(math.inf, 0, 2)], id="none moves"),
        pytest.param(KILLED, BOTH_MOVE[:1], [(math.inf, 1, 1)], id="one is left behind"),
        pytest.param([*KILLED, (10.6, "n2", 1)], BOTH_MOVE[:1], [(0.5, 1, 0)], id="one dies"),
        pytest.param([*KILLED, (10.1, "g1", -1)], BOTH_MOVE, [(0.75, 2, 0)], id="back too late"),
        pytest.param(
            [*KILLED, (10.1, "g1", -1)],
            [(30, "n1", "g2"), (30, "n2", "g2")],
            [(math.inf, 0, 0)],
            id="the leader is back, and they move much later",
        ),
        pytest.param([*KILLED, (10.2, "g1", 1)], BOTH_MOVE, [(0.75, 2, 0)], id="two faults"),
        pytest.param([(9, "g2", 1), *KILLED], [], [], id="nobody to hand over to"),
    ],
)
def test_a_handover_lasts_until_its_last_sensor_has_moved(disruptions, moves, expected):
    assert found(disruptions, moves) == expected


def test_losing_the_brokers_is_a_handover_unless_a_fault_on_the_gateway_explains_it():
    assert found([], BOTH_MOVE, [(9.5, 10.4, math.inf)]) == [(1.25, 2, 0)]
    assert found([*KILLED, (12, "g1", -1)], BOTH_MOVE, [(9.99, 13, 14)]) == [(0.75, 2, 0)]
