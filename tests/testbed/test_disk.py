"""`storage: disk`: the files are on the machine's disk, and gone however the lab ends."""

import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import brokerlab
from brokerlab.formats.errors import CannotRun
from brokerlab.testbed.host import disk
from brokerlab.testbed.host.processes import wait_until

pytestmark = pytest.mark.root

SCRIPT = """
import sys, brokerlab

with brokerlab.Lab(brokerlab.star(clients=1, brokers=2), broker="mosquitto", storage="disk") as lab:
    names = "b1/mosquitto.db", "listener-b1/sessions.json"
    files = [lab.context.storage / name for name in names]
    lab.wait_until(lambda: all(file.exists() for file in files), "the files")
    print(*lab.network.run("b1", ["stat", "-fc%T", *files]).stdout.split(), flush=True)
    sys.stdin.readline()
"""


def loop_files(folder):
    names = []
    for path in Path("/sys/block").glob("loop*/loop/backing_file"):
        with contextlib.suppress(OSError):  # It has just been detached.
            names.append(path.read_text())
    return [name for name in names if name.startswith(str(folder))]


def test_brokers_and_listeners_write_to_it_and_sigkill_leaves_nothing(monkeypatch):
    with tempfile.TemporaryDirectory(dir=disk.DEFAULT_FOLDER) as folder:
        monkeypatch.setenv(disk.VARIABLE, folder)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-c", SCRIPT], text=True, **pipes) as owner:
            try:
                assert owner.stdout.readline() == "ext2/ext3 ext2/ext3\n"
                assert len(loop_files(folder)) == 1 and not list(Path(folder).iterdir())
            finally:
                owner.kill()
        wait_until(lambda: not loop_files(folder), "the kernel to free the disk", 60)


@pytest.mark.parametrize(
    ("folder", "cause"), [("/dev/shm", "is in memory"), ("/none", "no folder")]
)
def test_a_folder_that_is_on_no_disk_is_refused_before_anything_starts(monkeypatch, folder, cause):
    monkeypatch.setenv(disk.VARIABLE, folder)
    lab = brokerlab.Lab(brokerlab.star(brokers=2), broker="mosquitto", storage="disk")
    with pytest.raises(CannotRun, match=f"{cause}.* BROKERLAB_DISK"):
        lab.demand_machine()
