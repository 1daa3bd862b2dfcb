"""The decoder and the ledger behind it, on what paho writes and on what nobody should."""

import random
import socket
from contextlib import closing
from types import SimpleNamespace

import paho.mqtt.client as paho
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from brokerlab.listeners.mqtt.follower import HANG_UP_S, Follower
from brokerlab.listeners.mqtt.operations import Diverge, Message, Settle
from brokerlab.listeners.mqtt.planner import Planner
from brokerlab.listeners.mqtt.retained_order import RetainedOrder
from brokerlab.listeners.mqtt.state import State
from brokerlab.protocols.mqtt import codec
from brokerlab.protocols.mqtt import connection_state as events
from brokerlab.protocols.mqtt.codec import Connect, Content, Login, Subscription
from brokerlab.protocols.mqtt.connection_state import ConnectionState
from brokerlab.protocols.tcp import CLIENT
from tests.listeners.mqtt.rig import V3, V5, properties

BROKER = 1 - CLIENT
CONNACK = {V3: b"\x20\x02\0\0", V5: b"\x20\x06\0\0\x03\x22\0\x0a"}  # ten topic aliases
MESSAGE = Content(b"a/b", b"x" * 130, 2, True, b"\x03\0\1t\x26\0\1k\0\1v", 60)
TALK = [
    (CLIENT, codec.connect(Connect(Login(b"c", b"u", b"p"), clean=False, expiry_s=60))),
    (BROKER, CONNACK[V5]),
    (CLIENT, codec.subscribe(Subscription(b"a/+", 2, 300), 1)),
    (BROKER, b"\x90\x04\0\1\0\2"),
    (CLIENT, codec.publish(MESSAGE, 2)),
    (BROKER, codec.answer(codec.PUBREC, 2)),
    (CLIENT, codec.answer(codec.PUBREL, 2)),
    (BROKER, codec.publish(MESSAGE, 7)),
    (CLIENT, codec.answer(codec.PUBREC, 7) + codec.answer(codec.PUBCOMP, 7)),
    (CLIENT, codec.unsubscribe([b"a/+"], 3)),
    (BROKER, b"\xb0\x04\0\3\0\0"),
    (CLIENT, codec.disconnect(30)),
]

words = st.text("aé水 $", max_size=5)
topics = st.lists(words, min_size=1, max_size=4).map("/".join).filter(bool)
# The sizes at which a packet's length takes another byte.
payloads = st.binary(max_size=140) | st.integers(16_350, 16_390).map(bytes)


def decode(talk, chance=None):
    conversation, found = ConnectionState(), []
    for side, data in talk:
        cuts = sorted(chance.choices(range(len(data) + 1), k=8)) if chance else []
        for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True):
            found += conversation.receive(side, data[start:end])
    return found


def follow(talk, open_for_s=0):
    """What a listener would do about a client of another broker, and its warnings and resets."""
    brokers = {"b": SimpleNamespace(address=9)}
    config = SimpleNamespace(
        broker="b", brokers=brokers, backlog_limit=9, replay_delay=0, database="db"
    )
    said, now = [], [0.0]
    context = SimpleNamespace(
        config=config,
        warn=said.append,
        reset=lambda _, cause: said.append(f"reset: {cause}"),
        is_stalled=lambda _: False,
    )
    planner = Planner(context, State(), RetainedOrder(), lambda: now[0])
    follower = Follower(context, planner)
    follower.opened(1)
    for side, data in talk:
        follower.received(1, side, data)
    now[0] += open_for_s
    follower.upkeep()
    follower.closed(1, failed=False, hung_up=True)
    return list(planner.pending), said


