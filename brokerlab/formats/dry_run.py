"""Trying a user's Python in a child process that writes no file and starts no program.

It keeps well-meant code from acting on the machine while it is only being checked. It is no
sandbox: code that wants to get round it can.
"""

import builtins
import contextlib
import importlib.util
import io
import multiprocessing.process
import os
import pickle
import shutil
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, NoReturn, TypeVar, cast

from brokerlab.formats import user_code
from brokerlab.formats.documents import Misplaced
from brokerlab.formats.errors import BadInput

T = TypeVar("T")

_FORBIDDEN = {
    "start a program": (
        *("subprocess.Popen", "os.system", "os.exec", "os.fork", "os.forkpty", "os.posix_spawn"),
        *("_thread.start_new_thread", "_thread.start_joinable_thread"),
    ),
    "send a signal": ("os.kill", "os.killpg"),
    "use the network": (
        *("socket.bind", "socket.connect", "socket.sendto", "socket.sendmsg"),
        *("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"),
    ),
    "change a file": (
        *("os.remove", "os.rename", "os.mkdir", "os.rmdir", "os.chmod", "os.chown", "os.link"),
        *("os.symlink", "os.truncate", "os.utime", "os.setxattr", "os.removexattr"),
        *("sqlite3.connect", "syslog.syslog"),
    ),
}
"""Python's audit events, by what they do."""
_ACTS = {event: act for act, events in _FORBIDDEN.items() for event in events}
_FILE_CHANGES = ("mkdir", "remove", "unlink", "rmdir", "chmod", "chown", "mkfifo", "mknod")
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


class Forbidden(PermissionError):
    """Raised in the user's code for what cannot be skipped in its stead."""


class Unfinished(BadInput):
    """The code ran out of time, or ended its process."""


class DryRun(Generic[T]):
    """The child's side. Common file changes and new threads are skipped, and the rest raises."""

    def __init__(self, pipe: int) -> None:
        self._pipe = pipe
        self._read: set[Path] = set()
        self.on_skip: Callable[[str], None] = lambda act: None
        """Told of each act that was skipped or forbidden, such as "change a file"."""

    def finish(self, outcome: T | Misplaced) -> NoReturn:
        """End the child now, which the user's code cannot catch. A Misplaced is raised."""
        answer = (outcome.place, str(outcome)) if isinstance(outcome, Misplaced) else outcome
        with os.fdopen(self._pipe, "wb") as pipe:
            pickle.dump((isinstance(outcome, Misplaced), answer, self._read), pipe)
        os._exit(0)

    def guard(self) -> None:
        nothing = os.open(os.devnull, os.O_RDWR)
        for stream in range(3):
            os.dup2(nothing, stream)
        sys.stdin = io.StringIO()
        sys.stdout = sys.stderr = os.fdopen(nothing, "w", errors="replace")
        sys.dont_write_bytecode = True
        real_open = io.open

        def open_unless_writing(file: Any, mode: str = "r", *more: Any, **options: Any) -> Any:
            if set(mode) & set("wax+") and not isinstance(file, int) and file != os.devnull:
                self.on_skip("change a file")
                file, mode = os.devnull, mode.replace("x", "w")
            return real_open(file, mode, *more, **options)

        patches: list[tuple[object, str, object]] = [
            *((module, "open", open_unless_writing) for module in (builtins, io)),
            *((os, name, self._skipping("change a file")) for name in _FILE_CHANGES),
            (shutil, "rmtree", self._skipping("change a file")),
        ]
        for kind in (threading.Thread, multiprocessing.process.BaseProcess):
            patches += [(kind, name, self._skipping("run a thread")) for name in ("start", "join")]
        for owner, name, replacement in patches:
            setattr(owner, name, replacement)
        sys.addaudithook(self._audit)

    def _skipping(self, act: str) -> Callable[..., None]:
        return lambda *arguments, **options: self.on_skip(act)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        act = _ACTS.get(event)
        if event == "open" and not isinstance(arguments[0], int):
            name = os.fsdecode(arguments[0])
            if not arguments[2] & _WRITING:
                with contextlib.suppress(ValueError):
                    name = importlib.util.source_from_cache(name)
                self._read.add(Path(name).absolute())
            elif name != os.devnull:
                act = "change a file"
        if act:
            self.on_skip(act)
            raise Forbidden(f"a file that is only being read cannot {act}")


def call(function: Callable[[DryRun[T]], T], limit_s: int) -> T:
    """What the function returns in the child. Its ValueError or BadInput is raised as Misplaced."""
    answers, pipe = os.pipe()
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(limit_s)
            _work(function, DryRun(pipe))
        finally:
            os._exit(1)
    os.close(pipe)
    try:
        with os.fdopen(answers, "rb") as stream:
            data = stream.read()
    finally:
        os.kill(child, signal.SIGKILL)
        status = os.waitpid(child, 0)[1]
    if not data:
        is_late = os.waitstatus_to_exitcode(status) == -signal.SIGALRM
        raise Unfinished(f"still runs after {limit_s} s" if is_late else "ended its process")
    has_failed, answer, read = pickle.loads(data)
    user_code.note_read(read)
    if has_failed:
        raise Misplaced(*answer)
    return cast(T, answer)


def _work(function: Callable[[DryRun[T]], T], run: DryRun[T]) -> None:
    run.guard()
    try:
        run.finish(function(run))
    except Misplaced as error:
        run.finish(error)
    except (ValueError, BadInput) as error:
        run.finish(Misplaced((), str(error)))
    except Exception as error:
        run.finish(Misplaced((), user_code.describe(error, None)))
