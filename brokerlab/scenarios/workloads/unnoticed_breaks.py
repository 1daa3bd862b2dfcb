"""Finds programs that have yet to notice that their connection broke. The wire cannot show that."""

import contextlib
import ctypes
import errno
import os
import select
import socket
from collections.abc import Iterable, Iterator
from pathlib import Path

import psutil

_PIDFD_OPEN, _PIDFD_GETFD = 434, 438
_SO_PEERNAME = 28
_CLOSE_WAIT = 8
_GONE = errno.ESRCH, errno.ENOENT, errno.EBADF, errno.ENOTSOCK


def family(pid: int) -> set[int]:
    """A process and its descendants, or none if it has ended."""
    try:
        return {pid, *(each.pid for each in psutil.Process(pid).children(recursive=True))}
    except psutil.NoSuchProcess:
        return set()


def local_addresses(pids: Iterable[int], server_port: int) -> set[str]:
    """Those of the sockets to this port that the other side has ended, unknown to their process.

    Raises OSError on a machine that does not let one process look at another's sockets.
    """
    return {
        connection.getsockname()[0].removeprefix("::ffff:")
        for pid in pids
        for connection in _sockets(pid)
        if _leads_to(connection, server_port) and _has_unread_end(connection)
    }


def _sockets(pid: int) -> Iterator[socket.socket]:
    """A copy of each in turn. /proc/net does not list one that has been reset."""
    # Given these, Python leaves a socket's flags as they are, and has room for any address.
    as_it_is = socket.AF_INET6, socket.SOCK_STREAM | socket.SOCK_NONBLOCK, 0
    with _unless_gone(), _opened(_PIDFD_OPEN, pid, 0) as process:
        for path in Path(f"/proc/{pid}/fd").iterdir():
            with _unless_gone():
                if path.readlink().name.startswith("socket:"):
                    with _opened(_PIDFD_GETFD, process, int(path.name), 0) as descriptor:
                        connection = socket.socket(*as_it_is, descriptor)
                        try:
                            yield connection
                        finally:
                            connection.detach()


def _leads_to(connection: socket.socket, port: int) -> bool:
    if connection.getsockopt(socket.SOL_SOCKET, socket.SO_PROTOCOL) != socket.IPPROTO_TCP:
        return False
    try:  # getpeername fails after a reset.
        return int.from_bytes(connection.getsockopt(socket.SOL_SOCKET, _SO_PEERNAME, 4)[2:]) == port
    except OSError:  # It never had a peer.
        return False


def _has_unread_end(connection: socket.socket) -> bool:
    """Whether a reset's error is still pending, or the socket is still open after a FIN."""
    errors = select.poll()
    errors.register(connection, 0)
    is_pending = any(events & select.POLLERR for _, events in errors.poll(0))
    state = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0]
    return is_pending or state == _CLOSE_WAIT


@contextlib.contextmanager
def _opened(system_call: int, *arguments: int) -> Iterator[int]:
    descriptor = ctypes.CDLL(None, use_errno=True).syscall(system_call, *arguments)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _unless_gone() -> Iterator[None]:
    """Processes end, and close their files, while they are looked at."""
    try:
        yield
    except OSError as error:
        if error.errno not in _GONE:
            raise
