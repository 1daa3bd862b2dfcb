from itertools import pairwise

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pika import spec

from brokerlab.compiled import decoding
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.connection_state import ConnectionState
from brokerlab.protocols.amqp.events import (
    Confirmed,
    Defined,
    Delivered,
    Published,
    Settled,
    Unreadable,
)
from brokerlab.protocols.amqp.message import traits
from brokerlab.protocols.tcp import BROKER, CLIENT
from tests.protocols.traffic import OPENING, ack, deliver, method, publish

HEADERS = {"n": 1, "deep": {"list": [1, "two"]}}
TALK = [
    *OPENING,
    publish(b"x" * 50, piece=16, headers=HEADERS),
    publish(b""),
    deliver(1, b"x" * 50, headers=HEADERS),
    ack(BROKER, 2, multiple=True),
    deliver(2, b""),
    ack(CLIENT, 1),
    method(CLIENT, spec.Channel.Close(200, "", 0, 0)),
    method(BROKER, spec.Channel.CloseOk()),
]


def hear(talk, conversation=None):
    conversation, events = conversation or ConnectionState(1), []
    for side, data in talk:
        conversation.receive(side, data, events)
    return events


def only(kind, events):
    return [event for event in events if isinstance(event, kind)]


def test_a_conversation_reads_as_what_happened():
    events = hear(TALK)
    published, delivered = only(Published, events), only(Delivered, events)
    assert [one.message.body for one in published] == [b"x" * 50, b""]
    assert published[0].login == (b"/", b"PLAIN", b"\0user\0secret")
    assert "secret" not in repr(events)
    assert only(Confirmed, events)[0].publishes == published
    assert [one.queue for one in delivered] == [(b"/", b"q")] * 2
    settled = [(one.outcome, one.deliveries) for one in only(Settled, events)]
    assert settled == [("ack", delivered[:1]), ("requeue", delivered[1:])]


@given(st.randoms(use_true_random=False))
@settings(max_examples=50)
def test_any_split_gives_the_same_events_even_across_a_handover(random):
    pieces = []
    for side, data in TALK:
        cuts = sorted({0, len(data), *random.sample(range(len(data)), 3)})
        pieces += [(side, data[a:b]) for a, b in pairwise(cuts)]
    conversation, middle = ConnectionState(1), random.randrange(len(pieces))
    events = hear(pieces[:middle], conversation)
    handed_over = decoding.decode(
        msgspec.json.decode, msgspec.json.encode(conversation), ConnectionState
    )
    events += hear(pieces[middle:], handed_over)
    assert events == hear(TALK)


@given(st.lists(st.tuples(st.integers(0, 10**4), st.integers(0, 255)), min_size=1, max_size=4))
@settings(max_examples=1000)
def test_damaged_bytes_raise_nothing(damage):
    talk = [(side, bytearray(data)) for side, data in TALK]
    for place, value in damage:
        data = talk[place % len(talk)][1]
        data[place // len(talk) % len(data)] = value
    events = hear([(side, bytes(data)) for side, data in talk])
    assert len(only(Unreadable, events)) <= 1


@pytest.mark.parametrize(
    "bad",
    [
        b"\x01\x00\x01\xff\xff\xff\xff",
        b"\x03\x00\x01\x00\x00\x00\x01x\xce",
    ],
)
def test_malformed_bytes_end_the_conversation_and_return_its_messages(bad):
    events = hear([*OPENING, deliver(1, b"held"), (CLIENT, bad), publish(b"after")])
    assert only(Unreadable, events) and not only(Published, events)
    assert [one.outcome for one in only(Settled, events)] == ["requeue"]


@pytest.mark.parametrize("kind", [b"L", b"l", b"d", b"T", b"?"])
def test_properties_pass_as_they_were_written(kind):
    side, data = publish(b"x", headers={"a": 2**40})
    events = hear([*OPENING, (side, data.replace(b"\x01al", b"\x01a" + kind)), publish(b"next")])
    first, second = (one.message for one in only(Published, events))
    assert b"\x01a" + kind in first.properties and first.fingerprint() != second.fingerprint()


@pytest.mark.parametrize("version", [b"\1\1\0\x09", b"\1\1\x08\0", b"\1\1\x09\1"])
def test_the_older_greetings_that_rabbitmq_serves_are_followed(version):
    assert hear([(CLIENT, b"AMQP" + version), *TALK[1:]]) == hear(TALK)


def test_declaring_a_direct_reply_name_defines_nothing():
    name = "amq.rabbitmq.reply-to.g1h2"
    declare = method(CLIENT, spec.Queue.Declare(queue=name))
    events = hear([*OPENING, declare, method(BROKER, spec.Queue.DeclareOk(name, 0, 1))])
    assert events == hear(OPENING)


@pytest.mark.parametrize("answered", [True, False])
def test_what_follows_a_request_counts_only_if_the_request_is_granted(answered):
    answer = spec.Queue.DeleteOk(0) if answered else spec.Channel.Close(406, "", 50, 40)
    request = method(CLIENT, spec.Queue.Delete(queue="q", if_empty=True))
    events = hear([*OPENING, request, publish(b"behind"), method(BROKER, answer)])
    assert len(only(Published, events)) == len(only(Defined, events)) - 1 == answered


def test_a_fingerprint_ignores_only_what_brokers_write():
    def fingerprint(body=b"x", **more):
        return only(Published, hear([*OPENING, publish(body, **more)]))[0].message.fingerprint()

    plain = fingerprint()
    assert plain == fingerprint(headers={"x-delivery-count": 2, "BCC": ["a"], "x-death": []})
    assert fingerprint(headers={"a": 1, "b": 2}) == fingerprint(headers={"b": 2, "a": 1})
    others = fingerprint(b"y"), fingerprint(key="other"), fingerprint(headers={"a": 1})
    assert len({plain, *others, fingerprint(priority=1)}) == 5


@pytest.mark.parametrize("name", [b"", b"\1k"], ids=["arrays", "tables"])
def test_nesting_as_deep_as_a_frame_allows_is_opaque_and_crashes_nothing(name):
    def nested(levels):
        kind, step = b"F" if name else b"A", 5 + len(name)
        heads = (kind + (step * left - 4).to_bytes(4) + name for left in range(levels, 0, -1))
        return b"".join(heads) + b"V"

    assert codec.comparable(nested(codec.MAX_DEPTH))
    with pytest.raises(codec.Malformed, match="nested"):
        codec.comparable(nested(26_000))
    encoded = b"\x20\x00" + codec.pack("S", b"\1h" + nested(26_000))
    assert traits(encoded).risk == (encoded,)
    listed = None
    for _ in range(codec.MAX_DEPTH + 1):
        listed = {"k": listed} if name else [listed]
    with pytest.raises(codec.Malformed, match="nested"):
        codec.from_json(listed)
