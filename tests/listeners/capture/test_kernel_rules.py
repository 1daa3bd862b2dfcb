"""What a broker's kernel does with no listener running: refusing protocols, and forwarding."""

import contextlib
import socket
import time
from ipaddress import IPv4Address
from types import SimpleNamespace

import pytest

import brokerlab
from brokerlab.formats.control import TRUSTED_DSCP
from brokerlab.listeners.capture import admission, forwarding, kernel_table
from brokerlab.listeners.capture.ring import Ring
from brokerlab.listeners.capture.vouching import Vouching
from brokerlab.protocols import chain
from brokerlab.protocols.packets import ACK, ETH_IP, SYN, End, Segment
from brokerlab.testbed.host.processes import wait_until
from brokerlab.testbed.network.network import Network

pytestmark = pytest.mark.root

PORTS = {"amqp": 5672, "mqtt": 1883}
AMQP, START = b"AMQP\x00\x00\x09\x01", b"\x01\x00\x00\x00"
AMQP_1, SASL = b"AMQP\x00\x01\x00\x00", b"AMQP\x03\x01\x00\x00"
CONNECT, CONNACK, AUTH = b"\x10\x0c\x00\x04MQTT", b"\x20\x02\x00\x00", b"\xf0\x02\x18\x00"
TLS = b"\x16\x03\x01\x02\x00\x01\x00\x01"


def config(network, protocol="amqp"):
    """h1 stands for the virtual IP."""
    address = network.topology.address("h1")
    return SimpleNamespace(
        virtual_ip=address, protocol=protocol, port=PORTS[protocol], interface="b1-eth0"
    )


@pytest.fixture(scope="module")
def network():
    with Network(brokerlab.star(clients=2, brokers=1)) as network:
        network.ovs.learn()
        for protocol in [*PORTS] * 2:
            settings = config(network, protocol)
            with (
                network.inside("b1"),
                admission.installed(settings),
                forwarding.installed(settings),
            ):
                pass
        yield network


@contextlib.contextmanager
def connected(network, protocol, host="h1"):
    address = network.topology.address("b1"), PORTS[protocol]
    with network.inside("b1"):
        server = socket.create_server(address)
    with network.inside(host):
        client = socket.create_connection(address, 10)
    with server, client, server.accept()[0] as broker:
        broker.settimeout(10)
        yield client, broker


def passes(sender, receiver, data):
    sender.sendall(data)
    return receiver.recv(100) == data


@pytest.mark.parametrize(
    ("protocol", "first"),
    [("amqp", TLS), ("amqp", AMQP_1), ("amqp", SASL + b"more"), ("mqtt", TLS), ("mqtt", b"G")],
)
def test_a_foreign_protocol_is_reset_before_the_broker_has_a_byte(network, protocol, first):
    with connected(network, protocol) as (client, broker):
        client.sendall(first)
        with pytest.raises(ConnectionResetError):
            client.recv(1)
        broker.setblocking(False)
        with pytest.raises(BlockingIOError):
            broker.recv(1)


@pytest.mark.parametrize(
    ("protocol", "pieces", "answer"),
    [("mqtt", [CONNECT], AUTH), ("amqp", [SASL[:3], SASL[3:]], SASL)],
)
def test_a_foreign_answer_reaches_the_client_as_a_reset(network, protocol, pieces, answer):
    with connected(network, protocol) as (client, broker):
        assert all(passes(client, broker, piece) for piece in pieces)
        broker.sendall(answer)
        with pytest.raises(ConnectionResetError):
            client.recv(1)


@pytest.mark.parametrize(
    ("protocol", "first", "answer"), [("amqp", AMQP, START), ("mqtt", CONNECT, CONNACK)]
)
def test_after_a_plain_opening_any_bytes_pass(network, protocol, first, answer):
    with connected(network, protocol) as (client, broker):
        assert passes(client, broker, first) and passes(broker, client, answer)
        for data in (TLS, AMQP_1, AUTH):
            assert passes(client, broker, data) and passes(broker, client, data)


def test_a_connection_that_is_not_the_virtual_ips_is_left_alone(network):
    with connected(network, "amqp", "h2") as (client, broker):
        assert passes(client, broker, TLS) and passes(broker, client, TLS)


def test_answers_are_marked_from_the_listeners_word_until_a_refusal_or_its_withdrawal(network):
    vouching = Vouching(config(network))

    def is_marked():
        with network.inside("h1"):
            seen = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_TCP)
        with seen, connected(network, "amqp"):
            while not (packet := seen.recv(100))[33] & SYN:
                pass
            return packet[1] >> 2 == TRUSTED_DSCP

    def vouch_for(process):
        with network.inside("b1"):
            vouching.vouch_for(process)
        wait_until(lambda: is_marked() == bool(process), "the rule to change", 10)

    assert not is_marked()
    vouch_for(1)
    with network.inside("h1"), pytest.raises(ConnectionRefusedError):
        socket.create_connection((network.topology.address("b1"), PORTS["amqp"]), 10)
    assert not is_marked()
    vouch_for(2)
    vouch_for(0)


def test_a_tagged_frame_is_captured_once_and_sent_back_even_after_a_flush(network, monkeypatch):
    monkeypatch.setattr(kernel_table, "CHECK_EVERY_S", 0.05)
    settings, mac = config(network), network.topology.uplink("b1").near.mac
    segment = Segment(
        End(chain.tag(1), settings.virtual_ip, 2000), End(mac, "10.0.0.77", 5672), ACK
    )
    with network.inside("h1"):
        wire = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
        wire.bind(("h1-eth0", ETH_IP))
        wire.settimeout(10)

    def is_sent_back():
        wire.send(segment.frame())
        deadline, expected = time.monotonic() + 10, chain.returned(segment.frame(), mac)
        while time.monotonic() < deadline:
            if wire.recv(2000) == expected:
                return True
        return False

    with wire, network.inside("b1"):
        address = IPv4Address(settings.virtual_ip)
        with contextlib.closing(Ring("b1-eth0", address, 5672)) as capture:
            assert is_sent_back()
            assert (capture.read(), capture.dropped()) == ([segment.packet()], 0)
        with forwarding.installed(settings):
            network.run(
                "b1", ["nft", "flush", "table", "netdev", "brokerlab_chain_" + b"b1-eth0".hex()]
            )
            wait_until(
                lambda: "fwd" in network.run("b1", ["nft", "list", "ruleset"]).stdout, "it", 10
            )
        assert is_sent_back()
