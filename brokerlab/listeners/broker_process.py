"""Telling one run of the local broker from the next, by its listening socket.

The kernel gives each socket a cookie that no other has until the next boot. Asking for listening
sockets alone (sock_diag(7)) costs microseconds however many clients there are, and no rights.
"""

import hashlib
import socket
import struct
from collections.abc import Iterator
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path

_NETLINK_SOCK_DIAG, _BY_FAMILY, _DUMP_REQUEST, _TCP_LISTEN = 4, 20, 0x301, 10
_REQUEST = struct.Struct("=IHHII BBxxI48x")
_REPLY = struct.Struct("=IH10x 4x2s2x16s16x4x8s")
"""Its length and type; the socket's port, address and cookie."""


def _listening(family: int) -> Iterator[tuple[bytes, int, bytes]]:
    """The address, port and cookie of each listening TCP socket."""
    header = _REQUEST.size, _BY_FAMILY, _DUMP_REQUEST, 0, 0
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as link:
        link.send(_REQUEST.pack(*header, family, socket.IPPROTO_TCP, 1 << _TCP_LISTEN))
        while replies := link.recv(1 << 16):
            at = 0
            while at < len(replies):
                if len(replies) - at < _REPLY.size:
                    return
                length, kind, port, address, cookie = _REPLY.unpack_from(replies, at)
                if kind != _BY_FAMILY:
                    return
                yield address, int.from_bytes(port), cookie
                at += (length + 3) & ~3


class BrokerProcess:
    def __init__(self, address: IPv4Address, port: int) -> None:
        mapped = IPv6Address(f"::ffff:{address}").packed
        self._addresses = bytes(16), address.packed.ljust(16, b"\0"), mapped
        self._port = port
        self._boot = Path("/proc/sys/kernel/random/boot_id").read_bytes()

    def identity(self) -> int:
        """A number that stays the same until the broker stops. 0 while it does not listen."""
        for family in (socket.AF_INET, socket.AF_INET6):
            for address, port, cookie in _listening(family):
                if port == self._port and address in self._addresses:
                    digest = hashlib.blake2b(self._boot + cookie, digest_size=6).digest()
                    return int.from_bytes(digest) | 1
        return 0
