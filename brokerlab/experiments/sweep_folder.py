"""A sweep's folder: whose sweep it holds, and where runs go that no longer belong to it."""

import json
from collections.abc import Sequence
from itertools import count
from pathlib import Path

import msgspec

from brokerlab.formats import files
from brokerlab.formats.errors import BadInput
from brokerlab.scenarios import folder

VERSION = 2
MANIFEST = "sweep.json"
SUPERSEDED = "superseded"
FIGURES, TABLES = "figures", "tables"
_SUMMARIES = ("runs.csv", "summary.csv", "summary.svg", "report.html", FIGURES, TABLES)


def variant_folders(out: Path, names: Sequence[str]) -> list[Path]:
    return [out / f"{number}-{folder.slug(name)}" for number, name in enumerate(names, 1)]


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


def variant_names(out: Path) -> list[str]:
    return _read_manifest(out / MANIFEST).variants


class _Manifest(msgspec.Struct):
    variants: list[str]
    identity: str
    version: int = 1


def _read_manifest(path: Path) -> _Manifest:
    try:
        content = json.loads(path.read_bytes())
        if (version := content.get("version", 1)) > VERSION:
            raise BadInput(f"{path}: is of version {version}; upgrade brokerlab")
        return msgspec.convert(content, _Manifest)
    except (OSError, ValueError, TypeError, AttributeError, msgspec.ValidationError) as error:
        raise BadInput(f"{path}: not the manifest of a sweep ({error!r})") from None


def _check_manifest(manifest: Path, identity: str, names: Sequence[str]) -> None:
    earlier = _read_manifest(manifest)
    # Version 1 hashed other things. None of its runs is pooled, so its names are enough.
    same = earlier.variants == list(names) and (
        earlier.version == 1 or earlier.identity == identity
    )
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