def mutated(chance):
    talk = [(side, bytearray(data)) for side, data in TALK]
    for _ in range(chance.randint(1, 3)):
        data = chance.choice(talk)[1]
        at = chance.randrange(min(len(data), 30) + 1)
        edge = bytes([chance.choice([0, 1, 0x7F, 0x80, 0xFF])])
        data[at : at + chance.choice([0, 1, 1, 1, 4])] = chance.choice([edge, chance.randbytes(1)])
    if chance.random() < 0.3:
        talk.insert(chance.randrange(len(talk)), chance.choice(talk))
    return [(side, bytes(data)) for side, data in talk]


@settings(max_examples=150)
@given(
    st.sampled_from([V3, V5]),
    st.lists(st.tuples(topics, payloads, st.integers(0, 2), st.booleans()), max_size=4),
    st.lists(st.tuples(words, words), min_size=1, max_size=3),
    st.randoms(use_true_random=False),
)
def test_what_paho_sends_is_read_back_however_it_is_cut(version, messages, pairs, chance):
    terms = properties("PUBLISH", UserProperty=pairs) if version == V5 else None
    near, far = socket.socketpair()
    with closing(near), closing(far):
        client = paho.Client(paho.CallbackAPIVersion.VERSION2, "me", protocol=version)
        client._create_socket = lambda: near
        client.username_pw_set("user", "pass")
        client.will_set("gone", "bye", 1, True)
        client.connect("unused", keepalive=7)
        hello = far.recv(1 << 20)
        for message in messages:
            client.publish(*message, properties=terms)
        client.disconnect()
        rest = far.recv(1 << 20)
    talk = [(CLIENT, hello), (BROKER, CONNACK[version]), (CLIENT, rest)]
    (connect, _), *published, left = decode(talk, chance)
    assert (connect.login, connect.keep_alive_s) == ((b"me", b"user", b"pass"), 7)
    assert connect.will == Content(b"gone", b"bye", 1, True)
    block = terms.pack()[1:] if terms else b""  # less its length, which takes one byte here
    assert [each.content for each in published] == [
        Content(topic.encode(), *more, block) for topic, *more in messages
    ]
    assert left == events.Left(False, None)


def test_a_whole_conversation_becomes_what_a_copy_needs():
    operations, warnings = follow(TALK)
    kinds = ["Attach", "Subscribe", "Message", "Settle", "Unsubscribe", "Detach"]
    assert ([type(each).__name__ for each in operations], warnings) == (kinds, [])
    assert operations[1].subscriptions == [Subscription(b"a/+", 2, 300)]
    assert (operations[2].content, operations[2].accepted) == (MESSAGE, True)
    assert operations[-1].expiry_s == 30


def test_a_qos_2_delivery_stays_on_the_copies_until_the_client_completes_it():
    operations, _ = follow([*TALK[:8], (CLIENT, codec.answer(codec.PUBREC, 7))])
    assert Settle not in map(type, operations)


def test_a_damaged_conversation_raises_nothing_and_reads_alike_however_it_is_cut():
    chance, causes = random.Random(1), set()
    for _ in range(4000):
        talk = mutated(chance)
        whole = decode(talk)
        assert decode(talk, chance) == whole
        causes |= {each.cause for each in whole if type(each) is events.Unreadable}
        for message in (each for each in follow(talk)[0] if type(each) is Message):
            [packet] = codec.Splitter().split(codec.publish(message.content, 1))
            assert codec.read_publish(*packet, V5)[0] == message.content
            codec.checked_topic(message.content.topic)
    assert len(causes) > 20


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 255), st.binary(max_size=24))))
def test_packets_of_any_kind_and_content_leave_a_session_closed_in_good_order(packets):
    noise = [(side, bytes([first, len(body)]) + body) for side, first, body in packets]
    operations, _ = follow([*TALK[:4], *noise])
    assert type(operations[-1]).__name__ == "Detach"


