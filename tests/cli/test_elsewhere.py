"""The commands on a system that is not Linux, as far as one can be imitated here."""

import subprocess
import sys

import pytest

from brokerlab.testbed.examples import EXAMPLES

# The libraries load first: each has its own builds for other systems.
WINDOWS = """
import os, signal, socket, sys
import asyncio, jinja2, matplotlib.figure, networkx, pika, psutil, rich.console, scipy.stats, typer

for module in ("fcntl", "grp", "mininet", "pty", "pwd", "resource", "termios"):
    sys.modules[module] = None
for module, names in {
    os: "O_NOFOLLOW chown fork getegid geteuid getgid getuid killpg sched_getaffinity",
    signal: "SIGCHLD SIGCONT SIGHUP SIGKILL SIGPIPE SIGQUIT SIGSTOP SIGUSR1 SIGUSR2",
    socket: "AF_PACKET AF_UNIX",
}.items():
    for name in names.split():
        delattr(module, name)
sys.platform = "elsewhere"

from brokerlab.cli.main import main
main()
"""


def brokerlab(folder, *words):
    argv = [sys.executable, "-c", WINDOWS, *words]
    done = subprocess.run(argv, cwd=folder, capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    return done.returncode, done.stdout + done.stderr


def test_files_are_checked_drawn_simulated_and_reported(tmp_path):
    (tmp_path / "field.yaml").write_text(
        "topology: {kind: sensor-field, sensors: 20, gateways: 4, area: [150, 100]}\n"
        "election: {engine: simulated}\n"
    )
    assert brokerlab(tmp_path, "validate", EXAMPLES / "failover.yaml")[0] == 0
    assert brokerlab(tmp_path, "graph", EXAMPLES / "own_network.yaml")[0] == 0
    assert "10 Mbit/s" in (tmp_path / "own_network.svg").read_text()
    assert brokerlab(tmp_path, "run", "field.yaml", "--out", "out", "--no-report")[0] == 0
    assert brokerlab(tmp_path, "report", "out")[0] == 0
    assert (tmp_path / "out/report.html").exists()


@pytest.mark.parametrize("words", [["run", EXAMPLES / "failover.yaml"], ["ps"], ["doctor"]])
def test_what_needs_linux_names_the_way_forward(tmp_path, words):
    code, output = brokerlab(tmp_path, *words)
    assert (code, "WSL 2" in output) == (3, True)
    assert not list(tmp_path.iterdir())
