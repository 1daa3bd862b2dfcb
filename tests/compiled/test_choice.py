"""Which code is imported: binaries only while they were made from the present source."""

import importlib
import os
import shutil
import subprocess
import sys

import pytest

from brokerlab import compiled

ASK = "from brokerlab.protocols import tcp; print(tcp.__file__.rpartition('.')[2])"


def python(folder, *words, **variables):
    env = os.environ | {"BROKERLAB_COMPILED": "1"} | variables
    return subprocess.run(
        [sys.executable, *words], cwd=folder, env=env, capture_output=True, text=True
    )


@pytest.fixture
def checkout(tmp_path):
    """A copy of the package whose digest is current, with or without binaries."""
    package = shutil.copytree(compiled.PACKAGE, tmp_path / "brokerlab")
    digest = package / compiled.DIGEST.relative_to(compiled.PACKAGE)
    digest.parent.mkdir(parents=True, exist_ok=True)
    digest.write_text(compiled.digest(compiled.sources()))
    return tmp_path


def test_all_the_listed_modules_are_compiled_or_none():
    files = [importlib.import_module(name).__file__ for name in compiled.MODULES]
    assert {file.endswith(".so") for file in files} == {compiled.is_in_use()}


@pytest.mark.parametrize("edited", ["protocols/tcp.py", "formats/control.py"])
def test_after_an_edit_the_source_runs_and_says_so(checkout, edited):
    with (checkout / "brokerlab" / edited).open("a") as source:
        source.write("\n")
    done = python(checkout, "-c", ASK)
    assert done.stdout == "py\n" and "changed since it was compiled" in done.stderr


def test_the_environment_can_ask_for_the_source(checkout):
    done = python(checkout, "-c", ASK, BROKERLAB_COMPILED="0")
    assert (done.stdout, done.stderr) == ("py\n", "")


def test_without_a_compiler_a_wheel_is_pure_python(checkout):
    shutil.rmtree(checkout / "brokerlab/compiled/lib")
    for name in ("pyproject.toml", "hatch_build.py", "README.md"):
        shutil.copy(compiled.PACKAGE.parent / name, checkout)
    (checkout / "examples").mkdir()
    done = python(checkout, "-m", "hatchling", "build", "--target", "wheel", CC="no-such-compiler")
    assert done.returncode == 0 and "needs a C compiler" in done.stderr
    assert [wheel.name.split("-", 2)[2] for wheel in checkout.glob("dist/*")] == [
        "py3-none-any.whl"
    ]
