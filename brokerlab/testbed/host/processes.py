"""The programs that a lab starts: their logs, their faults, and noticing when one dies."""

import contextlib
import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import psutil

from brokerlab.formats import files
from brokerlab.formats.errors import CannotRun

URGENT_NICENESS = -10
TAIL_LINES = 15
# Colours and the like, which a page or a CI server would print as stray characters.
_CONTROLS = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0e-\x1f\x7f]")

T = TypeVar("T")


class Died(CannotRun):
    """A program of the lab ended unexpectedly."""


@dataclass
class _Run:
    """One start of a program. Another thread may replace it, so its facts are kept together."""

    popen: "subprocess.Popen[bytes]"
    started: int
    log_offset: int
    exit_expected: bool = False
    is_gone: bool = False


class Process:
    """A running program whose output goes to a log. It can be killed and started again."""

    def __init__(
        self,
        name: str,
        argv: Sequence[str],
        log: Path,
        env: Mapping[str, str],
        cwd: Path | None = None,
        *,
        urgent: bool = False,
        descriptors: Sequence[int] = (),
        output: int | None = None,
    ) -> None:
        """A switch, controller or proxy is `urgent`: it would have a machine to itself.

        It inherits `descriptors`. With an `output` descriptor, the log gets only its errors.
        """
        self.name = name
        self.log = log
        self.host: str | None = None
        self.is_retired = False
        """Whether it was stopped for good, so that no heal starts it again."""
        self._argv, self._env, self._cwd, self._urgent = argv, env, cwd, urgent
        self._descriptors, self._output = descriptors, output
        self.start()

    def start(self) -> None:
        log = files.open_log(self.log)
        try:
            started, offset = time.monotonic_ns(), os.fstat(log).st_size
            popen = subprocess.Popen(
                self._argv,
                stdin=subprocess.DEVNULL,
                stdout=log if self._output is None else self._output,
                stderr=log,
                env=self._env,
                cwd=self._cwd,
                start_new_session=True,
                pass_fds=self._descriptors,
            )
        finally:
            os.close(log)
        self._run = _Run(popen, started, offset)
        if self._urgent:
            with contextlib.suppress(OSError):  # Some containers forbid it; the lab still works.
                os.setpriority(os.PRIO_PGRP, self.pid, URGENT_NICENESS)
                # Where the kernel shares time between sessions first, only this has an effect.
                Path(f"/proc/{self.pid}/autogroup").write_text(str(URGENT_NICENESS))

    def restart(self) -> None:
        """Kill what is left of it, and start it again once that has freed its ports."""
        self.kill()
        with contextlib.suppress(CannotRun):  # A zombie whose parent is elsewhere holds no port.
            wait_until(lambda: self.is_gone, f"the end of {self.name}", 2)
        self.start()

    @property
    def pid(self) -> int:
        return self._run.popen.pid

    @property
    def started(self) -> int:
        """The time of its latest start."""
        return self._run.started

    def output(self) -> str:
        """What it has logged since its latest start."""
        return self.log.read_bytes()[self._run.log_offset :].decode(errors="replace")

    def poll(self) -> int | None:
        """Its exit code, or None while it runs."""
        return self._run.popen.poll()

    def own_exit(self) -> int | None:
        """Its exit code, if it has ended and we did not end it."""
        run = self._run
        code = run.popen.poll()
        return None if run.exit_expected else code

    @property
    def is_gone(self) -> bool:
        """Whether all of its process group has exited."""
        run = self._run
        if not run.is_gone and run.popen.poll() is not None:
            try:
                os.killpg(run.popen.pid, 0)
            except ProcessLookupError:
                run.is_gone = True
        return run.is_gone

    def wait(self, timeout_s: float | None = None) -> int:
        return self._run.popen.wait(timeout_s)

    def signal(self, number: int) -> None:
        """Signal its whole process group."""
        run = self._run
        run.exit_expected |= number in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
        if not run.is_gone:  # Its number may be another's by now.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(run.popen.pid, number)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self.wait()

    def stop(self, grace_s: float = 2) -> None:
        """Ask it to end for good, and kill it if it does not."""
        self.is_retired = True
        self.signal(signal.SIGTERM)
        self.signal(signal.SIGCONT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.wait(grace_s)
        self.kill()

    def usage(self) -> tuple[float, int] | None:
        """The CPU seconds that it has used and the bytes that it holds, while it runs."""
        if self.poll() is not None:
            return None
        with contextlib.suppress(psutil.NoSuchProcess):  # Another thread saw it end just now.
            process = psutil.Process(self.pid)
            times = process.cpu_times()
            return times.user + times.system, process.memory_info().rss
        return None

    def tail(self) -> str:
        with self.log.open("rb") as log:
            log.seek(max(0, self.log.stat().st_size - 65_536))
            lines = _CONTROLS.sub("", log.read().decode(errors="replace")).strip().splitlines()
        # RabbitMQ says why it could not boot, and then prints a long crash report.
        if "BOOT FAILED" in lines:
            lines = lines[: lines.index("BOOT FAILED") + 6]
        return "\n".join(f"    {line}" for line in lines[-TAIL_LINES:])

    def check(self) -> None:
        if (code := self.own_exit()) is not None:
            how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
            tail = self.tail()
            log = f"The end of {self.log.name}:\n{tail}" if tail else f"{self.log.name} is empty."
            raise Died(f"{self.name} {how}. {log}")


def run_tool(*argv: str | Path, stdin: str = "", env: Mapping[str, str] | None = None) -> str:
    """Run one of the system's tools to its end, and return what it printed."""
    done = subprocess.run(
        argv, input=stdin, capture_output=True, text=True, env=env, start_new_session=True
    )
    if done.returncode:
        command = " ".join(map(str, argv[:8]))
        raise CannotRun(f"`{command}` failed: {(done.stderr or done.stdout).strip()}")
    return done.stdout


def tool_version(*argv: str) -> str:
    """The first version number that a command prints."""
    return str(re.findall(r"\d+(?:\.\d+)+", run_tool(*argv))[0])


def wait_until(
    condition: Callable[[], T | None],
    what: str,
    timeout_s: float,
    check: Callable[[], None] = lambda: None,
) -> T:
    """Poll for a true value. `check` raises if there is no point in waiting on."""
    start = time.monotonic()
    while not (value := condition()):
        check()
        waited_s = time.monotonic() - start
        if waited_s > timeout_s:
            raise CannotRun(f"gave up after {timeout_s:g} s of waiting for {what}")
        time.sleep(min(0.002 + waited_s / 20, 0.05))
    return value
