"""The mark of a run folder whose run is under way, which a sweep must leave alone."""

import contextlib
import os
import platform
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Literal

from brokerlab.formats import files

_MARK = ".running"

State = Literal["running", "abandoned", "unmarked"]


@contextlib.contextmanager
def marked(run_folder: Path) -> Iterator[None]:
    """The mark names this machine, and is locked for as long as the process lives."""
    path = run_folder / _MARK
    descriptor = files.create_new(path)
    try:
        with os.fdopen(descriptor, "w") as mark:
            _try_lock(mark)
            with files.writing(path):
                os.write(mark.fileno(), platform.node().encode())
            yield
    finally:
        path.unlink(missing_ok=True)


def unmark(run_folder: Path) -> None:
    """Remove the mark that a process left when it died."""
    (run_folder / _MARK).unlink(missing_ok=True)


def state(run_folder: Path) -> State:
    """Another machine's run counts as running, since its lock may not show here."""
    try:
        with (run_folder / _MARK).open() as mark:
            is_ours = mark.read().strip() == platform.node()
            return "abandoned" if is_ours and _try_lock(mark) else "running"
    except OSError:
        return "unmarked"


def _try_lock(mark: IO[str]) -> bool:
    try:
        import fcntl  # Windows has none, and still simulates.

        fcntl.flock(mark, (fcntl.LOCK_EX if mark.writable() else fcntl.LOCK_SH) | fcntl.LOCK_NB)
    except (ImportError, OSError):
        return False
    return True
