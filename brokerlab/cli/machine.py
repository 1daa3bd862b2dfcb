"""The commands that look at this machine, or put files on it."""

import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

from brokerlab.formats.errors import BadInput, CannotRun


def setup(
    packages: Annotated[
        list[str] | None, typer.Argument(help="More packages, such as an example's servers.")
    ] = None,
) -> None:
    """Install the system packages that labs need, on Debian or Ubuntu. It starts no service."""
    from brokerlab.testbed.host import requirements

    if sys.platform != "linux":
        raise CannotRun(requirements.NOT_LINUX)
    if subprocess.run(["bash", requirements.SETUP_SCRIPT, "--also", *(packages or ())]).returncode:
        raise typer.Exit(CannotRun.exit_code)
    doctor()


def doctor() -> None:
    """List what is installed, and the command that installs each missing part."""
    from brokerlab.testbed.host.doctor import examine

    findings = examine()
    for finding in findings:
        mark = "ok" if finding.present else "MISSING" if finding.required else "absent"
        print(f"{mark:8}{finding.subject}")
        if not finding.present:
            print(f"{'':10}{finding.remedy}")
    if any(finding.required and not finding.present for finding in findings):
        raise typer.Exit(3)


def init(folder: Annotated[Path, typer.Argument()] = Path("examples")) -> None:
    """Write the example scenarios, scripts and deployment files into a folder."""
    from brokerlab.formats import files
    from brokerlab.testbed.examples import EXAMPLES

    sources = [
        path for path in EXAMPLES.rglob("*") if path.is_file() and "__pycache__" not in path.parts
    ]
    copies = {source: folder / source.relative_to(EXAMPLES) for source in sorted(sources)}
    if taken := [copy for copy in copies.values() if copy.exists() or copy.is_symlink()]:
        raise BadInput(f"{taken[0]} exists, so nothing was written; name another folder")
    for source, copy in copies.items():
        files.make_folder(copy.parent)
        files.write_file(copy, source.read_bytes())
        print(copy)
