"""The Linux calls that Python 3.11 does not wrap. Any system can import this."""

import ctypes
import os
import socket
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

NEW_MOUNTS = 0x00020000
NEW_PIDS = 0x20000000
NEW_NETWORK = 0x40000000

BIND = 0x1000
RECURSIVE = 0x4000
PRIVATE = 0x40000

_OWN_FOLDERS = 0x200
_DETACH = 2
_SET_PARENT_DEATH_SIGNAL = 1
_GET_FLAGS, _SET_FLAGS, _UP = 0x8913, 0x8914, 1
_SET_QUEUE_LENGTH, _TAP_QUEUE_FRAMES = 0x8943, 10_000
_SET_TUN_INTERFACE, _BARE_TAP = 0x400454CA, 0x1002
_INTERFACE_REQUEST = struct.Struct("16sH22x")
_MODIFIED = 2
_PIDFD_OPEN, _PIDFD_GETFD = 434, 438
_FORCE_BUFFER = 33
_INOTIFY_EVENT = struct.Struct("i12x")


def _call(function: str, *arguments: int | str | None) -> int:
    encoded = [os.fsencode(value) if isinstance(value, str) else value for value in arguments]
    returned: int = getattr(ctypes.CDLL(None, use_errno=True), function)(*encoded)
    if returned < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return returned


class WriteWatch:
    """An inotify instance, which `select` finds readable once one of its files was written to."""

    def __init__(self) -> None:
        self._descriptor = _call("inotify_init1", os.O_CLOEXEC)

    def fileno(self) -> int:
        return self._descriptor

    def add(self, path: str) -> int:
        """Watch a file, and return the number that `written` gives for it."""
        return _call("inotify_add_watch", self._descriptor, path, _MODIFIED)

    def written(self) -> set[int]:
        """Blocks until there is one. If the kernel's queue overflowed, some are missing."""
        events = _INOTIFY_EVENT.iter_unpack(os.read(self._descriptor, 1 << 16))
        return {number for (number,) in events if number >= 0}


def unshare(namespaces: int) -> None:
    _call("unshare", namespaces)


def mount(
    source: str, target: str, kind: str | None = None, flags: int = 0, options: str | None = None
) -> None:
    _call("mount", source, target, kind, flags, options)


def unmount(target: str) -> None:
    _call("umount2", target, _DETACH)


def signal_when_parent_dies(signal: int) -> None:
    _call("prctl", _SET_PARENT_DEATH_SIGNAL, int(signal))


@contextmanager
def network_namespace(pid: int | None) -> Iterator[None]:
    """Move this thread into a process's network namespace, or into a new one, and back."""
    with Path("/proc/thread-self/ns/net").open("rb") as home:
        try:
            if pid is None:
                unshare(NEW_NETWORK)
            else:
                with Path(f"/proc/{pid}/ns/net").open("rb") as other:
                    _call("setns", other.fileno(), NEW_NETWORK)
            yield
        finally:
            _call("setns", home.fileno(), NEW_NETWORK)


def join(pid: int) -> None:
    """Take on a process's mounts, and its PID namespace for the children to come."""
    folder = Path.cwd()
    unshare(_OWN_FOLDERS)
    for name, kind in (("pid", NEW_PIDS), ("mnt", NEW_MOUNTS)):
        with Path(f"/proc/{pid}/ns/{name}").open("rb") as namespace:
            _call("setns", namespace.fileno(), kind)
    os.chdir(folder)


def _ioctl(file: socket.socket | BinaryIO, request: int, argument: bytes) -> bytes:
    import fcntl

    return fcntl.ioctl(file, request, argument)


def set_interface(name: str, *, up: bool) -> None:
    """Like `ip link set`, without the milliseconds that starting it would add to an outage."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        reply = _ioctl(handle, _GET_FLAGS, _INTERFACE_REQUEST.pack(name.encode(), 0))
        flags = _INTERFACE_REQUEST.unpack(reply)[1] & ~_UP | up
        _ioctl(handle, _SET_FLAGS, _INTERFACE_REQUEST.pack(name.encode(), flags))


def open_tap(name: str) -> BinaryIO:
    """A new interface, up, whose outgoing frames are read from the file. It ends with the file."""
    tap = Path("/dev/net/tun").open("r+b", buffering=0)  # noqa: SIM115
    _ioctl(tap, _SET_TUN_INTERFACE, _INTERFACE_REQUEST.pack(name.encode(), _BARE_TAP))
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        request = struct.pack("16si20x", name.encode(), _TAP_QUEUE_FRAMES)
        _ioctl(handle, _SET_QUEUE_LENGTH, request)
    set_interface(name, up=True)
    return tap


def size_packet_sockets(pid: int, buffer_bytes: int) -> None:
    """Set the receive buffer of each packet socket that a child process has, where we may."""
    with suppress(OSError), ExitStack() as stack:  # A container may forbid these calls.
        process = _call("syscall", _PIDFD_OPEN, pid, 0)
        stack.callback(os.close, process)
        for descriptor in filter(Path.is_socket, Path(f"/proc/{pid}/fd").iterdir()):
            with suppress(OSError):  # It may have been closed meanwhile.
                copy = _call("syscall", _PIDFD_GETFD, process, int(descriptor.name), 0)
                with socket.socket(fileno=copy) as theirs:
                    if theirs.family == socket.AF_PACKET:  # Linux doubles what it is given.
                        theirs.setsockopt(socket.SOL_SOCKET, _FORCE_BUFFER, buffer_bytes // 2)


def disable_ipv6() -> None:
    """In this thread's network namespace. Its chatter slows hundreds of hosts to a crawl."""
    for setting in Path("/proc/sys/net/ipv6/conf").glob("*/disable_ipv6"):
        setting.write_text("1")
