"""The run folder, which belongs to the user who called sudo."""

import contextlib
import re
import time
from itertools import count
from pathlib import Path

from brokerlab.formats import files, sudo_user
from brokerlab.formats.errors import BadInput


def slug(name: str) -> str:
    """A user's text, cut down to what is safe in a file's name."""
    return re.sub(r"[^\w-]+", "-", name).strip("-")[:60] or "run"


def default_path(name: str) -> Path:
    """`runs/NAME-DATE-TIME`, created so that a run beside this one takes another."""
    stem = slug(name) + time.strftime("-%Y%m%d-%H%M%S")
    if Path("runs").exists() and not Path("runs").is_dir():
        raise BadInput("runs: not a folder; name one with --out")
    files.make_folder(Path("runs"))
    for attempt in count(1):
        path = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
        with files.writing(path), contextlib.suppress(FileExistsError):
            path.mkdir()
            break
    return path


def refuse_used(path: Path) -> None:
    try:
        if path.exists() and any(path.iterdir()):
            raise BadInput(f"{path}: already holds files; name a new or empty folder with --out")
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None


def create(path: Path) -> Path:
    files.make_folder(path)
    with files.writing(path):
        sudo_user.give(path)
    return path.resolve()
