"""Namespaces that keep a lab apart from the machine, and end it when its owner ends.

The owner forks into new PID and mount namespaces, once, and carries on there. Whatever way it or
the original process dies, the kernel then kills every process of the lab, which frees its
interfaces and its files. Each lab adds a network namespace and a private folder of its own.
"""

import contextlib
import functools
import os
import select
import signal
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import FrameType

import psutil

from brokerlab.formats.errors import CannotRun
from brokerlab.testbed.host import requirements, syscalls

# Covered by a private tmpfs while a lab runs: a folder that every machine has, so that we
# create nothing on it, and that nobody keeps files in.
SCRATCH = Path("/run/lock")
# Erlang and mnexec spend time and memory in proportion to this limit, a billion in containers.
MAX_OPEN_FILES = 65_536


@functools.cache
def enter_private_namespaces() -> None:
    """Continue this program in new PID and mount namespaces. Only the calling thread does."""
    requirements.demand(requirements.NETWORK)
    # Not at the top: Windows has neither of these, and can still check a file or draw a report.
    import resource

    from brokerlab.testbed.host import init_process

    try:
        syscalls.unshare(syscalls.NEW_PIDS)
    except OSError as error:
        raise CannotRun(
            f"this machine does not allow new namespaces ({error.strerror}); "
            "a container needs --privileged"
        ) from None
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, init_process.SIGNALS)
    # Only the original process keeps this pipe's writing end, so it closes when that one dies.
    original, held = os.pipe()
    os.set_inheritable(held, True)
    _fork_under(init_process.__file__)
    os.close(held)
    syscalls.signal_when_parent_dies(signal.SIGKILL)
    if select.select([original], [], [], 0)[0]:
        os._exit(1)  # It died before we had asked to be told.
    os.close(original)
    syscalls.unshare(syscalls.NEW_MOUNTS)
    syscalls.mount("none", "/", flags=syscalls.RECURSIVE | syscalls.PRIVATE)
    syscalls.mount("proc", "/proc", "proc")
    _fork_under(init_process.__file__)
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, MAX_OPEN_FILES),) * 2)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        with contextlib.suppress(ValueError):  # Only the main thread may set a handler.
            signal.signal(signal.SIGINT, _Interrupt())
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _fork_under(program: str) -> None:
    if child := os.fork():
        os.execv(sys.executable, [sys.executable, "-IS", program, str(child)])


class _Interrupt:
    """Raises KeyboardInterrupt once for a signal that both init processes pass on as well."""

    _REPEAT_S = 0.5

    def __init__(self) -> None:
        self._ignore_until = 0.0

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if time.monotonic() > self._ignore_until:
            self._ignore_until = time.monotonic() + self._REPEAT_S
            raise KeyboardInterrupt


@contextlib.contextmanager
def isolated_network(addresses: Mapping[str, str]) -> Iterator[Path]:
    """An empty network in which these names resolve. Yields a folder that ends with it."""
    enter_private_namespaces()
    if (SCRATCH / f"brokerlab-{os.getpid()}").exists():
        raise CannotRun("this process already runs a lab; start the second in its own process")
    outside = Path("/proc/thread-self/ns/net").readlink()
    with contextlib.ExitStack() as stack:
        stack.enter_context(syscalls.network_namespace(None))
        stack.enter_context(_mounted("tmpfs", str(SCRATCH), "tmpfs"))
        stack.enter_context(_mounted("sysfs", "/sys", "sysfs"))
        folder = SCRATCH / f"brokerlab-{os.getpid()}"
        folder.mkdir()
        folder.chmod(0o755)
        hosts = folder / "hosts"
        ours = "".join(f"{address} {name}\n" for name, address in addresses.items())
        hosts.write_bytes(ours.encode() + Path("/etc/hosts").read_bytes())
        hosts.chmod(0o644)
        stack.enter_context(_mounted(str(hosts), "/etc/hosts", flags=syscalls.BIND))
        stack.callback(_end_processes, outside)
        syscalls.disable_ipv6()
        syscalls.set_interface("lo", up=True)
        yield folder


@contextlib.contextmanager
def _mounted(source: str, target: str, kind: str | None = None, flags: int = 0) -> Iterator[None]:
    syscalls.mount(source, target, kind, flags)
    try:
        yield
    finally:
        syscalls.unmount(target)


def _end_processes(outside: Path) -> None:
    """Kill what runs in the lab's networks, daemons included. /proc shows only our own tree."""
    while pids := [pid for pid in psutil.pids() if _is_in_lab(pid, outside)]:
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.01)


def _is_in_lab(pid: int, outside: Path) -> bool:
    try:
        return pid not in (1, os.getpid()) and Path(f"/proc/{pid}/ns/net").readlink() != outside
    except OSError:  # It has exited.
        return False
