"""Finds the files that a scenario reads.

Those that brokerlab reads are named in the file. What a user's program reads can only be estimated,
so this errs towards too many: every file that its arguments, its variables or its scripts name.
"""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from brokerlab.scenarios.model.scenario import ScenarioFile

_SCRIPT_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".sh")
_MAX_SCRIPT_BYTES = 1 << 20
_WORD = re.compile(r"[\w./@+-]{1,255}")
_CLASS_NAME = re.compile(r"(?<=\.py):\w+$")
_NOT_FILES = ("/proc/", "/sys/", "/dev/")


class InputFiles(NamedTuple):
    certain: set[Path]
    """Those that the scenario's own keys name, and all scripts."""
    mentioned: set[Path]
    """Those that a program's words name, which it may as well write as read."""


def find(file: ScenarioFile) -> InputFiles:
    settings = file.scenario.resolved()
    workloads = settings.pop("workloads")
    settings.pop("name", None)
    certain = {path for text in _texts(settings) if (path := named_file(text))}
    for named in file.scenario.inputs:
        certain.update(_files_under(named.absolute(), "*"))

    passed_on = [settings_of.get("options") for settings_of in _sections(settings)]
    passed_on += [each.get(key) for each in workloads for key in ("run", "env", "ready")]
    words = {word for text in _texts(passed_on) for word in (text, *_WORD.findall(text))}
    mentioned = {path for word in words for path in _meanings(word, file.folder)}

    unread = [path for path in certain | mentioned if _is_script(path)]
    while unread:
        script = unread.pop()
        certain.add(script)
        found = _named_in(script, {script.parent, file.folder}) - certain - mentioned
        mentioned |= found
        unread += filter(_is_script, found)
    return InputFiles(certain, mentioned - certain)


def named_file(text: str) -> Path | None:
    """The file of a setting that is a path, or a `file.py:Class`."""
    path = _CLASS_NAME.sub("", text)
    return _tidy(path) if os.path.isfile(path) else None  # noqa: PTH113 (any text is safe in it)


def _sections(settings: dict[str, object]) -> list[dict[str, object]]:
    return [value for value in settings.values() if isinstance(value, dict)]


def _texts(data: object) -> Iterator[str]:
    if isinstance(data, dict):
        data = list(data.values())
    if isinstance(data, list):
        for item in data:
            yield from _texts(item)
    elif isinstance(data, str):
        yield data


def _meanings(word: str, folder: Path) -> Iterator[Path]:
    """The files that a word may stand for: as a path, as a module, or as a folder of code."""
    names = {word, word.lstrip(".").replace(".", "/"), word.lstrip(".").partition(".")[0]}
    for name in names:
        base = os.path.normpath(folder / name)
        if not name.strip("./") or base.startswith(_NOT_FILES):
            continue
        for suffix in ("", *_SCRIPT_SUFFIXES):
            if os.path.isfile(base + suffix):  # noqa: PTH113
                yield Path(base + suffix)
        if os.path.isdir(base) and folder in Path(base).parents:  # noqa: PTH112
            yield from filter(_has_script_suffix, _files_under(Path(base), "*.*"))


def _named_in(script: Path, folders: Iterable[Path]) -> set[Path]:
    """The files in these folders that a script's words name, as an import or an `open` does."""
    try:
        words = set(_WORD.findall(script.read_text(errors="replace")))
    except OSError:
        return set()
    return {
        path
        for folder in folders
        for word in words
        for path in _meanings(word, folder)
        if path.is_relative_to(folder)
    }


def _files_under(path: Path, pattern: str) -> Iterator[Path]:
    """A file, or those in a folder. Installed packages, caches and hidden folders are left out."""
    if path.is_file():
        yield _tidy(path)
    for parent, folders, names in os.walk(path):
        if "pyvenv.cfg" in names:
            folders.clear()
            continue
        skipped = ("node_modules", "__pycache__")
        folders[:] = [name for name in folders if name not in skipped and name[0] != "."]
        files = (Path(parent, name) for name in names)
        yield from (_tidy(file) for file in files if file.match(pattern) and file.is_file())


def _has_script_suffix(path: Path) -> bool:
    return path.suffix in _SCRIPT_SUFFIXES


def _is_script(path: Path) -> bool:
    runnable = _has_script_suffix(path) or (not path.suffix and os.access(path, os.X_OK))
    return runnable and path.stat().st_size <= _MAX_SCRIPT_BYTES


def _tidy(path: Path | str) -> Path:
    return Path(os.path.normpath(Path(path).absolute()))
