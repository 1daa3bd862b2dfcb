"""Reading a file that Mosquitto 2.0.11 saved."""

from pathlib import Path

import pytest

from brokerlab.brokers.mosquitto_database import parse

SAVED = (Path(__file__).parents[1] / "release_1/mqtt_listener/mosquitto.db").read_bytes()


def test_sessions_their_backlogs_and_retained_messages_are_read():
    database = parse(SAVED, 0)
    meter = database.sessions[b"meter"]
    assert set(database.sessions) == {b"meter", b"worker"}
    assert (meter.user, list(meter.subscriptions.values())) == (b"limited", [(b"open/#", 1, 0)])
    assert [(each.content.payload, each.qos) for each in meter.deliveries] == [
        (b"one", 1),
        (b"two", 1),
    ]
    assert [(each.topic, each.payload) for each in database.retained] == [(b"state", b"kept")]
    brief = parse(SAVED, 0, with_backlogs=False)
    assert (brief.sessions[b"meter"].queued_count, brief.retained) == (2, database.retained)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "damaged"),
        (SAVED[:22] + b"\7" + SAVED[23:], "version 6"),
        (SAVED[:-1], "cut short"),
        (SAVED + b"\0\0\0\x63\0\0\0\0", "damaged"),
    ],
    ids=["empty", "newer", "cut", "unknown chunk"],
)
def test_what_is_not_understood_is_refused(data, cause):
    with pytest.raises(ValueError, match=cause):
        parse(data, 0)
