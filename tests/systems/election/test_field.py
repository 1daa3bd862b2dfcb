"""One small field on real packets. g1 and g2 share n1 to n3; g3 has n4; n5 hears nobody."""

import contextlib
import socket
import time

import pytest

import brokerlab
from brokerlab.controller_apps.handover import ports
from brokerlab.nodes.messages import decode
from brokerlab.systems.election.agents import addresses
from brokerlab.systems.election.events import BrokersLost
from brokerlab.testbed.examples import EXAMPLES

pytestmark = pytest.mark.root

SITES = {"gateway": [0, 50, 400], "sensor": [20, 30, 100, 450, 1000]}
TIMERS = {"wait": "200ms", "heartbeat": "100ms", "beacon": "200ms"}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    positions = tmp_path_factory.mktemp("field") / "sites.csv"
    rows = [f"{kind},{x},0\n" for kind, xs in SITES.items() for x in xs]
    positions.write_text("kind,x,y\n" + "".join(rows))
    with brokerlab.Lab(brokerlab.sensor_field(positions=positions, brokers=1)) as lab:
        yield lab


def udp(lab, host, port):
    with lab.inside(host):
        handle = socket.socket(type=socket.SOCK_DGRAM)
    handle.bind(("", port))
    handle.settimeout(10)
    return handle


@pytest.mark.parametrize(
    ("receiver", "shut_out", "admitted"),
    [
        ("g1", [("n4", "g1"), ("n4", "*"), ("g3", "*gateways"), ("n1", "*sensors")], ("n3", "g1")),
        ("n3", [("g3", "n3"), ("g3", "*"), ("n4", "n3"), ("h1", "n3")], ("g1", "*sensors")),
        ("g3", [("g1", "*"), ("n5", "g3"), ("n5", "*")], ("g1", "g3")),
    ],
)
def test_the_switch_enforces_range_and_gateways_have_a_wire(lab, receiver, shut_out, admitted):
    with udp(lab, receiver, 9000) as ear:
        for sender, to in (*shut_out, admitted, admitted):
            with udp(lab, sender, 0) as mouth:
                mouth.sendto(f"{sender} {to}".encode(), (addresses.address_of(to), 9000))
        assert [tuple(ear.recv(99).decode().split()) for _ in range(2)] == [admitted] * 2


def test_the_switch_leads_readings_to_the_leader_and_fences_the_deposed(lab):
    with contextlib.ExitStack() as stack:
        sensor = stack.enter_context(udp(lab, "n1", ports.CONTROL_PORT))
        gateways = {g: stack.enter_context(udp(lab, g, ports.READINGS_PORT)) for g in ("g1", "g2")}
        for term, leader in enumerate(gateways, 1):
            bind = f'["bind", {{"leader": "{leader}", "term": {term}, "boot": 0}}]'
            sensor.sendto(bind.encode(), (addresses.GATEWAY_ADDRESS, ports.APP_PORT))
            assert decode(sensor.recv(99))[1]["leader"] == leader
        sensor.sendto(b"reading", (addresses.GATEWAY_ADDRESS, ports.READINGS_PORT))
        _, source = gateways["g2"].recvfrom(99)
        for name in ("g1", "g2", "g2"):
            gateways[name].sendto(name.encode(), source)
        answer = b"g2", (addresses.GATEWAY_ADDRESS, ports.READINGS_PORT)
        assert [sensor.recvfrom(99) for _ in range(2)] == [answer] * 2


@pytest.mark.parametrize("profile", ["thesis", f"{EXAMPLES}/own/election.py:FirstHeard"])
def test_other_algorithms_run_on_the_same_agents(lab, profile):
    with brokerlab.Field(lab, profile=profile) as field:
        field.elect()
        assert field.settle()
        leaders = field.leaders()
    assert leaders["n1"] in ("g1", "g2")
    assert (leaders["n4"], leaders["n5"]) == ("g3", None)


def hands_over_without_brokers(lab, field):
    """The leader of n1 loses its route to the brokers, and later gets it back."""
    leader, route = field.leaders()["n1"], ["blackhole", f"{lab.address}/32"]
    [successor] = {"g1", "g2"} - {leader}
    since = time.monotonic_ns()
    lab.run(leader, ["ip", "route", "add", *route]).check_returncode()
    try:
        lab.wait_for("sensor-bound", after=since, sensor="10.3.0.1", leader=successor, timeout=20)
    finally:
        lab.run(leader, ["ip", "route", "del", *route]).check_returncode()
    lab.wait_for("brokers-regained", after=since, by=leader)


def test_a_thesis_leader_that_loses_only_its_brokers_hands_over(lab):
    options = TIMERS | {"candidacy": 0, "deviation": 1}
    with brokerlab.Field(lab, profile="thesis", options=options, readings={"rate": 20}) as field:
        # A thesis leader has a vice only if each of the two has a sensor of its own.
        field.move({"n2": (-80, 0), "n3": (130, 0)})
        try:
            field.elect()
            assert field.settle(30)
            field.start_readings()
            hands_over_without_brokers(lab, field)
        finally:
            field.move({"n2": (30, 0), "n3": (100, 0)})


class TestCoverage:
    @pytest.fixture(scope="class")
    @staticmethod
    def field(lab):
        with brokerlab.Field(lab, options=TIMERS, readings={"rate": 20}) as field:
            field.elect()
            assert field.settle(30)
            field.start_readings()
            yield field

    def test_it_wakes_one_gateway_for_each_group(self, field):
        census = field.census()
        assert (len(census.awake), census.orphans, census.unreachable) == (2, [], ["n5"])

    @pytest.mark.parametrize(
        "do", ["freeze", "blackhole", "link-down", "kill", "partition", "drain"]
    )
    def test_readings_are_acknowledged_again_after_each_fault(self, lab, field, do):
        fault = lab.inject(do, "leader-of:n1")
        [heir] = {"g1", "g2"} - {fault.target}
        bound = lab.wait_for("sensor-bound", after=fault.t, sensor="10.3.0.1", leader=heir)

        def acknowledged():
            return any(
                batch["t"] - 1000 * age > bound["t"]
                for batch in lab.journal.seen("confirmed")
                if batch["by"] == "n1"
                for age in batch["age_us"]
            )

        lab.wait_until(acknowledged, "an acknowledged reading", 20)
        assert field.leaders()["n1"] == heir
        fault.heal()
        if do in ("kill", "drain"):
            lab.wait_for("uplink-ready", after=fault.t, by=fault.target)
        assert field.settle(30)

    def test_a_leader_that_loses_only_its_brokers_hands_over(self, lab, field):
        hands_over_without_brokers(lab, field)
        assert field.settle(30)

    def test_no_leader_resigns_while_every_gateway_has_lost_the_broker(self, lab, field):
        fault = lab.inject("freeze", "b1")
        time.sleep(2)  # Twice a gateway's patience: the test is that nothing happens.
        resigned = [e for e in lab.journal.events(BrokersLost) if e.t > fault.t]
        fault.heal()
        assert resigned == []
        assert field.settle(30)

    def test_a_sensor_that_moves_is_taken_in(self, lab, field):
        field.move({"n5": (350, 0)})
        lab.wait_until(lambda: field.leaders()["n5"] == "g3", "n5 to follow g3", 20)
