"""Several switches with loops, and the policy that the switch carries out, with real packets."""

import contextlib
import time
from collections import Counter

import pytest

import brokerlab
from tests.controller_apps.rig import running

pytestmark = pytest.mark.root


def connect_many(stack, rig, count, host="h1"):
    return [stack.enter_context(rig.connect(host)) for _ in range(count)]


def quiet_bytes(rig):
    """What the links carry around one broadcast. A loop would make it megabytes."""
    before = sum(rig.network.link_bytes().values())
    rig.network.run("h1", ["ping", "-c1", "-w1", "10.0.9.9"])
    return sum(rig.network.link_bytes().values()) - before


class TestRing:
    """b1 is on s1, b2 on s2, h1 on s3 and h2 on s4."""

    @pytest.fixture(scope="class")
    @classmethod
    def rig(cls):
        with running(brokerlab.ring(), policy="primary") as rig:
            yield rig

    def test_a_broadcast_does_not_loop(self, rig):
        assert quiet_bytes(rig) < 500_000
        assert rig.network.run("h1", ["ping", "-c1", "-w20", "h2"]).returncode == 0

    @pytest.mark.parametrize("do", ["link-down", "blackhole"])
    def test_a_connection_survives_the_loss_of_the_link_that_it_uses(self, rig, do):
        with rig.connect("h2") as client:
            assert client.broker == "b1"
            rig.wait_switched(client, "s4")
            before = rig.network.link_bytes()
            assert client.echoes(bytes(60_000))
            assert rig.network.link_bytes()["s4-s1"] - before["s4-s1"] > 120_000
            with rig.fault(do, "s4-s1") as start:
                assert client.echoes()
            rig.wait_for("link-found", start)
            assert client.echoes()
        assert not rig.events("broker-evicted", start)
        assert quiet_bytes(rig) < 500_000

    def test_a_restarted_controller_interrupts_nothing(self, rig):
        with rig.connect() as client:
            with rig.fault("kill", "c1") as start:
                assert client.echoes()
            rig.until(
                lambda: client.echoes() and len(rig.events("switch-ready", start)) == 4, "switches"
            )
            assert client.echoes()
        assert not rig.events("broker-evicted", start) + rig.events("link-lost", start)
        rig.wait_no_connection_rules()

    def test_a_split_keeps_one_side_and_resets_the_others_clients(self, rig):
        with rig.connect("h2") as near, rig.connect("h2") as also, rig.connect("h1") as far:
            with rig.fault("link-down", "s1-s2") as start, rig.fault("link-down", "s3-s4"):
                assert far.is_ended()
                assert near.echoes()
                assert also.echoes()
                assert rig.wait_for("broker-evicted", start, broker="b2")["cause"] == "split"
                with pytest.raises(ConnectionRefusedError):
                    rig.connect("h1")
            rig.wait_serving()
        with rig.connect("h1") as back:
            assert back.echoes()

    def test_a_switch_that_loses_its_controller_keeps_serving(self, rig):
        ovs = rig.network.ovs
        with rig.connect("h2") as client:
            start, target = time.monotonic_ns(), ovs.vsctl("get-controller", "s1").strip()
            ovs.vsctl("set", "controller", "s1", 'target="tcp:127.0.0.1:7999"')
            rig.wait_for("switch-lost", start)
            time.sleep(1)  # the fault itself: longer than a link may be silent
            assert client.echoes()
            ovs.vsctl("set", "controller", "s1", f'target="{target}"')
            rig.wait_for("switch-ready", start)
            assert client.echoes()
        assert not rig.events("broker-evicted", start) + rig.events("link-lost", start)

    def test_a_switch_that_dies_with_its_carriers_up_is_failed_over(self, rig):
        with rig.connect("h2") as client:
            assert client.broker == "b1"
            rig.network.ovs.remove_bridge("s1")
            assert client.is_ended()
        with rig.connect("h2") as client:
            assert client.broker == "b2"
            rig.network.ovs.add_bridges(["s1"])
            rig.wait_serving()
            assert client.echoes()


def test_a_fat_tree_fails_over_between_pods():
    with running(brokerlab.fat_tree(), policy="least-connections") as rig:
        rig.until(lambda: len(rig.events("link-found")) >= 32, "every link")
        assert len(rig.events("link-found")) == 32
        assert quiet_bytes(rig) < 2_000_000
        with rig.connect() as one, rig.connect("h2") as two, rig.fault("link-down", one.broker):
            assert one.is_ended()
            assert two.echoes()
            with rig.connect() as again:
                assert again.broker == two.broker
        rig.wait_no_connection_rules()


def test_hash_places_connections_with_no_controller():
    """h1 shares its switch with no broker, and h2 shares b1's."""
    with running(brokerlab.ring(brokers=3), policy="hash", weights={"b1": 2}) as rig:
        with contextlib.ExitStack() as stack:
            clients = connect_many(stack, rig, 20)
            with rig.fault("kill", "c1") as start:
                # So many that some must draw a port that is taken.
                clients += connect_many(stack, rig, 400) + connect_many(stack, rig, 400, "h2")
                assert all(client.echoes() for client in clients)
            shares = Counter(client.broker for client in clients)
            assert shares["b1"] > 1.4 * max(shares["b2"], shares["b3"]) > 0
            switches = len(rig.topology.switches)
            rig.until(lambda: len(rig.events("switch-ready", start)) == switches, "the switches")
            with rig.fault("link-down", "b2"):
                assert all(client.is_ended() for client in clients if client.broker == "b2")
                assert all(client.echoes() for client in clients if client.broker != "b2")
                assert {client.broker for client in connect_many(stack, rig, 60)} == {"b1", "b3"}
        for _ in range(10):
            with rig.connect(source_port=20001) as client:
                assert client.echoes()
                client.abort()
        rig.wait_no_connection_rules()
        assert not rig.events("warning")
