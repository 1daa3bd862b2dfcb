"""A raw socket for the copies of clients' SYNs that a switch sends when it places a connection.

Only these show a listener a client's own address. All its other packets have been rewritten.
"""

import errno
import socket
from collections.abc import Iterator

from brokerlab.formats.control import ANY_SWITCH, Client
from brokerlab.formats.listener_config import ListenerConfig
from brokerlab.listeners.capture.raw_socket import SO_RCVBUFFORCE, attach_filter
from brokerlab.protocols import packets

_BUFFER_BYTES = 8 << 20
_HEADER_BYTES = 128


def _filter(config: ListenerConfig) -> list[tuple[int, int, int, int]]:
    """Classic BPF that keeps a SYN to the virtual IP's port."""
    word, byte, ip_length, half_after_ip, byte_after_ip = 0x20, 0x30, 0xB1, 0x48, 0x50
    keep_bits, equal, finish = 0x54, 0x15, 0x06
    return [
        (byte, 0, 0, 23),
        (equal, 0, 9, socket.IPPROTO_TCP),
        (word, 0, 0, 30),
        (equal, 0, 7, int(config.virtual_ip)),
        (ip_length, 0, 0, 14),
        (half_after_ip, 0, 0, 14 + 2),
        (equal, 0, 4, config.port),
        (byte_after_ip, 0, 0, 14 + 13),
        (keep_bits, 0, 0, packets.SYN | packets.ACK),
        (equal, 0, 1, packets.SYN),
        (finish, 0, 0, _HEADER_BYTES),
        (finish, 0, 0, 0),
    ]


class PlacedClients:
    def __init__(self, config: ListenerConfig) -> None:
        self._broker = config.broker
        self._socket = raw = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
        attach_filter(raw, _filter(config))
        raw.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, _BUFFER_BYTES)
        raw.bind((config.interface, packets.ETH_IP))
        raw.setblocking(False)

    def read(self) -> Iterator[Client]:
        """Those that have come since the last call."""
        while True:
            try:
                syn = packets.parse(self._socket.recv(_HEADER_BYTES))
            except BlockingIOError:
                return
            except OSError as error:
                if error.errno != errno.ENETDOWN:
                    raise
            else:
                if isinstance(syn, packets.Segment):
                    yield Client(*syn.source, ANY_SWITCH, self._broker)

    def close(self) -> None:
        self._socket.close()
