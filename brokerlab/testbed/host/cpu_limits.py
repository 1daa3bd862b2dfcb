"""Caps on the processor time of hosts, as cgroups, which no namespace ends with the lab."""

import contextlib
import os
import secrets
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from brokerlab.formats.errors import CannotRun
from brokerlab.testbed.host import cgroup_remover

_PERIOD_US = 100_000
_LEAST_QUOTA_US = 1000
_JOIN = 'echo 0 > "$0" && exec "$@"'


def _parent() -> Path | None:
    """The cgroup under which ours can limit the processor."""
    with contextlib.suppress(OSError):
        own = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
        mounts = map(str.split, Path("/proc/self/mounts").read_text().splitlines())
        for _, place, kind, options, *_ in mounts:
            if kind == "cgroup" and "cpu" in options.split(","):
                inner = next(path for _, names, path in own if "cpu" in names.split(","))
                for folder in Path(place + inner), Path(place):  # A container sees only its own.
                    if (folder / "cpu.cfs_quota_us").exists():
                        return folder
            # In version 2, only the root can have both processes and limited children.
            handed_down = Path(place, "cgroup.subtree_control")
            if kind == "cgroup2" and "cpu" in handed_down.read_text().split():
                return Path(place)
    return None


def objection(hosts: Mapping[str, float]) -> str | None:
    """Why this machine cannot apply these limits."""
    if hosts and not _parent():
        return (
            f"`cpu` of {', '.join(hosts)} needs cgroups with the cpu controller, which this "
            "machine lacks; remove the limit, or run elsewhere"
        )
    return None


class CpuLimits:
    def __init__(self, shares: Mapping[str, float]) -> None:
        """A share is of all the machine's processors, as in Mininet."""
        self._shares = shares
        self._lists: dict[str, Path] = {}
        """The file of each limited host's processes."""

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """Enter this before the lab's namespaces, so that the remover outlives them."""
        if not self._shares:
            yield
            return
        if not (parent := _parent()):
            raise CannotRun(objection(self._shares))
        token = secrets.token_hex(4)
        names = {host: f"brokerlab-{token}-{host}" for host in self._shares}
        with contextlib.ExitStack() as stack:
            # A lab has a /sys of its own, so it reaches the cgroups by a descriptor.
            folder = os.open(parent, os.O_RDONLY)
            stack.callback(os.close, folder)
            stack.enter_context(_removing([parent / name for name in names.values()]))
            for host, name in names.items():
                _create(parent / name, host, self._shares[host])
                self._lists[host] = Path("fd", str(folder), name, "cgroup.procs")
            yield

    def add(self, host: str, pid: int) -> None:
        if host in self._lists:
            (Path("/proc/self") / self._lists[host]).write_text(str(pid))

    def entering(self, host: str | None) -> list[str]:
        """What to put before a command, so that it runs under the host's limit."""
        if host not in self._lists:
            return []
        return ["sh", "-c", _JOIN, f"/proc/{os.getpid()}/{self._lists[host]}"]


@contextlib.contextmanager
def _removing(groups: list[Path]) -> Iterator[None]:
    """Have these removed after the block, or after this process, however it ends."""
    argv = [sys.executable, "-IS", cgroup_remover.__file__, *map(str, groups)]
    pipe, nothing = subprocess.PIPE, subprocess.DEVNULL
    remover = subprocess.Popen(
        argv, stdin=pipe, stdout=pipe, stderr=nothing, start_new_session=True
    )
    remover.wait()
    assert remover.stdin and remover.stdout
    try:
        yield
    finally:
        remover.stdin.close()
        with remover.stdout:
            remover.stdout.read()


def _create(group: Path, host: str, share: float) -> None:
    processors = share * (os.cpu_count() or 1)
    period_us = max(_PERIOD_US, round(_LEAST_QUOTA_US / processors))
    quota_us = max(_LEAST_QUOTA_US, round(period_us * processors))
    try:
        group.mkdir()
        if (group / "cpu.max").exists():
            (group / "cpu.max").write_text(f"{quota_us} {period_us}")
        else:
            (group / "cpu.cfs_period_us").write_text(str(period_us))
            (group / "cpu.cfs_quota_us").write_text(str(quota_us))
    except OSError as error:
        raise CannotRun(
            f"`cpu` of {host} cannot be set in {group.parent}: {error.strerror}"
        ) from None
