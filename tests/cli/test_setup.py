"""The setup script refuses a machine that will not do, before it installs anything."""

import os
import re
import shutil
import subprocess

import pytest

from brokerlab.testbed.host.requirements import SETUP_SCRIPT

pytestmark = pytest.mark.skipif(not shutil.which("dpkg"), reason="needs Debian or Ubuntu")


@pytest.mark.parametrize(
    ("python", "candidate", "message"),
    [
        ("3.10.12", "4.0.5-1", "needs Python 3.11 to 3.14, and .* is 3.10.12"),
        ("3.15.0", "4.0.5-1", "needs Python 3.11 to 3.14, and .* is 3.15.0"),
        ("3.14.1", "(none)", "apt has no package e2fsprogs"),
    ],
)
def test_nothing_is_installed_where_it_could_not_work(tmp_path, python, candidate, message):
    fakes = {
        "id": "echo 0",
        "python": f"echo {python}",
        "dpkg-query": "exit 1",
        "apt-cache": f"echo '  Candidate: {candidate}'",
        "apt-get": f'echo "$@" >>{tmp_path}/asked',
    }
    for name, line in fakes.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{line}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "asked").touch()
    done = subprocess.run(
        ["bash", SETUP_SCRIPT, "--python", tmp_path / "python"],
        env={"PATH": f"{tmp_path}:{os.defpath}"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 3
    assert re.search(message, done.stderr)
    assert "install" not in (tmp_path / "asked").read_text()
