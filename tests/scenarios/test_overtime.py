"""When a run's overtime ends, and when that fails the run."""

from types import SimpleNamespace

import pytest

from brokerlab.formats.events.controller import BrokersAwaited
from brokerlab.scenarios.engines.overtime import Overtime


def end(*, whole_at=0, work_until=0, gone=(), serving=(), awaited=()):
    """When a run of 10 s with 20 s of overtime ends, and its problems."""
    now_s, problems = 0, []
    lab = SimpleNamespace(
        faults=[SimpleNamespace(healed=not gone, stops=gone)],
        steer_to=lambda state, target: now_s >= whole_at,
        serving=lambda: serving,
        journal=SimpleNamespace(events=lambda kind: [BrokersAwaited(list(awaited))]),
        events=SimpleNamespace(write=lambda problem: problems.append(problem.text)),
        topology=SimpleNamespace(brokers=["b1", "b2"]),
        cluster=SimpleNamespace(has_brokers=True),
        frontend=SimpleNamespace(is_healthy=lambda: True),
    )
    overtime = Overtime(lab, 10, 20)
    while not overtime.is_over(now_s, has_work=now_s < work_until):
        now_s += 1
    return now_s, problems


@pytest.mark.parametrize(
    ("lab", "end_s"),
    [
        ({}, 12),
        ({"whole_at": 15}, 17),
        ({"work_until": 20}, 22),
        ({"work_until": 99}, 30),
        ({"gone": ["b1"], "serving": ["b2"]}, 12),
        ({"gone": ["b1"], "awaited": ["b1"]}, 12),
        ({"gone": ["b1"], "awaited": ["b2"]}, 30),
    ],
)
def test_it_ends_once_the_lab_has_recovered_as_far_as_it_can(lab, end_s):
    assert end(**lab) == (end_s, [])


def test_a_cluster_that_stays_broken_with_every_fault_healed_fails():
    problem = "the cluster was not whole after 20 s of `overtime`; serving then: b2"
    assert end(whole_at=99, serving=["b2"]) == (30, [problem])
