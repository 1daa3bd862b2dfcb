"""A run folder on its way back from a worker: plain files and folders, and never a link."""

import os
import tempfile
from pathlib import Path, PureWindowsPath

import msgspec

from brokerlab.experiments.remote.messages import MAX_BYTES, Finished, Placement
from brokerlab.formats import files
from brokerlab.formats.errors import CannotRun

PLACEMENT = "worker.json"


def pack(folder: Path) -> Finished:
    packed, size = Finished([], {}, []), 0
    for parent, folders, names in os.walk(folder):
        for path in (Path(parent, name) for name in (*folders, *names)):
            name = path.relative_to(folder).as_posix()
            if path.is_symlink():
                continue
            if path.is_dir():
                packed.folders.append(name)
            elif path.is_file():
                if (size := size + path.stat().st_size) > MAX_BYTES:
                    limit = f"{MAX_BYTES >> 20:,} MiB"
                    raise CannotRun(f"with {name} its folder is over {limit}, too large to return")
                packed.files[name] = path.read_bytes()
    return packed


def unpack(packed: Finished, out: Path) -> None:
    """The folder appears whole or not at all, and nothing is written outside it."""
    for name in (*packed.folders, *packed.files):
        path = PureWindowsPath(name)  # It splits at both kinds of slash, and knows drives.
        if path.anchor or ".." in path.parts or not path.parts or "\0" in name:
            raise CannotRun(f"the worker returned {name!r}, which is outside the run's folder")
    files.make_folder(out.parent.parent)
    files.make_subfolder(out.parent)
    with files.writing(out), tempfile.TemporaryDirectory(dir=out.parent, prefix=".saving-") as own:
        draft = Path(own, "run")
        for name in ("", *packed.folders):
            files.make_folder(draft / name)
        for name, content in packed.files.items():
            with os.fdopen(files.create_new(draft / name), "wb") as file:
                file.write(content)
        draft.rename(out)


def placement_of(folder: Path) -> Placement | None:
    """None for a run that no worker made."""
    try:
        return msgspec.json.decode((folder / PLACEMENT).read_bytes(), type=Placement)
    except (OSError, msgspec.DecodeError):
        return None
