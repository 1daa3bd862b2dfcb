"""UDP over IPv4, as the handover app reads and writes it."""

import struct
from typing import NamedTuple, Self

from os_ken.lib.packet import ethernet, ipv4, packet, udp

from brokerlab.protocols.packets import ETH_IP, End, ip_text

IP_UDP = 17
_FRAME = struct.Struct("!6s6sHB5xHxB2xII")
_UDP = struct.Struct("!HHH2x")


class Datagram(NamedTuple):
    source: End
    target: End
    payload: bytes

    @classmethod
    def parse(cls, frame: bytes) -> Self | None:
        """None for any other frame, a fragment, or one that is cut short."""
        try:
            to_mac, from_mac, kind, first, fragment, protocol, from_ip, to_ip = _FRAME.unpack_from(
                frame
            )
            start = 14 + (first & 15) * 4
            from_port, to_port, length = _UDP.unpack_from(frame, start)
        except struct.error:
            return None
        if kind != ETH_IP or protocol != IP_UDP or fragment & 0x3FFF:
            return None
        return cls(
            End(from_mac.hex(":"), ip_text(from_ip), from_port),
            End(to_mac.hex(":"), ip_text(to_ip), to_port),
            frame[start + _UDP.size : start + length],
        )

    def frame(self) -> bytes:
        source, target = self.source, self.target
        built = packet.Packet()
        built.add_protocol(ethernet.ethernet(target.mac, source.mac))
        built.add_protocol(ipv4.ipv4(proto=IP_UDP, src=source.ip, dst=target.ip))
        built.add_protocol(udp.udp(source.port, target.port))
        built.add_protocol(self.payload)
        built.serialize()
        return bytes(built.data)
