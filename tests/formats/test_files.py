import os
import subprocess
import sys
from pathlib import Path

import pytest

from brokerlab.formats import files
from brokerlab.formats.errors import BadInput
from brokerlab.formats.events.log import EventLog


@pytest.fixture
def link(tmp_path):
    """A link to a file that must stay as it is."""
    theirs = tmp_path / "theirs"
    theirs.write_text("precious")
    (tmp_path / "link").symlink_to(theirs)
    yield tmp_path / "link"
    assert theirs.read_text() == "precious"


@pytest.mark.parametrize("write", [files.write_file, files.write_output])
def test_a_link_to_a_file_is_replaced_and_not_followed(link, write):
    write(link, "ours")
    assert (link.is_symlink(), link.read_text()) == (False, "ours")


@pytest.mark.parametrize("opener", [files.open_log, files.create_new, files.make_subfolder])
def test_a_link_in_the_place_of_a_log_or_a_subfolder_is_refused(link, opener):
    with pytest.raises(BadInput, match=str(link)):
        opener(link)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a link away")
def test_events_are_not_written_through_another_users_link(link):
    os.lchown(link, 12345, 12345)
    with pytest.raises(OSError, match="symbolic links"):
        EventLog(link, "lab")


@pytest.mark.parametrize("redirected", [False, True])
def test_output_can_go_to_standard_output_after_what_was_printed(tmp_path, redirected):
    stdout, log = tmp_path / "stdout", tmp_path / "log"
    stdout.symlink_to("/proc/self/fd/1")
    program = (
        "import pathlib, sys; from brokerlab.formats import files; print('first'); "
        "files.write_output(pathlib.Path(sys.argv[1]), 'second')"
    )
    with log.open("w") as file:
        done = subprocess.run(
            [sys.executable, "-c", program, stdout],
            stdout=file if redirected else subprocess.PIPE,
            text=True,
        )
    assert (log.read_text() if redirected else done.stdout) == "first\nsecond"
    assert stdout.is_symlink()


def test_output_can_go_to_a_named_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    files.write_output(pipe, "verdict")
    assert (os.read(reader, 100), pipe.is_fifo()) == (b"verdict", True)
    os.close(reader)


def test_a_full_disk_is_the_machines_fault():
    with pytest.raises(files.DiskFull, match="/dev/full: the disk is full") as failure:
        EventLog(Path("/dev/full"), "lab").warn("anything")
    assert failure.value.exit_code == 3
