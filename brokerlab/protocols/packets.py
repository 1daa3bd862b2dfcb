"""The few frames that the controller reads and writes: ARP, TCP headers, and its own signals."""

import struct
from socket import inet_aton, inet_ntoa
from typing import NamedTuple

ETH_IP, ETH_ARP = 0x0800, 0x0806
ETH_SIGNAL = 0x88B5
"""IEEE's type for local experiments. LLDP is left to whoever else runs on the bridge."""
ARP_REQUEST, ARP_REPLY = 1, 2
IP_ICMP, IP_TCP = 1, 6
FIN, SYN, RST, PSH, ACK = 1, 2, 4, 8, 16
BROADCAST = "ff:ff:ff:ff:ff:ff"
TO_CONTROLLER, AND_BACK = "01:80:c2:00:00:0e", "01:80:c2:00:00:03"
"""What a switch is to do with a signal. No bridge passes on a frame to either address."""

_ETHERNET = struct.Struct("!6s6sH")
_ARP = struct.Struct("!HHBBH6s4s6s4s")
_IP = struct.Struct("!BBHHHBBH4s4s")
_TCP = struct.Struct("!HHIIBBHHH")


def mac_bytes(text: str) -> bytes:
    return bytes.fromhex(text.replace(":", ""))


def mac_number(text: str) -> int:
    return int(text.replace(":", ""), 16)


def mac_text(number: int) -> str:
    return number.to_bytes(6).hex(":")


def ip_number(text: str) -> int:
    return int.from_bytes(inet_aton(text))


def ip_text(number: int) -> str:
    return inet_ntoa(number.to_bytes(4))


def source_mac(frame: bytes) -> str:
    return frame[6:12].hex(":")


def checksum(data: bytes) -> int:
    # 2**16 is 1 modulo 0xFFFF, so this remainder is the one's complement sum of the words.
    return -int.from_bytes(data + b"\0" * (len(data) % 2)) % 0xFFFF


class End(NamedTuple):
    """One end of a TCP connection, as a frame names it."""

    mac: str
    ip: str
    port: int


class Segment(NamedTuple):
    source: End
    target: End
    flags: int
    seq: int = 0
    ack: int = 0
    size: int = 0
    """Bytes of payload. In a segment that we build they are zeros."""

    @property
    def next_seq(self) -> int:
        return (self.seq + self.size + bool(self.flags & SYN) + bool(self.flags & FIN)) % 2**32

    def reset(self) -> "Segment":
        """What a host that has no such connection answers (RFC 9293, section 3.10.7.1)."""
        if self.flags & ACK:
            return Segment(self.target, self.source, RST, self.ack)
        return Segment(self.target, self.source, RST | ACK, 0, self.next_seq)

    def frame(self, ttl: int = 64) -> bytes:
        macs = mac_bytes(self.target.mac), mac_bytes(self.source.mac)
        return _ETHERNET.pack(*macs, ETH_IP) + self.packet(ttl)

    def packet(self, ttl: int = 64) -> bytes:
        """The IP packet, without an Ethernet header."""
        source, target = self.source, self.target
        ips = inet_aton(source.ip), inet_aton(target.ip)
        tcp = (source.port, target.port, self.seq, self.ack, 5 << 4, self.flags, 1024)
        pseudo = b"".join(ips) + struct.pack("!HH", IP_TCP, _TCP.size + self.size)
        ip = (0x45, 0, _IP.size + _TCP.size + self.size, 0, 0x4000, ttl, IP_TCP)
        return (
            _IP.pack(*ip, checksum(_IP.pack(*ip, 0, *ips)), *ips)
            + _TCP.pack(*tcp, checksum(pseudo + _TCP.pack(*tcp, 0, 0)), 0)
            + bytes(self.size)
        )


class Arp(NamedTuple):
    operation: int
    sender_mac: str
    sender_ip: str
    target_mac: str
    target_ip: str

    def frame(self) -> bytes:
        sender, target = mac_bytes(self.sender_mac), mac_bytes(self.target_mac)
        addresses = sender, inet_aton(self.sender_ip), target, inet_aton(self.target_ip)
        header = _ETHERNET.pack(target, sender, ETH_ARP)
        return header + _ARP.pack(1, ETH_IP, 6, 4, self.operation, *addresses)


class Signal(NamedTuple):
    """A frame from a controller to a controller: link discovery, or a beat."""

    payload: bytes

    def frame(self, target: str = TO_CONTROLLER) -> bytes:
        header = _ETHERNET.pack(mac_bytes(target), b"\x02\xb1\xab\0\0\0", ETH_SIGNAL)
        return header + bytes([len(self.payload)]) + self.payload


def parse(frame: bytes) -> Segment | Arp | Signal | None:
    """None for any other frame, a fragment, or one that is cut short."""
    try:
        target, source, kind = _ETHERNET.unpack_from(frame)
        if kind == ETH_IP:
            return _segment(frame, source.hex(":"), target.hex(":"))
        if kind == ETH_ARP:
            operation, *fields = _ARP.unpack_from(frame, _ETHERNET.size)[4:]
            sender = fields[0].hex(":"), inet_ntoa(fields[1])
            return Arp(operation, *sender, fields[2].hex(":"), inet_ntoa(fields[3]))
        if kind == ETH_SIGNAL:
            return Signal(frame[15 : 15 + frame[14]])
    except (struct.error, IndexError):
        pass
    return None


def _segment(frame: bytes, source_mac: str, target_mac: str) -> Segment | None:
    first, _, length, _, fragment, _, protocol, _, source, target = _IP.unpack_from(frame, 14)
    if protocol != IP_TCP or fragment & 0x3FFF:
        return None
    ip_size = (first & 15) * 4
    from_port, to_port, seq, ack, offset, flags = _TCP.unpack_from(frame, 14 + ip_size)[:6]
    return Segment(
        End(source_mac, inet_ntoa(source), from_port),
        End(target_mac, inet_ntoa(target), to_port),
        flags,
        seq,
        ack,
        max(0, length - ip_size - (offset >> 4) * 4),
    )
