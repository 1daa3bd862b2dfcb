"""Running a user's Python file, and naming its line when it fails."""

import contextlib
import importlib.util
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from brokerlab.formats.errors import BadInput


@contextlib.contextmanager
def blamed(path: Path) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f":{frame.lineno}" for frame in frames if frame.filename == str(path)]
        place = f"{path}{''.join(lines[-1:])}"
        raise BadInput(f"{place}: {type(error).__name__}: {error}") from None


def run(path: Path) -> ModuleType:
    """The file as a module, which can import the files beside it."""
    spec = importlib.util.spec_from_file_location(f"brokerlab_user_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))
    sys.dont_write_bytecode = True  # root must leave no __pycache__ in the user's folder
    with blamed(path):
        spec.loader.exec_module(module)
    return module
