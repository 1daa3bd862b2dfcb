"""Faults that leave no standby to take over, on real listeners. Mosquitto is the quicker broker."""

import socket
import time

import pytest

from brokerlab.testbed.components.component import BROKERLAB
from brokerlab.testbed.components.controllers import VirtualIp
from brokerlab.testbed.components.mosquitto import Mosquitto
from brokerlab.topologies.topology import VIRTUAL_IP
from tests.listeners.mqtt.rig import name, running

pytestmark = pytest.mark.root


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with running(tmp_path_factory.mktemp("recovery"), 2, policy="primary") as rig:
        yield rig


class Mailbox:
    """A session that is away, and the messages that have been confirmed for it."""

    def __init__(self, rig):
        self.rig, self.name, self.sent = rig, name(), []
        rig.connect(client_id=self.name, keep=600).listen(self.name, qos=1).leave()

    def fill(self, count=5):
        """Returns the broker that confirmed them."""
        since = time.monotonic_ns()
        publisher = self.rig.connect()
        for _ in range(count):
            self.sent.append(str(len(self.sent)))
            publisher.send(self.name, self.sent[-1])
        publisher.leave()
        return self.rig.lab.wait_for("connection-opened", after=since)["broker"]

    def read(self):
        client = self.rig.connect(client_id=self.name, keep=600)
        got = client.rest()
        client.leave()
        return got


def other(broker):
    return "b2" if broker == "b1" else "b1"


def wait_until_whole(lab, since, *brokers):
    for broker in brokers:
        lab.wait_for("broker-serving", after=since, broker=broker)
    lab.wait_until(lambda: lab.serving() == ["b1", "b2"], "both brokers")


def is_vouched_for(lab, broker):
    return "brokerlab_vouching" in lab.run(broker, ["nft", "list", "tables"]).stdout


def wait_for_switch_to_place(lab, primary):
    slots = "dump-flows", "s1", f"table={lab.component(VirtualIp).tables.pick}"
    lab.wait_until(lambda: is_vouched_for(lab, primary), "its listener's word")
    lab.wait_until(lambda: "multipath" in lab.network.ovs.ofctl(*slots), "the switch's rules")


def test_both_listeners_restart_and_the_primary_confirms_meanwhile(rig):
    lab, mailbox = rig.lab, Mailbox(rig)
    primary, since = mailbox.fill(), time.monotonic_ns()
    faults = [lab.inject("kill", f"listener-of:{other(primary)}")]
    lab.wait_for("broker-evicted", after=since)
    faults.append(lab.inject("kill", f"listener-of:{primary}"))
    assert mailbox.fill() == primary
    for fault in faults:
        fault.heal()
    wait_until_whole(lab, since, other(primary))
    fault = rig.fail("link-down", primary)
    assert mailbox.read() == mailbox.sent
    rig.heal(fault)


def test_a_stale_broker_returns_while_the_switch_and_the_controller_reboot(rig):
    lab, mailbox = rig.lab, Mailbox(rig)
    stale = mailbox.fill()
    faults = [lab.inject("freeze", f"listener-of:{stale}"), rig.fail("link-down", stale)]
    assert mailbox.fill() == other(stale)
    faults += [lab.inject("kill", "c1"), lab.inject("kill", "s1")]
    since = time.monotonic_ns()
    for fault in faults:
        fault.heal()
    wait_until_whole(lab, since, "b1", "b2")
    assert lab.wait_for("broker-joining", after=since, broker=stale)["donor"] == other(stale)
    assert mailbox.read() == mailbox.sent


@pytest.mark.parametrize("listeners_too", [False, True])
def test_a_client_that_only_waits_is_reset_when_the_switch_and_the_controller_reboot(
    rig, listeners_too
):
    lab = rig.lab
    with lab.inside("h1"):
        waiting = socket.socket()
    with waiting:
        waiting.settimeout(30)
        waiting.connect((str(VIRTUAL_IP), 1883))
        port = waiting.getsockname()[1]
        files = [lab.private / f"listener-{broker}" / "clients.json" for broker in ("b1", "b2")]
        lab.wait_until(
            lambda: all(file.exists() and f",{port}," in file.read_text() for file in files),
            "the listeners to know the client",
        )
        parts = ["c1", "s1", *(["listener-of:b1", "listener-of:b2"] if listeners_too else [])]
        faults, since = [lab.inject("kill", part) for part in parts], time.monotonic_ns()
        for fault in faults:
            fault.heal()
        with pytest.raises(ConnectionResetError):
            waiting.recv(1)
    wait_until_whole(lab, since, "b1", "b2")


