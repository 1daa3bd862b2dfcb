"""The field's UDP ports, addresses and datagrams."""

import json
import struct
from collections.abc import Iterator
from functools import cache
from socket import inet_aton, inet_ntoa
from typing import Any

from brokerlab.election.machine import APP, EVERYONE, GATEWAYS, SENSORS

CONTROL_PORT = 7400
READINGS_PORT = 7401
APP_PORT = 7402

FIELD_NETWORK = "10.2.0.0/15"
GATEWAY_ADDRESS = "10.2.255.1"
"""The one address to which all sensors of a lab send."""
VRRP_ADDRESS = "10.0.0.201"
"""The same under `profile: keepalived`. It is on the link, so that sensors find it by ARP."""
_SPECIAL = {APP: GATEWAY_ADDRESS, GATEWAYS: "10.2.255.2", SENSORS: "10.2.255.3"}
_SPECIAL[EVERYONE] = "10.2.255.4"
_BLOCKS = {"g": 0x0A020000, "n": 0x0A030000}

MAX_PAYLOAD = 1400
"""Longer messages are sent in parts: a switch that rewrites addresses corrupts IP fragments."""
_PART = struct.Struct("!cHHH")

READING = struct.Struct("!II")
"""Before a reading, and before the id that acknowledges it: the term, and the leader's address."""
ID_BYTES = 8


@cache
def address_of(name: str) -> str | None:
    """Where a message for a node, a broadcast or the app goes."""
    if name[:1] in _BLOCKS and name[1:].isdecimal() and int(name[1:]) < 0xFF00:
        return inet_ntoa((_BLOCKS[name[0]] + int(name[1:])).to_bytes(4))
    return _SPECIAL.get(name)


@cache
def name_at(address: str) -> str | None:
    number = number_of(address)
    names = (
        f"{kind}{number - block}" for kind, block in _BLOCKS.items() if number >> 16 == block >> 16
    )
    return APP if address == GATEWAY_ADDRESS else next(names, None)


def number_of(address: str) -> int:
    return int.from_bytes(inet_aton(address))


def decode(payload: bytes) -> tuple[str, dict[str, Any]] | None:
    """A message's kind and fields, or None if it is not a message."""
    try:
        kind, fields = json.loads(payload)
    except (ValueError, TypeError, RecursionError):
        return None
    return (kind, fields) if isinstance(kind, str) and isinstance(fields, dict) else None


class Parts:
    """Splits one station's long messages, and joins those of the others."""

    def __init__(self) -> None:
        self._sent = 0
        self._arriving: dict[str, tuple[int, dict[int, bytes]]] = {}

    def split(self, payload: bytes) -> Iterator[bytes]:
        if len(payload) <= MAX_PAYLOAD:
            yield payload
            return
        self._sent = (self._sent + 1) % 0x10000
        starts = range(0, len(payload), MAX_PAYLOAD)
        for index, start in enumerate(starts):
            head = _PART.pack(b"+", self._sent, index, len(starts))
            yield head + payload[start : start + MAX_PAYLOAD]

    def join(self, sender: str, datagram: bytes) -> bytes | None:
        """The whole message, if this completes one. A sender's newer message drops an older."""
        if not datagram.startswith(b"+") or len(datagram) < _PART.size:
            return datagram
        _, number, index, count = _PART.unpack_from(datagram)
        if self._arriving.get(sender, (None,))[0] != number:
            self._arriving[sender] = number, {}
        parts = self._arriving[sender][1]
        parts[index] = datagram[_PART.size :]
        if len(parts) < count:
            return None
        del self._arriving[sender]
        return b"".join(parts[index] for index in sorted(parts))
