"""The `reset` fault: every TCP connection between a host and another ends in a reset."""

import time

from brokerlab.testbed.context import Context
from brokerlab.testbed.faults import virtual_ip
from brokerlab.testbed.host import sockets
from brokerlab.testbed.host.sockets import TcpSocket
from brokerlab.testbed.network.network import MANAGEMENT_ADDRESS

_CROSSING_S = 0.25
"""How long the resets may take to reach the host."""


def reset(context: Context, host: str) -> None:
    """The end that accepted a connection is aborted, so the end that opened it gets a real reset.

    Where none arrives, since the other host is out of reach, the host's own end is aborted too.
    """
    local = {*context.topology.addresses(host), MANAGEMENT_ADDRESS}
    with context.inside(host):
        own = sockets.listed()
        ports = {each.local[1] for each in own if each.is_listening}
        connections = [each for each in own if _leaves_host(each, local)]
        sockets.abort(each for each in connections if each.local[1] in ports)
    opened = {each for each in connections if each.local[1] not in ports}
    translated = virtual_ip.broker_ends(context) if opened else {}
    far_ends = {translated.get(each.local, (each.peer, each.local)) for each in opened}
    addresses = {local[0] for local, _ in far_ends}
    for server in context.topology.hosts:
        if addresses.intersection(context.topology.addresses(server)):
            with context.inside(server):
                listed = sockets.listed()
                sockets.abort(each for each in listed if (each.local, each.peer) in far_ends)
    deadline = time.monotonic() + _CROSSING_S
    with context.inside(host):
        while (opened := opened.intersection(sockets.listed())) and time.monotonic() < deadline:
            time.sleep(0.002)
        sockets.abort(opened)


def _leaves_host(end: TcpSocket, local: set[str]) -> bool:
    """Whether it is a connection over the lab's links, and not the management link or loopback."""
    peer = end.peer[0]
    return end.is_open and not (peer.startswith("127.") or peer in local)
