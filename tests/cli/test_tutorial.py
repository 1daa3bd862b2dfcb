"""The tutorial's own commands, run in order outside the checkout, from a wheel that they build."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pika
import pytest

from brokerlab import compiled

CHECKOUT = Path(__file__).parents[2]
PAGE = (CHECKOUT / "docs/tutorial.md").read_text()
# We are root already, and the machine may have no sudo.
PRELUDE = 'set -e\nsudo() { [ "$1" = -v ] || "$@"; }\n'


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    ("language", "name"), [("yaml", "shop.yaml"), ("python", "test_orders.py")]
)
def test_the_page_shows_the_shipped_files(language, name):
    (shown,) = blocks(language)
    assert (CHECKOUT / "examples/tutorial" / name).read_text().endswith(shown)


@pytest.mark.root
def test_every_command_does_what_the_page_says(tmp_path):
    (tmp_path / "brokerlab").symlink_to(CHECKOUT)
    (project := tmp_path / "project").mkdir()
    offline = {
        # The new environment borrows our libraries, and gets only brokerlab itself from pip.
        "PYTHONPATH": str(Path(pika.__file__).parents[1]),
        "PIP_NO_INDEX": "1",
        "PIP_NO_BUILD_ISOLATION": "0",  # pip reads this one backwards.
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "HOME": str(tmp_path),
        "BROKERLAB_COMPILED": str(int(compiled.is_in_use())),  # The wheel takes our binaries.
    }
    script = (
        PRELUDE
        + "".join(blocks("sh"))
        + "python3 -c 'import brokerlab.protocols.tcp as m; print(m)'"
    )
    done = subprocess.run(
        ["bash", "-c", script],
        cwd=project,
        env=os.environ | offline,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"from '{project}/.venv/" in done.stdout
    assert done.stdout.endswith(".so'>\n") == compiled.is_in_use()
    assert "exit code 1\n" in done.stdout
    runs = project / "examples/tutorial/runs"
    results = {run.name: json.loads((run / "result.json").read_text()) for run in runs.iterdir()}
    for name, result in results.items():
        assert result["messages"]["confirmed"] >= 300
        assert (result["messages"]["lost"] > 0) == (name == "none")
        assert result["faults"][0]["outage_ms"] > 0
        assert "placed 300" in (runs / name / "logs/command-h1.log").read_text()
    assert results.keys() == {"haproxy", "sdc", "none"}
