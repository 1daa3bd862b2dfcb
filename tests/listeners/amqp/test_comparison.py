"""What a copy makes of a peer's depths, before and after it serves."""

import asyncio
import time
from collections import Counter
from types import SimpleNamespace

import pytest

from brokerlab.listeners.amqp.activity import InFlight
from brokerlab.listeners.amqp.comparison import Comparison
from brokerlab.listeners.amqp.encoding import Summary
from brokerlab.listeners.amqp.operations import Compare
from brokerlab.listeners.amqp.repeats import Repeats
from brokerlab.listeners.amqp.replica import is_far_more
from brokerlab.listeners.replica import Diverged
from brokerlab.protocols.amqp.events import Queue
from tests.listeners.amqp.model import Client, Listener, message

WORK, SAME = Queue(b"/", b"work"), message("work", b"same")


class Copy:
    """It holds so many identical messages, and is compared once a second."""

    def __init__(self, depth):
        self.listener = listener = Listener(work={})
        self.ready = listener.broker.ready["work"]
        self.ready += [SAME] * depth
        self.comparison = Comparison(listener.planner, listener.ack_replay, Repeats())
        self.now = time.monotonic()

        async def totals(_):
            return len(self.ready), 0

        listener.copy.management = SimpleNamespace(totals=totals)

    def compare(self, theirs, doubtful=0, skipped=0):
        steps = list(self.listener.planner.definitions.steps())
        summary = Summary("peer", 0, {}, steps, [], {WORK: theirs}, {}, False, {WORK: doubtful})
        self.now += 1
        operation = Compare(summary, InFlight(), self.now, self.now, Counter({WORK: skipped}))
        asyncio.run(self.comparison.run(operation))

    def joins(self, theirs):
        """Compare as a joiner does before it serves."""
        self.comparison.is_first_after_load = True
        self.compare(theirs)
        while self.comparison.is_undecided(self.now):
            self.compare(theirs)


def test_a_donor_does_not_take_a_joiners_doubtful_messages_for_its_own_lack():
    donor = Copy(50)
    for _ in range(9):
        donor.compare(theirs=53, doubtful=3)
    with pytest.raises(Diverged, match="lacks 1 "):
        for _ in range(9):
            donor.compare(theirs=54, doubtful=3)


def test_skipped_messages_count_as_the_copys_and_hide_no_difference():
    standby = Copy(50)
    for _ in range(9):
        standby.compare(theirs=57, skipped=7)
    for theirs, reason in (58, "lacks 1 "), (56, "keeps 1 more"):
        standby = Copy(50)
        with pytest.raises(Diverged, match=reason):
            for _ in range(9):
                standby.compare(theirs, skipped=7)


def test_a_joiner_is_rid_of_its_doubtful_surplus_before_it_serves():
    joiner = Copy(53)
    for _ in range(4):
        joiner.listener.ack_replay.suspect(WORK, SAME.fingerprint())
        joiner.comparison.doubt(WORK, 1)
    joiner.joins(theirs=50)
    assert len(joiner.ready) == 50
    joiner.comparison.counted({WORK: 50}, joiner.now)
    assert not joiner.comparison.doubtful


def test_a_joiner_that_keeps_settled_messages_never_serves():
    with pytest.raises(Diverged, match="keeps 3 more"):
        Copy(53).joins(theirs=50)


def test_a_joiner_does_not_serve_until_it_has_been_compared():
    joiner = Copy(50)
    joiner.comparison.is_first_after_load = True
    assert joiner.comparison.is_undecided(joiner.now + 60)


def test_an_equal_joiner_serves_after_one_comparison():
    joiner = Copy(50)
    began = joiner.now
    joiner.joins(theirs=50)
    assert joiner.now == began + 1


def test_a_queue_is_compared_right_after_its_consumers_have_failed_over():
    third = Copy(0)
    for broker in (1, 2):
        Client(third.listener, broker).gets(b"any")
    third.listener.planner.contested.failed_over()
    with pytest.raises(Diverged, match="lacks 5 "):
        for _ in range(3):
            third.compare(theirs=5)


@pytest.mark.parametrize(
    ("ours", "theirs", "is_overfull"),
    [
        ({"small": 7000, "large": 130}, {"small": 7000, "large": 0}, True),
        ({"small": 7000, "deleted": 130}, {"small": 7000}, True),
        ({"a": 15, "b": 15}, {"a": 0, "b": 0}, True),
        ({"small": 7000, "large": 130}, {"small": 5000, "large": 100}, False),
        ({"small": 7000, "busy": 15}, {"small": 7000, "busy": 0}, False),
    ],
)
def test_a_blocked_standby_is_overfull_by_its_total_or_by_one_queue(ours, theirs, is_overfull):
    assert is_far_more(ours, theirs) is is_overfull
