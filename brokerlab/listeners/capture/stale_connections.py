"""Ending connections of the local broker that the listener cannot follow.

They are left over from before an eviction, or older than the listener. Linux takes a reset only
at the sequence number that it expects; data outside its window draws an ACK that names it.
"""

import asyncio
import random
import socket
import time
from collections.abc import Callable

import psutil

from brokerlab.formats.listener_config import ListenerConfig
from brokerlab.listeners.capture.raw_socket import FIRST_CLIENT_PORT, Capture
from brokerlab.listeners.replica import Diverged
from brokerlab.protocols.packets import End, Segment
from brokerlab.protocols.tcp import ACK, BROKER, CRAFTED_TTL, RST, parse

PATIENCE_S = 5.0
ROUND_S = 0.02

_OPEN = (psutil.CONN_ESTABLISHED, psutil.CONN_CLOSE_WAIT)


def client_ports(config: ListenerConfig) -> set[int]:
    """The ports of the virtual IP that have a connection to the local broker."""
    return {
        found.raddr.port
        for found in psutil.net_connections("tcp")
        if found.status in _OPEN and found.raddr and found.laddr
        if found.laddr.port == config.port and found.raddr.port >= FIRST_CLIENT_PORT
        if found.raddr.ip.removeprefix("::ffff:") == str(config.virtual_ip)
    }


def _end(config: ListenerConfig, ports: set[int]) -> None:
    own, virtual = config.brokers[config.broker].address, str(config.virtual_ip)
    broker = End("", str(own), config.port)
    capture = Capture(config.interface, config.virtual_ip, config.port)
    with socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW) as raw:

        def to_broker(port: int, flags: int, seq: int, size: int = 0) -> None:
            segment = Segment(End("", virtual, port), broker, flags, seq, size=size)
            raw.sendto(segment.packet(CRAFTED_TTL), (broker.ip, 0))

        def to_client(port: int, seq: int) -> None:
            raw.sendto(Segment(broker, End("", virtual, port), RST, seq).packet(), (virtual, 0))

        try:
            for port in ports:
                to_broker(port, ACK, random.getrandbits(32), size=1)
            time.sleep(ROUND_S)
            for packet in capture.read(1 << 20):
                seen = parse(packet, config.port)
                if seen and seen.side == BROKER and not seen.flags & RST:
                    address, port = divmod(seen.flow_key, 1 << 16)
                    if address == int(own) and port in ports and not seen.payload:
                        to_client(port, seen.seq)
                        to_broker(port, RST, seen.ack)
        finally:
            capture.close()


async def end_stale_connections(
    config: ListenerConfig, followed: Callable[[], set[int]] = set
) -> int:
    """End every connection whose port is not among `followed()`, and return how many."""
    deadline, ended = time.monotonic() + PATIENCE_S, set()
    while ports := await asyncio.to_thread(client_ports, config) - followed():
        if time.monotonic() > deadline:
            raise Diverged(f"{len(ports)} old connections to its broker will not end")
        ended |= ports
        try:
            await asyncio.to_thread(_end, config, ports)
        except OSError as error:
            raise Diverged(f"it cannot end old connections: {error.strerror}") from None
    return len(ended)
