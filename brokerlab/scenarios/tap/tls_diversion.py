"""Diverts a host's connections to the brokers into the tap, without answering for the brokers.

Routing rules send the programs' packets to the host's own loopback. There the tap's listener
ignores a SYN until the tap has reached the broker itself and has sent that SYN again. So a connect
that would be refused is refused, and one that would hang hangs.
"""

import contextlib
import errno
import socket
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from brokerlab.listeners.capture.raw_socket import attach_filter
from brokerlab.protocols import packets, tcp
from brokerlab.protocols.tcp import UNTAPPED_MARK
from brokerlab.testbed.host.processes import run_tool

_ADMITTED_MARK = UNTAPPED_MARK + 1
_TABLE = "177"
_SO_RCVBUFFORCE, _IP_TRANSPARENT = 33, 19
_BACKLOG = 4096
_TIME_WAIT = "06"
_UNREACHABLE_CODES = {errno.ENETUNREACH: 0, errno.EHOSTUNREACH: 1}
_IP = struct.Struct("!BBHIBBH4s4s")
_TCP = struct.Struct("!HHIIBBHHH")

# Classic BPF, as (operation, skip if true, skip if false, operand).
_WORD, _BYTE, _IP_LENGTH, _BYTE_AFTER_IP, _EQUAL, _ANY_BIT, _RETURN = 32, 48, 177, 80, 21, 69, 6
_MARK, _FLAGS, _KEEP, _DROP = 0xFFFFF014, 13, (_RETURN, 0, 0, 0xFFFFFFFF), (_RETURN, 0, 0, 0)
_IS_ADMITTED = [(_WORD, 0, 0, _MARK), (_EQUAL, 0, 1, _ADMITTED_MARK)]
_NO_NEW_SYNS = [
    *_IS_ADMITTED,
    _KEEP,
    (_BYTE, 0, 0, _FLAGS),
    (_ANY_BIT, 0, 1, tcp.SYN),
    _DROP,
    _KEEP,
]
_ONLY_NEW_SYNS = [
    *(*_IS_ADMITTED, _DROP),
    *((_IP_LENGTH, 0, 0, 0), (_BYTE_AFTER_IP, 0, 0, _FLAGS)),
    *((_ANY_BIT, 2, 0, tcp.ACK), (_ANY_BIT, 0, 1, tcp.SYN), _KEEP, _DROP),
]


class Syn(NamedTuple):
    """A program's request to connect."""

    server: str
    port: int
    """The program's own."""
    seq: int
    packet: bytes


