"""A raw socket that sees one address's TCP connections to one port, whoever they are meant for."""

import ctypes
import errno
import socket
import struct
from ipaddress import IPv4Address

from brokerlab.formats.errors import CannotRun
from brokerlab.protocols.chain import PREFIX

BUFFER_BYTES = 64 << 20
BATCH = 512
FIRST_CLIENT_PORT = 1024
"""Lower ports of the virtual IP carry the controller's probes."""

SOL_PACKET = 263
_ETH_P_ALL, _ADD_MEMBERSHIP, _STATISTICS, _PROMISCUOUS = 3, 1, 6, 1
_SO_ATTACH_FILTER, SO_RCVBUFFORCE = 26, 33
_LARGEST_PACKET = 1 << 17


def _filter(client: IPv4Address, port: int) -> list[tuple[int, int, int, int]]:
    """Classic BPF, as (operation, skip if true, skip if false, operand)."""
    word, half, byte, after_ip, ip_length = 0x20, 0x28, 0x30, 0x48, 0xB1
    equal, at_least, finish = 0x15, 0x35, 0x06
    shift_right = 0x74
    ethertype, target_mac = 0xFFFFF000, 0xFFE00000
    return [
        # A frame of the chain has been seen on its way in, so it is passed over as it leaves.
        (word, 0, 0, target_mac),
        (shift_right, 0, 0, 32 - 8 * len(PREFIX)),
        (equal, 18, 0, int.from_bytes(PREFIX)),
        (half, 0, 0, ethertype),
        (equal, 0, 16, 0x0800),
        (byte, 0, 0, 9),
        (equal, 0, 14, socket.IPPROTO_TCP),
        (ip_length, 0, 0, 0),
        (word, 0, 0, 12),
        (equal, 0, 4, int(client)),
        (after_ip, 0, 0, 2),
        (equal, 0, 9, port),
        (after_ip, 0, 0, 0),
        (at_least, 6, 7, FIRST_CLIENT_PORT),
        (word, 0, 0, 16),
        (equal, 0, 5, int(client)),
        (after_ip, 0, 0, 0),
        (equal, 0, 3, port),
        (after_ip, 0, 0, 2),
        (at_least, 0, 1, FIRST_CLIENT_PORT),
        (finish, 0, 0, _LARGEST_PACKET),
        (finish, 0, 0, 0),
    ]


def attach_filter(receiver: socket.socket, steps: list[tuple[int, int, int, int]]) -> None:
    """Have the kernel pass a socket only the packets that a classic BPF program keeps."""
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *s) for s in steps))
    where = struct.pack("HP", len(steps), ctypes.addressof(program))
    receiver.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, where)


class Capture:
    """IP packets between `client` and any host's `port`, in the order of an interface."""

    def __init__(self, interface: str, client: IPv4Address, port: int) -> None:
        try:
            self._socket = raw = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, 0)
        except PermissionError:
            raise CannotRun("capturing needs root, or CAP_NET_RAW and CAP_NET_ADMIN") from None
        try:
            attach_filter(raw, _filter(client, port))
            raw.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, BUFFER_BYTES)
            # Plain copies are not addressed to this host.
            member = struct.pack("iHH8x", socket.if_nametoindex(interface), _PROMISCUOUS, 0)
            raw.setsockopt(SOL_PACKET, _ADD_MEMBERSHIP, member)
            raw.bind((interface, _ETH_P_ALL))
        except OSError as error:
            raw.close()
            raise CannotRun(f"cannot capture on {interface}: {error}") from None
        raw.setblocking(False)

    def fileno(self) -> int:
        return self._socket.fileno()

    def read(self, most: int = BATCH) -> list[bytes]:
        """The packets that are waiting. Never blocks."""
        packets: list[bytes] = []
        receive = self._socket.recv
        while len(packets) < most:
            try:
                packets.append(receive(_LARGEST_PACKET))
            except BlockingIOError:
                break
            except OSError as error:
                if error.errno != errno.ENETDOWN:
                    raise
        return packets

    def dropped(self) -> int:
        """How many packets the kernel had no room for since the last call.

        It sent those of the chain back all the same, so clients may have confirms for them.
        """
        return int(struct.unpack("II", self._socket.getsockopt(SOL_PACKET, _STATISTICS, 8))[1])

    def close(self) -> None:
        self._socket.close()
