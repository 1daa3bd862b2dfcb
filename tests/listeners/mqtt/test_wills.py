"""When the will of another broker's client is due."""

from types import SimpleNamespace

import pytest

from brokerlab.listeners.mqtt.follower import Follower
from brokerlab.listeners.mqtt.operations import Message
from brokerlab.listeners.mqtt.planner import Planner
from brokerlab.listeners.mqtt.retained_order import RetainedOrder
from brokerlab.listeners.mqtt.state import State
from brokerlab.listeners.mqtt.wills import DOUBT_S, Cause, Wills
from brokerlab.protocols.mqtt.codec import Connect, Content, Login
from brokerlab.protocols.tcp import BROKER, CLIENT

OWN, PEER, THIRD = 1, 2, 3
CONNECT = Connect(Login(b"c"), keep_alive_s=60, will=Content(b"status", b"gone"))


@pytest.fixture
def wills():
    """A connection ended at time 0, by a reset or by its broker."""
    wills = Wills()
    wills.add(CONNECT, PEER, Cause.UNKNOWN, since=0, now=0, hung_up=False)
    return wills


def test_it_waits_for_a_later_sign_of_life_from_its_own_broker(wills):
    wills.broker_lives(PEER, DOUBT_S / 2)
    wills.broker_lives(OWN, 100)
    assert list(wills.take_due(1000)) == []
    wills.broker_lives(PEER, 1000)
    assert [will.content for will in wills.take_due(1000)] == [CONNECT.will]


def test_after_a_failover_its_client_has_its_keep_alive_to_return(wills):
    wills.peer_failed(OWN, 5)
    wills.broker_lives(PEER, 6)
    assert list(wills.take_due(94)) == []
    assert len(list(wills.take_due(95))) == 1


@pytest.mark.parametrize("client", [b"c", b"another id"])
def test_a_client_that_returns_after_a_failover_cancels_it(wills, client):
    wills.peer_failed(OWN, 5)
    assert wills.returned(CONNECT._replace(login=Login(client)), OWN, wiped=True) is None
    assert not wills.waiting


def test_a_client_that_returns_to_its_living_broker_has_had_it_published(wills):
    assert wills.returned(CONNECT, PEER, wiped=True).content == CONNECT.will


@pytest.mark.parametrize(
    ("order", "keeps_session", "published"),
    [
        (("connect", "connack", "end"), False, 1),
        (("connect", "end", "connack"), False, 1),
        (("connect", "end", "connack"), True, 0),
        (("end", "connect", "connack"), False, 0),  # its first broker may have been killed
    ],
)
def test_a_move_between_two_other_brokers_has_the_will_that_the_first_published(
    order, keeps_session, published
):
    config = SimpleNamespace(
        broker="b",
        brokers={"b": SimpleNamespace(address=OWN)},
        backlog_limit=9,
        replay_delay=0,
        database="db",
    )
    context = SimpleNamespace(config=config)
    planner = Planner(context, State(), RetainedOrder())
    follower, old, new = Follower(context, planner), PEER << 48, THIRD << 48
    hello = b"\x10\x13\0\4MQTT\4%c\0\0\0\1c\0\1t\0\1w" % (4 if keeps_session else 6)
    follower.opened(old)
    follower.received(old, CLIENT, hello)
    follower.received(old, BROKER, b"\x20\2\0\0")
    follower.opened(new)
    steps = {
        "connect": lambda: follower.received(new, CLIENT, hello),
        "connack": lambda: follower.received(new, BROKER, b"\x20\2%c\0" % keeps_session),
        "end": lambda: follower.closed(old, failed=False, hung_up=False),
    }
    for step in order:
        steps[step]()
    assert sum(type(each) is Message for each in planner.pending) == published
