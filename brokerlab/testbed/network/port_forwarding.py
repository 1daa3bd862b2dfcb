"""The only ways between a sealed lab and the machine, each on loopback and opened on request."""

import socket
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from brokerlab.testbed.network import tcp_relay
from brokerlab.testbed.network.network import OUTSIDE

if TYPE_CHECKING:
    from brokerlab.testbed.lab import Lab

_LOOPBACK = "127.0.0.1"


def reach_out(lab: "Lab", ports: Sequence[int]) -> None:
    """Make these ports of the machine's loopback appear on the loopback of every client."""
    doors: dict[socket.socket, tuple[str, int]] = {}
    for host in lab.topology.clients:
        with lab.inside(host):
            doors |= {
                socket.create_server((_LOOPBACK, port)): (_LOOPBACK, port) for port in set(ports)
            }
    _relay(lab, OUTSIDE, doors, "reach")


def let_in(lab: "Lab", host: str, destination: tuple[str, int]) -> tuple[str, int]:
    """A port of the machine's loopback whose connections a host carries on to a destination."""
    with lab.inside(OUTSIDE):
        door = socket.create_server((_LOOPBACK, 0))
    address: tuple[str, int] = door.getsockname()
    _relay(lab, host, {door: destination}, f"door-{address[1]}")
    return address


def _relay(
    lab: "Lab", host: str, doors: Mapping[socket.socket, tuple[str, int]], name: str
) -> None:
    routes = [f"{door.fileno()}:{address}:{port}" for door, (address, port) in doors.items()]
    argv = [sys.executable, "-IS", tcp_relay.__file__, *routes]
    lab.network.start(host, argv, name=name, descriptors=[door.fileno() for door in doors])
    for door in doors:
        door.close()
