"""Finds the files that a scenario reads.

Those that brokerlab reads are named in the file. What a user's program reads can only be estimated,
so this errs towards too many: every file that its arguments, its variables or its scripts name.
"""

import os
import re
from collections.abc import Iterator
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

from brokerlab.scenarios.model.scenario import ScenarioFile

MAX_SCRIPTS = 500
"""So many are searched for the names of further files."""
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
    read = [settings, [each.get("path") for each in workloads]]
    certain = {path for text in _texts(read) if (path := named_file(text))}
    for named in file.scenario.inputs:
        certain.update(_files_under(named))

    passed_on = [each.get(key) for each in _sections(settings) for key in ("options", "run")]
    passed_on += [each.get(key) for each in workloads for key in ("run", "env", "ready")]
    words = {word for text in _texts(passed_on) for word in (text, *_WORD.findall(text))}
    mentioned = {path for word in words for path in _meanings(word, file.folder, is_argument=True)}

    meanings = cache(_meanings)  # Scripts share most of their words.
    unread = [path for path in certain | mentioned if _is_script(path)]
    unread.sort()
    certain.update(unread)
    for _ in range(MAX_SCRIPTS):
        if not unread:
            break
        script = unread.pop()
        for folder, word in product((script.parent, file.folder), _words_in(script)):
            for path in sorted(meanings(word, folder) - certain - mentioned):
                if _is_script(path):
                    certain.add(path)
                    unread.append(path)
                else:
                    mentioned.add(path)
    return InputFiles(certain, mentioned - certain)


def named_file(text: str) -> Path | None:
    """The file of a setting that is a path, or a `file.py:Class`."""
    path = _CLASS_NAME.sub("", text)
    return tidy(path) if os.path.isfile(path) else None  # noqa: PTH113 (any text is safe in it)


def absolute_names(data: object) -> dict[str, Path]:
    """The words in a file's data that are paths from the root or the home folder."""
    words = set()
    for text in _texts(data):
        words.update([_CLASS_NAME.sub("", text), *_WORD.findall(text)])
    paths = {word: os.path.expanduser(word) for word in words}  # noqa: PTH111 (it never raises)
    return {word: tidy(path) for word, path in paths.items() if path.startswith("/")}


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


def _meanings(word: str, folder: Path, *, is_argument: bool = False) -> set[Path]:
    """The files that a word may stand for: as a path, as a module, or as a folder of code.

    An argument may name a file anywhere. A word in a script counts only inside the folder.
    """
    found: set[Path] = set()
    module = word.lstrip(".")
    for name in {word, module.replace(".", "/"), module.partition(".")[0]}:
        base = tidy(folder / name)
        is_inside = folder in base.parents
        if not (is_inside or is_argument) or str(base).startswith(_NOT_FILES):
            continue
        candidates = (f"{base}{suffix}" for suffix in ("", *_SCRIPT_SUFFIXES))
        found.update(map(Path, filter(os.path.isfile, candidates)))
        if is_inside and os.path.isdir(base):  # noqa: PTH112 (any text is safe in it)
            is_whole = is_argument or (base / "__init__.py").exists()
            files = _files_under(base) if is_whole else base.glob("*")
            found.update(path for path in files if _has_script_suffix(path) and path.is_file())
    return found


def _words_in(script: Path) -> list[str]:
    try:
        text = script.read_text(errors="replace")
    except OSError:
        return []
    # The words of a compiled program, such as /bin/sh, would name most of its neighbours.
    return [] if "\0" in text else sorted(set(_WORD.findall(text)))


def _files_under(path: Path) -> Iterator[Path]:
    """A file, or those in a folder. Installed packages, caches and hidden folders are left out."""
    if path.is_file():
        yield tidy(path)
    for parent, folders, names in os.walk(path):
        if "pyvenv.cfg" in names:
            folders.clear()
            continue
        skipped = ("node_modules", "__pycache__")
        folders[:] = [name for name in folders if name not in skipped and name[0] != "."]
        yield from filter(Path.is_file, (tidy(Path(parent, name)) for name in names))


def _has_script_suffix(path: Path) -> bool:
    return path.suffix in _SCRIPT_SUFFIXES


def _is_script(path: Path) -> bool:
    runnable = _has_script_suffix(path) or (not path.suffix and os.access(path, os.X_OK))
    return runnable and path.stat().st_size <= _MAX_SCRIPT_BYTES


def tidy(path: Path | str) -> Path:
    """Absolute, and with no `..`. Links stay."""
    return Path(os.path.normpath(Path(path).absolute()))
