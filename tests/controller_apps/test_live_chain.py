"""The chain on real switches in a ring, with each broker on a switch of its own."""

import time

import pytest

from brokerlab.benchmarks.overlapping.clients import Publisher
from brokerlab.benchmarks.overlapping.tally import Tally
from brokerlab.testbed.lab import Lab
from brokerlab.topologies.topology import Topology
from tests.scenarios.patience import PROBES

pytestmark = pytest.mark.root


def ring():
    topology = Topology()
    for number in range(1, 5):
        topology.add_switch(f"s{number}")
    for number in range(1, 5):
        topology.add_link(f"s{number}", f"s{number % 4 + 1}")
    for number in range(1, 4):
        topology.add_host(f"b{number}", "broker", f"s{number}")
    topology.add_host("h1", "client", "s4")
    return topology


def test_with_no_controller_a_confirm_needs_each_standbys_kernel_and_not_its_listener():
    with Lab(ring(), broker="mosquitto", probes=PROBES) as lab:
        tally = Tally()
        publisher = Publisher(lab, "h1", "q", tally, 100)

        def wait_for_confirms():
            before = len(tally.confirmed)
            lab.wait_until(lambda: len(tally.confirmed) > before + 5, "confirms", 30)

        publisher.start()
        wait_for_confirms()
        standby = next(
            name for name in lab.topology.brokers if name != lab.frontend.broker_of("h1")
        )
        controller = lab.inject("kill", "c1")
        lab.inject("kill", f"listener-of:{standby}")
        wait_for_confirms()

        assert lab.run(standby, ["nft", "flush", "ruleset"]).returncode == 0
        flushed = time.monotonic()
        time.sleep(0.5)
        assert publisher.answered_at < flushed

        controller.heal()
        wait_for_confirms()
        publisher.pause()
        assert standby not in lab.serving()
        assert publisher.connections_lost == 0
        lab.wait_until(lambda: not publisher.is_connected, "the publisher to stop")
