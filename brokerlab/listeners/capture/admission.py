"""The kernel's rules that reset a connection whose protocol cannot be replicated.

They look at the first bytes in each direction, before the other end has them, and need no running
listener. A client must begin as plain AMQP 0-9-1 or MQTT does, which TLS, AMQP 1.0 and WebSockets
do not. The broker must answer with a method frame or a CONNACK. That stops MQTT's AUTH exchange,
and a foreign header that came a byte at a time.

Bodies may hold any bytes, so a segment is judged only at a connection's first sequence number.
Two sets hold those numbers from the handshake until the first bytes have passed.
"""

from contextlib import AbstractContextManager
from typing import NamedTuple

from brokerlab.formats.listener_config import ListenerConfig
from brokerlab.listeners.capture import kernel_table
from brokerlab.listeners.capture.raw_socket import FIRST_CLIENT_PORT
from brokerlab.protocols.packets import ACK, RST

_TCP_FLAGS = "@th,104,8"
"""`tcp flags set` also writes the header's length, which newer kernels do not allow. The checksum
of a local segment is computed after these rules."""
_HEADER_WORDS = range(5, 16)
_HALF_OPEN, _SILENT = "3m", "1h"
"""Longer than a kernel waits for a handshake's last segment, and a broker for the first byte."""
_SET = f"typeof tcp sport . tcp sequence; flags dynamic, timeout; timeout {_SILENT}; size 262144"


class _Opening(NamedTuple):
    client_byte: int
    broker_byte: int
    foreign_headers: tuple[bytes, ...] = ()
    """Of other protocols that begin with the same byte."""


_OPENINGS = {
    "amqp": _Opening(ord("A"), 0x01, tuple(b"AMQP%c\x01\x00\x00" % layer for layer in range(4))),
    "mqtt": _Opening(0x10, 0x20),
}


def installed(config: ListenerConfig) -> AbstractContextManager[None]:
    """Install the rules, and keep them installed."""
    table = f"ip brokerlab_admission_{config.port}"
    return kernel_table.kept(table, lambda: _rules(config))


def _for_each_header_size(*rules: str) -> str:
    """In a rule, `@data` stands for the start of the payload. With none, it does not match."""
    return "\n".join(
        f"tcp doff {words} {rule.replace('@data', f'@th,{32 * words}')}"
        for words in _HEADER_WORDS
        for rule in rules
    )


def _rules(config: ListenerConfig) -> str:
    opening, refuse = _OPENINGS[config.protocol], "counter reject with tcp reset"
    client_start, broker_start = "tcp sport . tcp sequence", "tcp dport . tcp sequence"
    client_bytes = _for_each_header_size(
        *(f"@data,64 0x{header.hex()} {refuse}" for header in opening.foreign_headers),
        f"@data,8 != {opening.client_byte} {refuse}",
        f"@data,8 {opening.client_byte} delete @client_starts {{ {client_start} }}",
    )
    # The answer becomes a reset, since it has the very number at which the client takes one.
    broker_bytes = _for_each_header_size(
        f"@data,8 != {opening.broker_byte} counter {_TCP_FLAGS} set {RST | ACK} accept",
        f"@data,8 != {opening.broker_byte} drop",
        f"@data,8 {opening.broker_byte} delete @broker_starts {{ {broker_start} }}",
    )
    clients = f"{FIRST_CLIENT_PORT}-65535"
    inbound = f"ip saddr {config.virtual_ip} tcp dport {config.port} tcp sport {clients}"
    outbound = f"ip daddr {config.virtual_ip} tcp sport {config.port} tcp dport {clients}"
    return f"""
        set client_starts {{ {_SET}; }}
        set broker_starts {{ {_SET}; }}
        chain handshake {{
            add @client_starts {{ tcp dport . tcp ackseq timeout {_HALF_OPEN} }} accept
            drop
        }}
        chain client_start {{
            update @client_starts {{ {client_start} timeout {_SILENT} }}
            tcp flags & ack == ack add @broker_starts {{ tcp sport . tcp ackseq }}
            {client_bytes}
            tcp flags & (fin | rst) != 0 delete @client_starts {{ {client_start} }}
            tcp flags & rst == rst delete @broker_starts {{ tcp sport . tcp ackseq }}
        }}
        chain broker_start {{
            {broker_bytes}
            tcp flags & fin == fin delete @broker_starts {{ {broker_start} }}
        }}
        chain from_clients {{
            type filter hook prerouting priority -350
            {inbound} {client_start} @client_starts goto client_start
        }}
        chain to_clients {{
            type filter hook postrouting priority 350
            {outbound} tcp flags & (syn | ack) == syn | ack goto handshake
            {outbound} {broker_start} @broker_starts goto broker_start
        }}"""
