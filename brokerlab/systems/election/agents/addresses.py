"""The addresses of a lab's sensors and gateways, which follow from their names."""

import struct
from functools import cache
from socket import inet_aton, inet_ntoa

from brokerlab.controller_apps.handover.ports import CONTROL_PORT
from brokerlab.nodes.station import AddressBook
from brokerlab.systems.election.algorithms.base import APP, EVERYONE, GATEWAYS, SENSORS

FIELD_NETWORK = "10.2.0.0/15"
GATEWAY_ADDRESS = "10.2.255.1"
"""The one address to which all sensors of a lab send."""
VRRP_ADDRESS = "10.0.0.201"
"""The same under `profile: keepalived`. It is on the link, so that sensors find it by ARP."""
_SPECIAL = {APP: GATEWAY_ADDRESS, GATEWAYS: "10.2.255.2", SENSORS: "10.2.255.3"}
_SPECIAL[EVERYONE] = "10.2.255.4"
_BLOCKS = {"g": 0x0A020000, "n": 0x0A030000}

READING_HEADER = struct.Struct("!II")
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


ADDRESS_BOOK = AddressBook(CONTROL_PORT, address_of, name_at)
