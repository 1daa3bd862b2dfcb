"""A sweep's folder: whose sweep it holds, and where runs go that no longer belong to it."""

import json
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from brokerlab.formats import files
from brokerlab.formats.errors import BadInput
from brokerlab.scenarios import folder

VERSION = 2
MANIFEST = "sweep.json"
SUPERSEDED = "superseded"
_SUMMARIES = ("runs.csv", "summary.csv", "summary.svg", "report.html")


def claim(out: Path, identity: str, names: Sequence[str]) -> None:
    """Make the folder this sweep's. Raises BadInput if it holds anything else."""
    manifest = out / MANIFEST
    if manifest.is_file():
        _check_manifest(manifest, identity, names)
    else:
        folder.refuse_used(out)
    folder.create(out)
    content = {"version": VERSION, "identity": identity, "variants": names}
    files.write_file(manifest, json.dumps(content, indent=2) + "\n")


def _check_manifest(manifest: Path, identity: str, names: Sequence[str]) -> None:
    try:
        earlier = json.loads(manifest.read_bytes())
        version = earlier.get("version", 1)
        if version > VERSION:
            raise BadInput(f"{manifest}: is of version {version}; upgrade brokerlab")
        # Version 1 hashed other things. None of its runs is pooled, so its names are enough.
        same = earlier["variants"] == list(names)
        same = same and (version == 1 or earlier["identity"] == identity)
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise BadInput(f"{manifest}: not the manifest of a sweep ({error!r})") from None
    if not same:
        cause = "holds a sweep of other scenarios; name another with --out"
        raise BadInput(f"{manifest.parent}: {cause}")


def set_aside(out: Path, runs: Sequence[Path]) -> Path:
    """Move runs, and the summaries made from them, to a new folder under `superseded/`."""
    numbered = (out / SUPERSEDED / str(number) for number in count(1))
    aside = next(path for path in numbered if not path.exists())
    summaries = [out / name for name in _SUMMARIES if (out / name).exists()]
    for path in (*runs, *summaries):
        target = aside / path.relative_to(out)
        for end in (path, target):
            if not end.parent.resolve().is_relative_to(out.resolve()):
                raise BadInput(f"{end.parent}: a link leads out of the sweep's folder; remove it")
        folder.create(target.parent)
        try:
            path.rename(target)
        except OSError as error:
            raise BadInput(f"{path}: could not be moved to {target}: {error.strerror}") from None
    return aside
