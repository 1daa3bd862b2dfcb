"""The handover app as it is deployed: on an ordinary network, with no radio and no agents."""

import socket

import pytest
import yaml

import brokerlab
from brokerlab.controller_apps.handover import ports
from brokerlab.formats.events.journal import Journal
from brokerlab.nodes.messages import decode, encode
from brokerlab.testbed.components.component import BROKERLAB
from brokerlab.testbed.host.processes import run_tool, wait_until
from brokerlab.testbed.network.network import Network

pytestmark = pytest.mark.root

ADDRESS = "10.0.0.99"


def test_it_maps_remaps_and_reports_a_port_by_itself(tmp_path):
    topology = brokerlab.star(clients=1, brokers=2)
    gateways = {
        name: {"address": topology.address(name), "mac": link.near.mac, "port": link.far.port}
        for name in ("b1", "b2")
        for link in [topology.uplink(name)]
    }
    events, config = tmp_path / "events.jsonl", tmp_path / "controller.yaml"
    handover = {"address": ADDRESS, "gateways": gateways}
    config.write_text(yaml.safe_dump({"events": str(events), "handover": handover}))
    events.touch()
    journal = Journal(events)

    with Network(topology) as network:

        def udp(host, port):
            with network.inside(host):
                handle = socket.socket(type=socket.SOCK_DGRAM)
            handle.bind(("", port))
            handle.settimeout(20)
            return handle

        network.start(None, [*BROKERLAB, "controller", config], name="controller")
        wait_until(lambda: journal.seen("controller-ready"), "the controller", 60, network.check)
        network.ovs.connect(["tcp:127.0.0.1:6653"])
        for event in ("handover-ready", "switch-ready"):
            wait_until(lambda event=event: journal.seen(event), event, 60, network.check)
        with udp("h1", 5000) as sensor:
            for term, leader in enumerate(gateways, 1):
                bind = encode("bind", leader=leader, term=term, boot=0)
                sensor.sendto(bind, (ADDRESS, ports.APP_PORT))
                assert decode(sensor.recv(99))[1]["leader"] == leader
                # The switch's cache outlives a rule by a moment, which a sensor's resends cover.
                run_tool("ovs-appctl", "revalidator/purge")
                with udp(leader, ports.READINGS_PORT) as gateway:
                    sensor.sendto(b"reading", (ADDRESS, ports.READINGS_PORT))
                    gateway.sendto(leader.encode(), gateway.recvfrom(99)[1])
                assert sensor.recvfrom(99) == (leader.encode(), (ADDRESS, ports.READINGS_PORT))
        with udp("b1", ports.CONTROL_PORT) as successor:
            network.links.cut(network.links.cables("b2"), 1)
            assert decode(successor.recv(99)) == ("down", {"gateway": "b2"})
