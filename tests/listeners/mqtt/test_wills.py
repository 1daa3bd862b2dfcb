"""When the will of another broker's client is due."""

import pytest

from brokerlab.listeners.mqtt.wills import DOUBT_S, Cause, Wills
from brokerlab.protocols.mqtt.codec import Connect, Content, Login

OWN, PEER = 1, 2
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
    assert wills.returned(CONNECT._replace(login=Login(client)), OWN) is None
    assert not wills.waiting


def test_a_client_that_returns_to_its_living_broker_has_had_it_published(wills):
    assert wills.returned(CONNECT, PEER).content == CONNECT.will
