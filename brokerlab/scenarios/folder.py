"""The run folder, which belongs to the user who called sudo."""

import re
import tempfile
import time
from itertools import count
from pathlib import Path

from brokerlab.formats.errors import BadInput
from brokerlab.testbed.host import sudo_user


def slug(name: str) -> str:
    """A user's text, cut down to what is safe in a file's name."""
    return re.sub(r"[^\w-]+", "-", name).strip("-")[:60] or "run"


def default_path(name: str) -> Path:
    """`runs/NAME-DATE-TIME`, created so that a run beside this one takes another."""
    stem = slug(name) + time.strftime("-%Y%m%d-%H%M%S")
    for attempt in count(1):
        path = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            sudo_user.make_folder(path.parent)
            path.mkdir()
            break
        except FileExistsError:
            if not path.parent.is_dir():
                raise BadInput("runs: not a folder; name one with --out") from None
        except OSError as error:
            raise BadInput(f"{path}: {error.strerror}; name another folder with --out") from None
    return path


def refuse_used(path: Path) -> None:
    try:
        if path.exists() and any(path.iterdir()):
            raise BadInput(f"{path}: already holds files; name a new or empty folder with --out")
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None


def create(path: Path) -> Path:
    try:
        sudo_user.make_folder(path)
        sudo_user.give(path)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    return path.resolve()


def save(path: Path, content: str | bytes) -> None:
    """Write a whole file or none of it, and never through a link that the folder's owner made."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".saving-") as private:
            draft = Path(private, path.name)
            draft.write_bytes(content.encode() if isinstance(content, str) else content)
            sudo_user.give(draft)
            draft.replace(path)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
