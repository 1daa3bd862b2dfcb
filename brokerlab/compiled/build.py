"""Compiling the hot modules: `python -m brokerlab.compiled.build` does so if they are not current.

It needs mypy, setuptools, a C compiler and Python's headers.
"""

import ast
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from brokerlab import compiled
from brokerlab.formats.errors import CannotRun

# Other libraries are left unread, so that a build is the same whichever of them are installed.
_MYPY = ["--no-site-packages", "--ignore-missing-imports", "--follow-imports=silent"]
_SETUP = """
from mypyc.build import mypycify
from setuptools import setup

extensions = mypycify({arguments!r}, group_name={library!r}, opt_level="1", debug_level="0")
setup(name="hot", packages=[], ext_modules=extensions)
"""
_SHOWN_LINES = 15
_SLOWER = "brokerlab is not compiled, so its listeners will be slower"


def build(target: Path) -> None:
    """Make `target` a folder of binaries with their digest. Raises CannotRun."""
    if not _has_tools():
        raise CannotRun(
            f"{_SLOWER}: that needs a C compiler and Python's headers (gcc and python3-dev)."
        )
    sources = compiled.sources()
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        for path, content in (sources | {Path("__init__.py"): b""}).items():
            (work / "brokerlab" / path).parent.mkdir(parents=True, exist_ok=True)
            (work / "brokerlab" / path).write_bytes(content)
        files = [module.replace(".", "/") + ".py" for module in compiled.MODULES]
        for file in files:
            (work / file).write_bytes(_keeping_annotations((work / file).read_bytes()))
        script = _SETUP.format(
            arguments=[*_MYPY, "--config-file=", *files], library=compiled.LIBRARY
        )
        (work / "setup.py").write_text(script)
        done = subprocess.run(
            [sys.executable, "setup.py", "--quiet", "build_ext", "--build-lib", "lib"],
            cwd=work,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
        if done.returncode:
            said = "\n".join(done.stdout.splitlines()[-_SHOWN_LINES:])
            raise CannotRun(f"{said}\n{_SLOWER}: mypyc failed, as shown above.")
        # New files, since processes may be running the old ones. The digest comes last.
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(work / "lib", target)
        (target / compiled.DIGEST.name).write_text(compiled.digest(sources))


def _has_tools() -> bool:
    compiler = (os.environ.get("CC") or sysconfig.get_config_var("CC") or "cc").split()[0]
    return bool(shutil.which(compiler)) and Path(sysconfig.get_path("include"), "Python.h").exists()


def _keeping_annotations(source: bytes) -> bytes:
    """mypyc reduces a field's `list[int]` to `list`, and msgspec needs the whole of it."""
    for node in ast.parse(source).body:
        if isinstance(node, ast.ClassDef):
            fields = [each for each in node.body if isinstance(each, ast.AnnAssign)]
            if hints := {ast.unparse(f.target): ast.unparse(f.annotation) for f in fields}:
                source += f"setattr({node.name}, '__annotations__', {hints!r})\n".encode()
    return source


if __name__ == "__main__" and compiled.is_wanted() and not compiled.is_current():
    print("Compiling the listener's hot modules", flush=True)
    try:
        build(compiled.FOLDER)
    except CannotRun as error:
        sys.exit(str(error))
