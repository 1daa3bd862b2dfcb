"""A quick share of `brokerlab bench election-proof`, and faults planted for its judge to find."""

import pytest

from brokerlab.systems.election import schedules
from brokerlab.systems.election.algorithms.base import Sensor
from brokerlab.systems.election.algorithms.coverage.cover import CoveringGateway
from brokerlab.systems.election.algorithms.coverage.gateway import CoverageGateway
from brokerlab.systems.election.algorithms.coverage.sensor import CoverageSensor


@pytest.mark.parametrize("profile", schedules.PROFILES)
def test_random_schedules_keep_the_contract(profile):
    assert {seed: found for seed in range(60) if (found := schedules.judge(profile, seed))} == {}


def test_a_gateway_that_wakes_tells_a_peer_that_no_report_has_named_yet():
    assert schedules.judge("coverage", 1120) == []


def nothing(*_):
    pass


def follow_in_one_term(self, leader):
    self.leader, self.term = leader, 1


def flap(self):
    self.after(1, "forget")
    self.follow(None)


@pytest.mark.parametrize(
    ("kind", "method", "planted", "breach"),
    [
        (CoveringGateway, "_contend", nothing, "is an orphan"),
        (CoveringGateway, "_retire_if_spare", nothing, "awake and spare"),
        (CoverageGateway, "plan", nothing, "has no successor"),
        (CoverageSensor, "forget", nothing, "cannot lead it"),
        (CoverageSensor, "forget", flap, "still changing"),
        (Sensor, "follow", follow_in_one_term, "two leaders in term"),
    ],
)
def test_the_judge_finds_a_planted_fault(monkeypatch, kind, method, planted, breach):
    monkeypatch.setattr(kind, method, planted)
    assert any(breach in line for seed in range(60) for line in schedules.judge("coverage", seed))
