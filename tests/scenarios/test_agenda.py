from types import SimpleNamespace

import pytest

from brokerlab.scenarios.engines.timeline import Agenda, fault_timeline
from brokerlab.scenarios.model.faults import Fault


def test_a_wait_moves_everything_later_back_by_as_much():
    agenda, done, waits = Agenda(), [], []
    for at_s in 1, 3:
        agenda.plan(at_s, lambda at_s=at_s: done.append((at_s, elapsed_s)))
    agenda.hold(2, lambda waited_s: waits.append(waited_s) or waited_s >= 4)
    for elapsed_s in range(10):
        agenda.advance(elapsed_s)
    assert done == [(1, 1), (3, 7)]
    assert waits == [0, 1, 2, 3, 4]
    assert (agenda.now_s, agenda.next_s(end_s=6)) == (5, 10)


def test_nothing_past_the_end_is_done():
    agenda, done = Agenda(), []
    agenda.plan(5, lambda: done.append("heal"))
    agenda.advance(9, end_s=4)
    assert (done, agenda.now_s) == ([], 4)


@pytest.mark.parametrize(
    ("start_s", "injecting_s", "expected"),
    [
        (1.0625, 0, [1.0625, 1.0625, 2, 2]),
        (2.5, 0, [2.5, 2.5, 3.5, 3.5]),
        (1, 0.5, [1, 1.5, 2.0625, 2.5]),
    ],
)
def test_a_fault_that_fires_late_keeps_its_length(start_s, injecting_s, expected):
    clock, done = SimpleNamespace(now=start_s), []

    def inject(firing):
        done.append(clock.now)
        clock.now += injecting_s
        return lambda: done.append(clock.now)

    fault = Fault.model_validate({"at": "1s", "do": "freeze", "target": "b1", "for": "1s"})
    engine = SimpleNamespace(inject=inject, elapsed_s=lambda: clock.now)
    agenda = fault_timeline([fault, fault], 0, engine)
    while agenda:
        agenda.advance(clock.now)
        clock.now += 1 / 16
    assert done == expected
