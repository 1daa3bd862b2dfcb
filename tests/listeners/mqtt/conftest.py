import math

import pytest

from brokerlab.listeners import replay
from brokerlab.listeners.mqtt import activity, audit, inventory
from tests.listeners.mqtt.pair import Broker, Pair, Plain


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Makes a `Pair`, whose replicas read their brokers just when they are asked."""
    monkeypatch.setattr(replay, "UPKEEP_S", 0.003)
    for name in "INTERVAL_S", "INTERVAL_WITHOUT_DATABASE_S", "REST_FACTOR":
        monkeypatch.setattr(audit, name, 0)
    monkeypatch.setattr(audit, "LONG_BACKLOG", 2)
    monkeypatch.setattr(audit, "WAIT_S", 30)
    monkeypatch.setattr(audit, "UNASKED_S", math.inf)
    monkeypatch.setattr(inventory, "AWAY_S", 0)
    monkeypatch.setattr(activity, "UNREAD_S", 0)
    pairs = []

    def start(adopt=True, **settings):
        pairs.append(pair := Pair(tmp_path, **settings))
        for name in pair.brokers if adopt else []:
            pair.adopt(name)
        return pair

    yield start
    for pair in pairs:
        pair.close()


@pytest.fixture
def plain(tmp_path):
    rig = Plain(Broker(tmp_path / "plain", "127.0.0.1"))
    yield rig
    rig.reset()
    rig.broker.close()
