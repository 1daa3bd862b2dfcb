"""Reading a user's file up to a limit, and writing files safely as root in a user's folder.

What is written belongs to the user who called sudo. A link in the place of a file is never
followed to another regular file, since the folder's owner may have made it.
"""

import contextlib
import errno
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from brokerlab.formats import sudo_user
from brokerlab.formats.errors import BadInput, CannotRun

NO_SPACE = (errno.ENOSPC, errno.EDQUOT)
_NO_FOLLOW = getattr(os, "O_NOFOLLOW", 0)  # Windows has none.
_LEAST_FREE_BYTES = 64 << 10


class DiskFull(CannotRun):
    def __init__(self, path: object) -> None:
        super().__init__(f"{path}: the disk is full; free some space, or choose another folder")


def read_bounded(path: Path, limit_bytes: int) -> bytes:
    """Raises ValueError with the file and the cause. The limit is a whole number of MiB."""
    try:
        with path.open("rb") as file:
            content = file.read(limit_bytes + 1)
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from None
    if len(content) > limit_bytes:
        raise ValueError(f"{path}: larger than the limit of {limit_bytes >> 20} MiB")
    return content


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write here into DiskFull, CannotRun or BadInput."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_SPACE:
            raise DiskFull(path) from None
        if error.errno in (errno.EIO, errno.EFBIG):
            raise CannotRun(f"{path}: {error.strerror}") from None
        raise BadInput(f"{path}: {error.strerror}") from None


def check_space(folder: Path) -> None:
    """Raise DiskFull if the folder's disk has next to no room, which would explain a failure."""
    usage = shutil.disk_usage(folder)
    if usage.total and usage.free < _LEAST_FREE_BYTES:
        raise DiskFull(folder)


def write_file(path: Path, content: str | bytes) -> None:
    """Write a whole file or none of it. A link of that name is replaced, and not followed."""
    with writing(path), tempfile.TemporaryDirectory(dir=path.parent, prefix=".saving-") as private:
        draft = Path(private, path.name)
        draft.write_bytes(_as_bytes(content))
        sudo_user.give(draft)
        draft.replace(path)


def write_output(path: Path, content: str | bytes) -> None:
    """As `write_file`, for a path that the user named: it may be a pipe, or /dev/stdout."""
    with writing(path):
        if (descriptor := _standard_stream(path)) is not None:
            sys.stdout.flush()
            destination = os.dup(descriptor)
        elif path.is_fifo() or path.is_char_device():
            destination = os.open(path, os.O_WRONLY)
        elif path.exists() and not path.is_file():
            raise BadInput(f"{path}: not a file or a pipe")
        else:
            write_file(path, content)
            return
        with os.fdopen(destination, "wb") as stream:
            stream.write(_as_bytes(content))


def _standard_stream(path: Path) -> int | None:
    """The descriptor of our standard output or error, if the path leads to it."""
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


def _as_bytes(content: str | bytes) -> bytes:
    return content.encode() if isinstance(content, str) else content


def create_new(path: Path, mode: int = 0o644) -> int:
    """The descriptor of a new file. Anything that has the name already, a link too, is refused."""
    with writing(path):
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        sudo_user.give(path)
    return descriptor


def open_log(path: Path) -> int:
    """A descriptor that appends to a file, which is created if need be. A link is refused."""
    with writing(path):
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | _NO_FOLLOW, 0o644)
        sudo_user.give(path)
    return descriptor


def open_event_log(path: Path) -> int:
    """As `open_log`, but a link of our own or of root's, such as /dev/stdout, is followed.

    A deployed service may be told to log anywhere, and must leave the file's owner as it is.
    """
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
    with contextlib.suppress(FileNotFoundError):
        found = path.lstat()
        if stat.S_ISLNK(found.st_mode) and found.st_uid in (0, os.geteuid()):
            return os.open(path, flags, 0o644)
    return os.open(path, flags | _NO_FOLLOW, 0o644)


def make_folder(path: Path) -> None:
    """Create a folder that the user named, and any that are missing above it."""
    with writing(path):
        for folder in (*reversed(path.parents), path):
            if not folder.is_dir():
                folder.mkdir(exist_ok=True)
                sudo_user.give(folder)


def make_subfolder(path: Path) -> Path:
    """Create a folder of our own naming, such as a run's `logs`. A link there is refused."""
    if path.is_symlink():
        raise BadInput(f"{path}: is a link, and brokerlab does not write through one; remove it")
    make_folder(path)
    return path