@pytest.mark.parametrize(
    ("packet", "cause"),
    [
        (b"\x30\xff\xff\xff\xff\x01", "more than four bytes"),
        (b"\x36\x06\0\1a\0\1\0", "no valid QoS"),
        (b"\x30\x04\0\1#\0", "holds a wildcard"),
        (b"\x30\x04\0\1\xff\0", "not text"),
        (b"\x30\x06\0\0\3\x23\0\1", "a topic is empty"),
        (b"\x30\x07\0\1a\3\x23\0\x0b", "alias is out of range"),
        (b"\x30\x06\0\1a\2\x7f\0", "property 127"),
    ],
)
def test_a_malformed_packet_fails_closed_unless_the_broker_hangs_up_too(packet, cause):
    good = codec.publish(MESSAGE._replace(qos=0), 0)
    talk = [*TALK[:2], (CLIENT, good + packet + good), (CLIENT, good)]
    operations, said = follow(talk)
    assert (sum(type(each) is Message for each in operations), said) == (1, [])
    confirmed = follow([*talk, (BROKER, codec.answer(codec.PUBACK, 1))])
    for operations, [reset] in confirmed, follow(talk, HANG_UP_S + 1):
        assert reset.startswith("reset") and cause in reset
        assert Diverge in map(type, operations)


def test_a_stranger_cannot_fill_the_listeners_memory_before_it_logs_in():
    conversation = ConnectionState()
    found = conversation.receive(CLIENT, b"\x10\xff\xff\xff\x7f")
    for _ in range(20):
        found += conversation.receive(CLIENT, bytes(1 << 20))
    assert found == [events.Unreadable("too much comes before the login")]
    assert not conversation.splitters[CLIENT].unread


@pytest.mark.parametrize("hello", [b"\x16\3\1\2\0\1", b"GET /mqtt HTTP/1.1\r\n" * 9])
def test_tls_and_websockets_are_reset_if_the_broker_answers(hello):
    assert follow([(CLIENT, hello), (BROKER, b"\x20\x02\0\1")]) == ([], [])
    operations, [reset] = follow([(CLIENT, hello), (BROKER, hello)])
    assert (operations, reset[:5]) == ([], "reset")


def test_a_login_with_an_authentication_method_is_reset():
    hello = b"\x10\x12\0\4MQTT\5\2\0\0\4\x15\0\1m\0\1c"
    assert follow([(CLIENT, hello)]) == (
        [],
        ["reset: a login by AUTH packets cannot be replicated"],
    )


def test_what_such_a_login_has_confirmed_before_the_reset_is_copied():
    hello = b"\x10\x12\0\4MQTT\5\2\0\0\4\x15\0\1m\0\1c"
    operations, [_] = follow([(CLIENT, hello + TALK[4][1]), TALK[1], TALK[5]])
    assert [(m.content, m.accepted) for m in operations if type(m) is Message] == [(MESSAGE, True)]


@pytest.mark.parametrize(
    ("topic", "replayed"),
    [(b"$SYS/x", 0), (b"$CONTROL/x", 0), (b"$SYS/broker/connection/edge/state", 1), (b"$mine", 1)],
)
def test_only_what_acts_on_one_broker_is_not_replayed_and_that_is_warned_of(topic, replayed):
    operations, said = follow(
        [*TALK[:2], (CLIENT, codec.publish(MESSAGE._replace(topic=topic), 1))]
    )
    assert (sum(type(each) is Message for each in operations), len(said)) == (
        replayed,
        1 - replayed,
    )


def test_requests_that_share_a_packet_id_are_answered_in_order():
    asked = [Subscription(b"first", 1), Subscription(b"second", 1)]
    talk = [*TALK[:2], *((CLIENT, codec.subscribe(each, 1)) for each in asked)]
    found = decode([*talk, (BROKER, b"\x90\x04\0\1\0\1" * 2)])
    assert [each.granted for each in found[-2:]] == [asked[:1], asked[1:]]


def test_a_subscription_is_replayed_before_a_publish_that_its_broker_answered_later():
    operations, _ = follow([*TALK[:3], TALK[4], TALK[3], TALK[5]])
    assert [type(each).__name__ for each in operations[1:3]] == ["Subscribe", "Message"]
