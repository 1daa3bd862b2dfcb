"""The only ways between a lab and the machine, each on loopback and opened on request."""

import socket
import sys
from collections.abc import Mapping, Sequence

from brokerlab.testbed.network import tcp_relay
from brokerlab.testbed.network.network import OUTSIDE, Network

_LOOPBACK = "127.0.0.1"


def reach_out(network: Network, ports: Sequence[int]) -> None:
    """Make these ports of the machine's loopback appear on the loopback of every client."""
    forward(network, network.topology.clients, OUTSIDE, ports, "reach")


def forward(
    network: Network, hosts: Sequence[str | None], to: str | None, ports: Sequence[int], name: str
) -> None:
    """Carry connections to these ports of each host's loopback on to the loopback of `to`."""
    forwards: dict[socket.socket, tuple[str, int]] = {}
    for host in hosts:
        with network.inside(host):
            forwards |= {
                socket.create_server((_LOOPBACK, port)): (_LOOPBACK, port) for port in set(ports)
            }
    if forwards:
        _relay(network, to, forwards, name)


def let_in(network: Network, host: str, destination: tuple[str, int]) -> tuple[str, int]:
    """A port of the machine's loopback whose connections a host carries on to a destination."""
    with network.inside(OUTSIDE):
        server = socket.create_server((_LOOPBACK, 0))
    address: tuple[str, int] = server.getsockname()
    _relay(network, host, {server: destination}, f"forward-{address[1]}")
    return address


def _relay(
    network: Network, host: str | None, forwards: Mapping[socket.socket, tuple[str, int]], name: str
) -> None:
    routes = [f"{server.fileno()}:{address}:{port}" for server, (address, port) in forwards.items()]
    argv = [sys.executable, "-IS", tcp_relay.__file__, *routes]
    network.start(host, argv, name=name, descriptors=[server.fileno() for server in forwards])
    for server in forwards:
        server.close()
