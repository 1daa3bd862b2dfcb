"""A busy standby skips a message only when nobody could want it from there."""

from itertools import count
from types import SimpleNamespace

import pytest

from brokerlab.listeners.mqtt.elision import MAX_STRETCH
from brokerlab.listeners.mqtt.follower import Follower
from brokerlab.listeners.mqtt.operations import Message
from brokerlab.listeners.mqtt.planner import Planner
from brokerlab.listeners.mqtt.retained_order import RetainedOrder
from brokerlab.listeners.mqtt.state import State
from brokerlab.protocols.mqtt import codec
from brokerlab.protocols.mqtt.codec import Connect, Content, Login, Subscription
from brokerlab.protocols.tcp import BROKER, CLIENT

OWN, PEER, DELAY_S = 1, 2, 0.1
PUBLISHER, FIRST, SECOND, LATE = (PEER << 48 | number for number in range(4))


class Standby:
    """It follows a publisher and two subscribers of its peer."""

    def __init__(self, rate=1000, knows_all_sessions=True, second=b"t"):
        brokers = {"b": SimpleNamespace(address=OWN)}
        config = SimpleNamespace(
            broker="b", brokers=brokers, backlog_limit=9, replay_delay=DELAY_S, database="db"
        )
        self.now, self._ids, context = 0.0, count(1), SimpleNamespace(config=config)
        self._planner = Planner(context, State(), RetainedOrder(), lambda: self.now)
        self._planner.elision.knows_all_sessions = knows_all_sessions
        self.follower = Follower(context, self._planner)
        self.connect(PUBLISHER)
        self.connect(FIRST, b"t")
        self.connect(SECOND, second)
        for _ in range(rate // 4):
            self.now += 1 / rate
            self.publish(b"", topic=b"unheard")
        self.replayed(flush=True)

    def connect(self, stream, topics=None):
        self.follower.opened(stream)
        login = Connect(Login(b"%d" % stream), clean=False, expiry_s=60)
        self.follower.received(stream, CLIENT, codec.connect(login))
        self.follower.received(stream, BROKER, b"\x20\x03\0\0\0")
        if topics:
            self.follower.received(stream, CLIENT, codec.subscribe(Subscription(topics, 1), 1))
            self.follower.received(stream, BROKER, b"\x90\x04\0\1\0\1")

    def _exchange(self, stream, side, content, is_answered):
        packet_id = next(self._ids)
        self.follower.received(stream, side, codec.publish(content, packet_id))
        if is_answered:
            self.follower.received(stream, 1 - side, codec.answer(codec.PUBACK, packet_id))

    def publish(self, payload, topic=b"t", retain=False, is_answered=True):
        self._exchange(PUBLISHER, CLIENT, Content(topic, payload, 1, retain), is_answered)

    def settle(self, payload, *streams):
        for stream in streams:
            self._exchange(stream, BROKER, Content(b"t", payload, 1), True)

    def replayed(self, flush=False):
        due, _ = self._planner.pending.take_due(self._planner.tick(), flush, self._planner.elision)
        return [each.content.payload for each in due if isinstance(each, Message)]


@pytest.mark.parametrize("ending", ["the delay", "a failover"])
def test_only_what_every_subscriber_has_settled_is_skipped(ending):
    standby = Standby()
    for payload in (b"by both", b"by one", b"equal", b"equal", b"by none"):
        standby.publish(payload)
    standby.settle(b"by both", FIRST, SECOND)
    standby.settle(b"by one", FIRST)
    standby.settle(b"equal", FIRST, SECOND, SECOND)
    assert standby.replayed() == []
    standby.now += (MAX_STRETCH + 1) * DELAY_S * (ending == "the delay")
    assert standby.replayed(ending == "a failover") == [b"by one", b"equal", b"by none"]


@pytest.mark.parametrize("keeps_up", [True, False])
def test_a_message_waits_longer_only_for_subscribers_that_have_kept_up(keeps_up):
    standby = Standby()
    if keeps_up:
        standby.publish(b"earlier")
        standby.settle(b"earlier", FIRST, SECOND)
    standby.publish(b"slow")
    standby.now += 3 * DELAY_S
    replayed = standby.replayed()
    standby.settle(b"slow", FIRST, SECOND)
    assert replayed + standby.replayed(flush=True) == ([] if keeps_up else [b"slow"])


MEANWHILE = {
    "a new subscriber": lambda standby: standby.connect(LATE, b"#"),
    "a local client": lambda standby: standby.follower.opened(OWN << 48),
}


@pytest.mark.parametrize("event", MEANWHILE)
def test_a_newcomer_ends_the_wait(event):
    standby = Standby()
    standby.publish(b"x")
    MEANWHILE[event](standby)
    standby.settle(b"x", FIRST, SECOND)
    assert standby.replayed() == [b"x"]


@pytest.mark.parametrize(
    ("settings", "before", "retain"),
    [
        ({"rate": 100}, None, False),
        ({"knows_all_sessions": False}, None, False),
        ({"second": b"$share/group/t"}, None, False),
        ({}, None, True),
        ({}, MEANWHILE["a local client"], False),
        ({}, lambda standby: standby.follower.closed(SECOND, False, True), False),
    ],
)
def test_what_others_may_want_is_replayed_at_once(settings, before, retain):
    standby = Standby(**settings)
    if before:
        before(standby)
    standby.publish(b"x", retain=retain)
    assert standby.replayed() == [b"x"]


def test_a_message_is_not_skipped_before_its_broker_has_answered():
    """Until then, a subscription that the broker took first may still show."""
    standby = Standby()
    standby.publish(b"x", topic=b"unheard", is_answered=False)
    assert standby.replayed(flush=True) == [b"x"]