def test_a_client_that_came_with_no_controller_is_reset_when_the_switch_has_rebooted(rig):
    lab = rig.lab
    wait_for_switch_to_place(lab, rig.primary())
    faults = [lab.inject("kill", "c1")]
    with lab.inside("h1"):
        waiting = socket.create_connection((str(VIRTUAL_IP), 1883), 30)
    with waiting:
        faults.append(lab.inject("kill", "s1"))
        since = time.monotonic_ns()
        for fault in faults:
            fault.heal()
        with pytest.raises(ConnectionResetError):
            waiting.recv(1)
    wait_until_whole(lab, since, "b1", "b2")


def test_a_mosquitto_that_restarted_waits_for_the_standby_that_has_what_it_did_not_save(rig):
    lab, mailbox = rig.lab, Mailbox(rig)
    primary, since = mailbox.fill(), time.monotonic_ns()
    faults = [lab.inject("freeze", "c1"), lab.inject("kill", primary)]
    lab.wait_until(lambda: not lab.component(Mosquitto).answers(primary), "the broker's end")
    cut = lab.inject("link-down", f"{other(primary)}-s1")
    faults[0].heal()
    lab.wait_until(lambda: not lab.serving(), "both evictions")
    faults[1].heal()
    assert f"until {other(primary)} can" in lab.wait_for("warning", after=since, by="c1")["text"]
    cut.heal()
    wait_until_whole(lab, since, "b1", "b2")
    assert mailbox.read() == mailbox.sent


def test_a_controller_that_stops_in_order_evicts_nobody_as_it_goes(rig):
    lab, since = rig.lab, time.monotonic_ns()
    lab.inject("restart", "c1")
    back = lab.wait_for("controller-ready", after=since)["t"]
    lab.wait_for("controller-active", after=since)
    assert not [event for event in lab.journal.seen("broker-evicted") if since < event["t"] < back]
    lab.wait_until(lambda: lab.serving() == ["b1", "b2"], "both brokers")


def test_with_no_controller_the_primary_takes_new_clients_until_it_restarts(rig, monkeypatch):
    lab, mailbox = rig.lab, Mailbox(rig)
    primary = mailbox.fill()
    wait_for_switch_to_place(lab, primary)
    controller, since = lab.inject("kill", "c1"), time.monotonic_ns()
    monkeypatch.setattr(rig, "expects_controller", False)
    client = rig.connect()
    client.send(mailbox.name, "late")
    assert lab.frontend.broker_of("h1") == primary
    client.leave()

    lab.inject("kill", primary).heal()
    lab.wait_until(lambda: lab.component(Mosquitto).answers(primary), "the broker")
    lab.wait_until(lambda: not is_vouched_for(lab, primary), "its listener to notice")
    with lab.inside("h1"), pytest.raises(TimeoutError):
        socket.create_connection((str(VIRTUAL_IP), 1883), 0.3)
    controller.heal()
    wait_until_whole(lab, since, primary)
    assert mailbox.read() == [*mailbox.sent, "late"]


def test_what_a_restart_took_is_merged_back_from_a_standby_whose_listener_died_too(rig):
    lab, mailbox = rig.lab, Mailbox(rig)
    primary = mailbox.fill()
    lab.settle()
    since, paused = time.monotonic_ns(), lab.inject("freeze", "c1")
    faults = [lab.inject("kill", primary), lab.inject("kill", f"listener-of:{other(primary)}")]
    paused.heal()
    faults[1].heal()
    lab.wait_until(lambda: not lab.serving(), "both evictions")
    faults[0].heal()
    lab.wait_for("listener-merged", after=since, broker=primary)
    wait_until_whole(lab, since, "b1", "b2")
    assert sorted(mailbox.read()) == mailbox.sent


def test_what_promote_gave_up_is_saved_and_can_be_published_again(rig):
    lab, mailbox = rig.lab, Mailbox(rig)
    primary = mailbox.fill()
    cut = rig.fail("link-down", other(primary))
    mailbox.fill()
    faults = [lab.inject("link-down", primary), lab.inject("kill", f"listener-of:{primary}")]
    lab.wait_until(lambda: not lab.serving(), "the last eviction")
    since = time.monotonic_ns()
    cut.heal()
    assert f"promote {other(primary)}" in lab.wait_for("warning", after=since, by="c1")["text"]
    lab.component(VirtualIp).command("promote", other(primary))
    lab.wait_for("broker-serving", after=since)
    assert mailbox.read() == mailbox.sent[:5]
    for fault in faults:
        fault.heal()
    wait_until_whole(lab, since, primary)
    [saved] = (lab.private / f"listener-{primary}").glob("saved-*.jsonl")
    assert lab.run("h1", [*BROKERLAB, "republish", str(saved)]).returncode == 0
    assert mailbox.read() == mailbox.sent
