"""The TCP sockets of this thread's network namespace, listed and aborted as `ss --kill` does."""

import errno
import os
import socket
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from brokerlab.formats.errors import CannotRun

_SOCK_DIAG, _LIST, _DESTROY = 4, 20, 21
_REQUEST, _ACKNOWLEDGE, _DUMP = 0x1, 0x4, 0x300
_ERROR, _DONE = 2, 3
_ALL_STATES = 0xFFFFFFFF
_ESTABLISHED, _SYN_RECEIVED, _CLOSE_WAIT, _LISTEN = 1, 3, 8, 10
_HEADER = struct.Struct("IHHII")
_QUERY = struct.Struct("BBxxI48s")
_ANSWER = struct.Struct("BBxx48s")
_ENDS = struct.Struct("!HH16s16s")

Endpoint = tuple[str, int]


class TcpSocket(NamedTuple):
    local: Endpoint
    peer: Endpoint
    state: int
    family: int
    identity: bytes
    """With the kernel's cookie, so that it is never taken for a later socket with the same ends."""

    @property
    def is_listening(self) -> bool:
        return self.state == _LISTEN

    @property
    def is_open(self) -> bool:
        """Whether it is a connection that its program has not closed."""
        return self.state in (_ESTABLISHED, _SYN_RECEIVED, _CLOSE_WAIT)


def listed() -> list[TcpSocket]:
    found = []
    with _netlink() as kernel:
        for family in socket.AF_INET, socket.AF_INET6:
            for answer in _ask(kernel, _LIST, _DUMP, family, b""):
                _, state, identity = _ANSWER.unpack_from(answer)
                port, peer_port, *addresses = _ENDS.unpack_from(identity)
                # A lab has no IPv6, so an IPv6 socket holds IPv4 addresses, at the end.
                part = slice(0, 4) if family == socket.AF_INET else slice(12, 16)
                own, peer = (socket.inet_ntoa(address[part]) for address in addresses)
                ends = (own, port), (peer, peer_port)
                found.append(TcpSocket(*ends, state, family, identity))
    return found


def abort(sockets: Iterable[TcpSocket]) -> None:
    """Each sends its peer a reset, and gives its program ECONNABORTED."""
    with _netlink() as kernel:
        for each in sockets:
            list(_ask(kernel, _DESTROY, _ACKNOWLEDGE, each.family, each.identity))


@contextmanager
def _netlink() -> Iterator[socket.socket]:
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _SOCK_DIAG) as kernel:
            yield kernel
    except OSError as error:
        raise CannotRun(
            f"cannot abort TCP connections ({error.strerror}); `reset` and `power-off` need a "
            "kernel with CONFIG_INET_DIAG_DESTROY"
        ) from None


def _ask(
    kernel: socket.socket, command: int, flags: int, family: int, identity: bytes
) -> Iterator[bytes]:
    query = _QUERY.pack(family, socket.IPPROTO_TCP, _ALL_STATES, identity)
    kernel.send(_HEADER.pack(_HEADER.size + len(query), command, _REQUEST | flags, 0, 0) + query)
    while True:
        data = kernel.recv(65_536)
        while data:
            length, kind, *_ = _HEADER.unpack_from(data)
            body, data = data[_HEADER.size : length], data[length:]
            if kind not in (_ERROR, _DONE):
                yield body
                continue
            code = -struct.unpack_from("i", body)[0]
            if code not in (0, errno.ENOENT, errno.ESTALE):  # The last two: it has closed since.
                raise OSError(code, os.strerror(code))
            return
