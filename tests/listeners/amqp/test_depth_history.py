"""When a difference in depth counts, and when loaded messages expire."""

import pytest

from brokerlab.listeners.amqp.depth_history import DepthHistory, Sample
from brokerlab.listeners.amqp.expiry import Expiry
from brokerlab.protocols.amqp.events import Queue
from brokerlab.protocols.amqp.message import Message

QUEUE = Queue(b"/", b"q")


def judged(depths, drifts=False, **in_flight):
    """The lack and the surplus after one comparison a second."""
    history = DepthHistory()
    for second, (ours, theirs) in enumerate(depths):
        history.add(Sample(second, ours, theirs, **in_flight))
    return history.lack(drifts=drifts), history.surplus(drifts=drifts)


@pytest.mark.parametrize(
    ("depths", "options", "expected"),
    [
        ([(9, 10)] * 3, {}, (1, 0)),
        ([(9, 10)] * 2, {}, (0, 0)),
        ([(9, 10), (10, 10), (9, 10)], {}, (0, 0)),
        ([(0, 10)] * 4, {"left": 10}, (0, 0)),
        ([(12, 10)] * 4, {}, (0, 2)),
        ([(12, 10)] * 4, {"entered": 2}, (0, 0)),
        ([(900, 10)] * 4, {"is_bounded": False}, (0, 0)),
        ([(390, 400), (290, 300), (190, 200), (90, 100)], {"drifts": True}, (0, 0)),
        ([(0, 100)] * 4, {"drifts": True}, (100, 0)),
    ],
)
def test_a_difference_counts_once_it_exceeds_the_traffic_and_lasts(depths, options, expected):
    assert judged(depths, **options) == expected


def loaded(*ages_s):
    expiry, messages = (
        Expiry(),
        [Message(b"", b"q", b"\0\0", b"%d" % n) for n in range(len(ages_s))],
    )
    for message, age_s in zip(messages, ages_s, strict=True):
        expiry.republished(QUEUE, 10, message, age_s, now=100)
    return expiry, messages


def test_a_loaded_message_is_due_when_its_original_is():
    expiry, messages = loaded(8, 5)
    assert [len(expiry.due(QUEUE, now)) for now in (101.9, 102, 105)] == [0, 1, 2]
    expiry.left(QUEUE, messages[0])
    assert expiry.due(QUEUE, 105) == [messages[1].fingerprint()]
    assert expiry.due(QUEUE, 110) == []  # the broker has expired it by itself


def test_one_of_unknown_age_is_due_only_once_the_peer_has_lost_it():
    expiry, _ = loaded(None, None, 1)
    assert [len(expiry.due(QUEUE, 101, at_least)) for at_least in (0, 1, 3)] == [0, 1, 2]
