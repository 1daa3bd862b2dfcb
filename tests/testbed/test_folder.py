"""A lab's folder: used once, never written through a link, and on a disk that may fill."""

import subprocess
import sys

import pytest

import brokerlab

pytestmark = pytest.mark.root


def bare_lab(folder):
    return brokerlab.Lab(brokerlab.star(brokers=0), mode="none", folder=folder)


def test_a_folder_that_holds_an_earlier_history_is_refused(tmp_path):
    (tmp_path / "history.jsonl").write_text("earlier\n")
    with pytest.raises(brokerlab.BrokerlabError, match="already holds"), bare_lab(tmp_path):
        pass
    assert (tmp_path / "history.jsonl").read_text() == "earlier\n"


@pytest.mark.parametrize(("name", "target"), [("history.jsonl", "theirs/new"), ("logs", "theirs")])
def test_a_link_in_the_folder_is_refused(tmp_path, name, target):
    (tmp_path / "theirs").mkdir()
    (tmp_path / name).symlink_to(tmp_path / target)
    with pytest.raises(brokerlab.BrokerlabError, match=name), bare_lab(tmp_path):
        pass
    assert not list((tmp_path / "theirs").iterdir())


def test_a_disk_that_fills_during_a_run_is_the_machines_fault(tmp_path):
    (tmp_path / "disk").mkdir()
    (tmp_path / "fill.yaml").write_text(
        "topology: {clients: 1, brokers: 0}\ncluster: none\nworkloads:\n"
        "  - {kind: command, host: h1, run: [dd, if=/dev/zero, of=disk/filler]}\n"
    )
    script = 'mount -t tmpfs -o size=1m tmpfs disk && exec "$@"'
    run = [sys.executable, "-m", "brokerlab", "run", "fill.yaml", "--out", "disk/run"]
    done = subprocess.run(
        ["unshare", "--mount", "sh", "-c", script, "sh", *run],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "Traceback" in done.stderr) == (3, False), done.stderr
    assert "the disk is full" in done.stderr
