"""However a lab's owner ends, the machine is left as it was."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from brokerlab.testbed.host.processes import wait_until

pytestmark = pytest.mark.root

SCRIPT = """
import sys, brokerlab
from brokerlab.testbed.network.network import Network

print("starting", flush=True)
with Network(brokerlab.two_switch()) as network:
    network.ovs.learn()
    network.run("h1", ["setsid", "--fork", "sh", "-c", "sleep 600 >/dev/null 2>&1 &"])
    print("up", flush=True)
    sys.stdin.readline()
    reached = network.run("h1", ["ping", "-c1", "-w10", "b1"]).returncode == 0
sys.exit(5 if reached else 6)
"""


def machine(temporary):
    sysctls = ("fs/file-max", "net/core/rmem_max", "net/ipv4/neigh/default/gc_thresh3")
    return {
        "interfaces": socket.if_nameindex(),
        "mounts": Path("/proc/self/mounts").read_text(),
        "hosts": Path("/etc/hosts").read_text(),
        "files": [sorted(folder.iterdir()) for folder in (temporary, Path("/run/lock"))],
        "sysctls": [Path("/proc/sys", name).read_text() for name in sysctls],
    }


def start(temporary):
    return subprocess.Popen(
        [sys.executable, "-c", SCRIPT],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        cwd=temporary,
        env={**os.environ, "TMPDIR": str(temporary), "HOME": str(temporary)},
        start_new_session=True,
    )


def alive(processes):
    def runs(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(runs, processes))


ENDINGS = {
    "normal": (lambda owner: owner.stdin.close(), {5}),
    "interrupt": (lambda owner: owner.send_signal(signal.SIGINT), {130}),
    "interrupt-group": (lambda owner: os.killpg(owner.pid, signal.SIGINT), {130}),
    "terminate": (lambda owner: owner.terminate(), {143}),
    "kill": (lambda owner: owner.kill(), {-9}),
}


@pytest.mark.parametrize(
    ("ending", "stage"),
    [*((ending, "up") for ending in ENDINGS), ("interrupt", "building"), ("kill", "building")],
)
def test_nothing_is_left(tmp_path, ending, stage):
    before = machine(tmp_path)
    with start(tmp_path) as owner:
        assert owner.stdout.readline() == "starting\n"
        if stage == "up":
            assert owner.stdout.readline() == "up\n"
        tree = psutil.Process(owner.pid)
        wait_until(lambda: len(tree.children(recursive=True)) > 3, "the lab's processes", 60)
        processes = tree.children(recursive=True)
        assert len(alive(processes)) >= 2
        end, codes = ENDINGS[ending]
        end(owner)
        assert owner.wait(60) in codes
    wait_until(lambda: not alive(processes), "the lab's processes to end", 30)
    assert machine(tmp_path) == before


def test_two_labs_with_the_same_names_and_addresses_run_side_by_side(tmp_path):
    with start(tmp_path) as one, start(tmp_path) as other:
        for owner in (one, other):
            assert [owner.stdout.readline() for _ in range(2)] == ["starting\n", "up\n"]
        for owner in (one, other):
            owner.stdin.close()
            assert owner.wait(60) == 5
