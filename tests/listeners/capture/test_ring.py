"""The capture ring, on the loopback interface of a network namespace of its own."""

import contextlib
import select
import socket
from ipaddress import IPv4Address

import pytest

from brokerlab.listeners.capture import raw_socket, ring
from brokerlab.protocols.packets import ACK, End, Segment
from brokerlab.testbed.host import syscalls

pytestmark = pytest.mark.root

CLIENT, BROKER = (
    End("00:00:00:00:00:00", "10.0.0.100", 2000),
    End("02:00:00:00:00:01", "10.0.0.1", 1),
)
SLOTS = 80
_IGNORE_OUTGOING = 23


@pytest.fixture
def wire(monkeypatch):
    """A ring of two blocks, and what sends it segments of given sizes and returns the packets."""
    monkeypatch.setattr(ring, "BLOCKS", 2)
    monkeypatch.setattr(raw_socket, "BUFFER_BYTES", 200_000)
    with syscalls.network_namespace(None), contextlib.ExitStack() as stack:
        syscalls.set_interface("lo", up=True)
        capture = ring.Ring("lo", IPv4Address(CLIENT.ip), BROKER.port)
        stack.callback(capture.close)
        with socket.fromfd(capture.fileno(), socket.AF_PACKET, socket.SOCK_DGRAM) as same:
            same.setsockopt(raw_socket.SOL_PACKET, _IGNORE_OUTGOING, 1)  # or each comes twice
        sender = stack.enter_context(socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0))

        def send(sizes):
            segments = [Segment(CLIENT, BROKER, ACK, n, size=size) for n, size in enumerate(sizes)]
            for segment in segments:
                sender.sendto(segment.frame(), ("lo", 0))
            return [segment.packet() for segment in segments]

        yield capture, send


def test_packets_of_any_size_come_whole_and_in_order_round_after_round(wire):
    capture, send = wire
    for _ in range(4):
        sent = send([0, 1460, 60_000, *range(1500, 1530), 9000, 1])
        assert capture.read(3) + capture.read() == sent
    assert (capture.read(), capture.dropped()) == ([], 0)


@pytest.mark.parametrize("sizes", [[100] * (SLOTS + 7), [60_000] * 20], ids=["ring", "socket"])
def test_whatever_finds_no_room_is_counted(wire, sizes):
    capture, send = wire
    sent, read = send(sizes), capture.read()
    assert 0 < len(read) < len(sent) and read == sent[: len(read)]
    assert capture.dropped() == len(sent) - len(read)
    assert (send(sizes[:2]), capture.dropped()) == (capture.read(), 0)


def test_a_link_that_was_down_leaves_it_quiet_and_working(wire):
    capture, send = wire
    for is_up in (False, True):
        syscalls.set_interface("lo", up=is_up)
    assert capture.read() == [] and not any(select.select([capture], [], [], 0))
    assert send([1, 9000]) == capture.read()
