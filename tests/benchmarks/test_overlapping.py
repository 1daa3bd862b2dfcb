"""The overlapping-fault benchmark's schedule and its count of what went wrong."""

from brokerlab.benchmarks.overlapping import schedule
from brokerlab.benchmarks.overlapping.tally import Repeat, Tally


def test_a_seed_gives_one_schedule_whose_faults_overlap_and_reach_every_part():
    rounds = list(schedule.rounds(7, 3, 200))
    assert rounds == list(schedule.rounds(7, 3, 200)) != list(schedule.rounds(8, 3, 200))
    faults = [fault for planned in rounds for fault in planned]
    assert len(faults) == 200
    assert {fault.part for fault in faults} == {
        "broker",
        "link",
        "listener",
        "controller",
        "switch",
    }
    assert any(fault.in_rejoin for fault in faults)
    for planned in rounds:
        together = [fault for fault in planned if not fault.in_rejoin]
        assert max(f.at_s for f in together) < min(f.at_s + f.for_s for f in together)


def test_a_confirmed_message_that_never_comes_is_missing():
    tally = Tally(confirmed={1: 1.0, 2: 2.0, 3: 9.0})
    tally.delivered(1, 3.0)
    assert tally.missing(confirmed_before=5) == {2: 2.0}


def test_only_a_message_that_was_in_flight_may_come_again():
    tally = Tally()
    tally.delivered(1, 1.0)
    tally.settled(tally.unsettled(), 2.0)
    tally.delivered(2, 3.0)
    tally.consumer_connected()
    for number in (1, 2, 2):
        tally.delivered(number, 4.0)
    assert (tally.in_flight_repeats, tally.wrong_repeats) == (1, [Repeat(1, 2.0), Repeat(2, 4.0)])
