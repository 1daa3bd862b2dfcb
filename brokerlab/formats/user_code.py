"""Loading a user's Python file, naming its line when it fails, and noting the files it reads."""

import contextlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, TypeVar

from brokerlab.formats.errors import BadInput

T = TypeVar("T")

_MODULE_PREFIX = "brokerlab_user_"
_INSTALLED = (sys.prefix, sys.base_prefix, str(Path(__file__).parents[1]), "/proc", "/sys", "/dev")

_imported: dict[str, Path] = {}
"""The modules that users' files have imported from beside themselves."""
_opened: set[Path] = set()


def describe(error: BaseException, path: Path | str | None) -> str:
    """An error in one line, with the last line of the user's file that its traceback has."""
    cause = f"{type(error).__name__}: {error}"
    if path is None:
        return cause
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}:{error.lineno}: {type(error).__name__}: {error.msg}"
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == str(path)]
    return f"{path}:{lines[-1]}: {cause}" if lines else f"{path}: {cause}"


@contextlib.contextmanager
def blamed(path: Path) -> Iterator[None]:
    """Turn whatever a user's file raises meanwhile into BadInput."""
    try:
        yield
    except (Exception, SystemExit) as error:
        raise BadInput(describe(error, path)) from None


def run(path: Path) -> ModuleType:
    """The file as a module, which can import the files beside it."""
    spec = importlib.util.spec_from_file_location(_MODULE_PREFIX + path.stem, path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    sys.dont_write_bytecode = True  # root must leave no __pycache__ in the user's folder
    _watch_opens()
    known = set(sys.modules)
    try:
        with blamed(path):
            spec.loader.exec_module(module)
    finally:
        for name in sys.modules.keys() - known:
            file = Path(getattr(sys.modules[name], "__file__", None) or "")
            if file.suffix == ".py" and file.is_relative_to(path.parent) and is_users(file):
                _imported[name] = file.absolute()
    return module


def load_class(path: Path, name: str, base: type[T]) -> type[T]:
    """A subclass of one of brokerlab's public classes, from a user's file."""
    found = getattr(run(path), name, None)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise BadInput(f"{path} has no subclass of brokerlab.{base.__name__} named {name}")
    return found


def files_read() -> set[Path]:
    """The files that users' code has imported or opened in this process since `forget`."""
    return {*_imported.values(), *_opened}


def note_read(paths: Iterable[Path]) -> None:
    """Count these among `files_read`: a user's code read them in another process."""
    _opened.update(filter(is_users, paths))


def forget() -> None:
    """Have the next `run` import the user's modules afresh, as a new process would."""
    for name in _imported:
        sys.modules.pop(name, None)
    _imported.clear()
    _opened.clear()


def is_users(path: Path) -> bool:
    """Whether a file is neither the system's nor of an installed package."""
    installed = any(path.absolute().is_relative_to(folder) for folder in _INSTALLED)
    return not installed and "site-packages" not in path.parts


@cache
def _watch_opens() -> None:
    sys.addaudithook(_note_open)


def _note_open(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or isinstance(arguments[0], int):
        return
    name, _, flags = arguments
    if flags & (os.O_WRONLY | os.O_RDWR):
        return
    frame: FrameType | None = sys._getframe()
    while frame and not frame.f_globals.get("__name__", "").startswith(_MODULE_PREFIX):
        frame = frame.f_back
    path = Path(os.fsdecode(name)).absolute()
    if frame and path.suffix != ".pyc" and is_users(path):
        _opened.add(path)