class Diversion:
    """A context manager. Its sockets never block."""

    def __init__(self, interface: str, address: str, servers: Iterable[str], port: int) -> None:
        self._interface, self._address, self._port = interface, address, port
        self._servers = [server for server in servers if server != address]

    def __enter__(self) -> "Diversion":
        with contextlib.ExitStack() as stack:
            self.raw = stack.enter_context(self._raw_socket())
            self.listeners = [stack.enter_context(self._listen(each)) for each in self._servers]
            # The brokers' packets now seem to come from addresses of this host.
            settings = Path("/proc/sys/net/ipv4/conf")
            (settings / self._interface / "accept_local").write_text("1")
            for interface in "all", self._interface:
                (settings / interface / "rp_filter").write_text("0")
            run_tool("ip", "-batch", "-", stdin=self._routing("add"))
            stack.callback(run_tool, "ip", "-batch", "-", stdin=self._routing("del"))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *failure: object) -> None:
        self._stack.close()

    def _routing(self, verb: str) -> str:
        routes = [
            f"route {verb} local {server} dev lo src {self._address} table {_TABLE}\n"
            for server in self._servers
        ]
        rules = [
            f"rule {verb} priority 100 fwmark {UNTAPPED_MARK} lookup main\n",
            f"rule {verb} priority 101 fwmark {_ADMITTED_MARK} lookup {_TABLE}\n",
            f"rule {verb} priority 102 ipproto tcp dport {self._port} lookup {_TABLE}\n",
        ]
        return "".join(routes + rules)

    def _raw_socket(self) -> socket.socket:
        raw = socket.socket(socket.AF_INET, socket.SOCK_RAW | socket.SOCK_NONBLOCK, socket.SOL_TCP)
        raw.setsockopt(socket.SOL_IP, socket.IP_HDRINCL, 1)
        raw.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, _ADMITTED_MARK)
        raw.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, _BACKLOG * 2048)
        attach_filter(raw, _ONLY_NEW_SYNS)
        return raw

    def _listen(self, server: str) -> socket.socket:
        listener = socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.setsockopt(socket.SOL_IP, _IP_TRANSPARENT, 1)
        attach_filter(listener, _NO_NEW_SYNS)
        listener.bind((server, self._port))
        listener.listen(_BACKLOG)
        return listener

    def syns(self) -> Iterator[Syn]:
        """Those that have come since the last call, with their retransmissions."""
        with contextlib.suppress(BlockingIOError):
            while packet := self.raw.recv(1500):
                server = socket.inet_ntoa(packet[16:20])
                port, server_port, seq, *_ = _TCP.unpack_from(packet, _header_length(packet))
                if server in self._servers and server_port == self._port:
                    yield Syn(server, port, seq, packet)

    def admit(self, syn: Syn) -> None:
        """Let the listener answer."""
        segment = syn.packet[_header_length(syn.packet) :]
        self._send_tcp(syn.packet[12:16], syn.packet[16:20], segment)

    def accepted(self) -> Iterator[tuple[str, int, socket.socket]]:
        """The admitted connections that are open, each with its server and its program's port."""
        for server, listener in zip(self._servers, self.listeners, strict=True):
            with contextlib.suppress(BlockingIOError, ConnectionAbortedError):
                while True:
                    program, (_, port) = listener.accept()
                    program.setblocking(False)
                    yield server, port, program

    def ports_in_use(self) -> set[int]:
        """The local ports of this host's sockets that lead to the brokers' port."""
        tables = Path("/proc/self/net").glob("tcp*")  # Java reaches IPv4 through IPv6 sockets.
        rows = (line.split() for table in tables for line in table.read_text().splitlines()[1:])
        return {
            _port(local)
            for _, local, remote, state, *_ in rows
            if _port(remote) == self._port and state != _TIME_WAIT
        }

    def refuse(self, syn: Syn, error: OSError) -> None:
        """Fail the program's connect as the tap's own failed. A timeout needs nothing."""
        client, server = syn.packet[12:16], syn.packet[16:20]
        if isinstance(error, ConnectionError):
            ack, flags = (syn.seq + 1) & 0xFFFFFFFF, tcp.RST | tcp.ACK
            reset = _TCP.pack(self._port, syn.port, 0, ack, 5 << 4, flags, 0, 0, 0)
            self._send_tcp(server, client, reset)
        elif (code := _UNREACHABLE_CODES.get(error.errno or 0)) is not None:
            head, rest = bytes([3, code]), bytes(4) + syn.packet
            message = head + packets.checksum(head + rest).to_bytes(2) + rest
            self._send(socket.IPPROTO_ICMP, client, client, message)

    def _send_tcp(self, source: bytes, target: bytes, segment: bytes) -> None:
        """The loopback leaves checksums out, and checks those of what is sent to it by hand."""
        before, after = segment[:16], segment[18:]
        pseudo_header = source + target + struct.pack("!HH", socket.IPPROTO_TCP, len(segment))
        checksum = packets.checksum(pseudo_header + before + after).to_bytes(2)
        self._send(socket.IPPROTO_TCP, source, target, before + checksum + after)

    def _send(self, protocol: int, source: bytes, target: bytes, payload: bytes) -> None:
        header = _IP.pack(0x45, 0, 0, 0, 64, protocol, 0, source, target)  # The kernel fills it in.
        self.raw.sendto(header + payload, (socket.inet_ntoa(target), 0))


def _port(address: str) -> int:
    return int(address.partition(":")[2], 16)


def _header_length(packet: bytes) -> int:
    return (packet[0] & 15) * 4
