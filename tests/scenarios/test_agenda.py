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
    ("resumes_s", "expected"), [(1.0625, [1.0625, 2, 3, 4]), (2.5, [2.5, 3.5, 4.5, 5.5])]
)
def test_a_fault_that_fires_late_keeps_its_length_and_the_gap_to_the_next(resumes_s, expected):
    def inject(firing):
        done.append(elapsed_s)
        return lambda: done.append(elapsed_s)

    settings = {"do": "freeze", "target": "b1", "for": "1s"}
    faults = [Fault.model_validate({"at": at, **settings}) for at in ("1s", "3s")]
    agenda, done = fault_timeline(faults, 0, SimpleNamespace(inject=inject)), []
    for step in range(100):
        agenda.advance(elapsed_s := resumes_s + step / 16)
    assert done == expected
