"""Faults on connections through the virtual IP, whose two ends never see each other's address."""

import contextlib
import socket

import pytest

import brokerlab
from brokerlab.testbed.faults import resets
from tests.scenarios.patience import PROBES

pytestmark = pytest.mark.root

CONNECT = b"\x10\x0c\x00\x04MQTT\x04\x02\x00\x00\x00\x00"
PATIENCE_S = 30


@pytest.fixture(scope="module")
def lab():
    with brokerlab.Lab(brokerlab.star(), broker="mosquitto", probes=PROBES) as lab:
        yield lab


@contextlib.contextmanager
def connected(lab, host):
    with lab.inside(host):
        connection = socket.create_connection((lab.address, lab.port), PATIENCE_S)
    with connection:
        lab.wait_until(lambda: lab.frontend.broker_of(host), "the controller's record")
        yield connection


def test_a_client_is_cut_from_its_broker_and_not_from_a_standby_that_it_passes(lab):
    with connected(lab, "h1") as cut, connected(lab, "h2") as spared:
        primary, standby = sorted(lab.topology.brokers, key=lab.frontend.broker_of("h1").__ne__)
        faults = [
            lab.inject("partition", "h1", from_="broker-of:h1"),
            lab.inject("partition", "h1", from_=primary),
            lab.inject("partition", standby, from_=f"h2,{primary}"),
        ]
        faults[0].heal()
        cut.send(CONNECT)
        spared.send(CONNECT)
        assert spared.recv(1) == b"\x20"
        cut.settimeout(0.1)
        with pytest.raises(TimeoutError):
            cut.recv(1)
        for fault in faults:
            fault.heal()
        cut.settimeout(PATIENCE_S)
        assert cut.recv(1) == b"\x20"


def test_a_reset_of_a_client_comes_from_its_broker(lab, monkeypatch):
    monkeypatch.setattr(resets, "_CROSSING_S", PATIENCE_S)
    with connected(lab, "h1") as hit, connected(lab, "h2") as spared:
        lab.inject("reset", "h1")
        with pytest.raises(ConnectionResetError):
            hit.recv(1)
        spared.send(CONNECT)
        assert spared.recv(1) == b"\x20"


def test_a_drain_that_is_healed_while_the_controller_is_off_ends_when_it_returns(lab):
    drain = lab.inject("drain", "b2")
    lab.wait_until(lambda: lab.serving() == ["b1"], "the drain")
    faults = [lab.inject("power-off", "s1"), lab.inject("power-off", "b2")]
    assert "brokerlab_" not in lab.run("b2", ["nft", "list", "tables"]).stdout
    assert all(lab.context.processes[name][0].wait(PATIENCE_S) for name in ("c1", "listener-of:b2"))
    for fault in drain, *faults:
        fault.heal()
    lab.wait_until(lambda: lab.steer_to("whole", "b2"), "both brokers to serve")
