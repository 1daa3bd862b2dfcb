"""Gives each command its $BROKERLAB_OPS and its working folder, and has the former read."""

import os
import signal
import sys
import tempfile
import time
from pathlib import Path

import msgspec

from brokerlab.formats import files
from brokerlab.formats.events.log import EventReader
from brokerlab.formats.events.ops import StillReceiving
from brokerlab.scenarios.ops import main as reader
from brokerlab.scenarios.ops.outstanding import EVENTS, QUIET_NS, Outstanding
from brokerlab.scenarios.workloads.base import Activity, Stage
from brokerlab.scenarios.workloads.workers import await_exit, await_ready

_LONGEST_WAIT_NS = 30_000_000_000
_POLL_S = 0.1
_STALL_NS = 500_000_000


def variables(stage: Stage, command: str, host: str) -> dict[str, str]:
    """Make a command's own file and folder, which end with the lab, and name them."""
    folder = Path(tempfile.mkdtemp(prefix=f"{command}-", dir=stage.lab.network.scratch))
    folder.chmod(0o755)
    ops = folder / "ops.jsonl"
    os.close(files.create_new(ops))
    stage.ops_files[command] = host, str(ops)
    work = files.make_subfolder(folder / "work")
    return {"BROKERLAB_OPS": str(ops), "BROKERLAB_WORK_DIR": str(work)}


class OpsFiles(Activity):
    """They are being read once this is made. It must stop after the commands do."""

    def __init__(self, stage: Stage, has_background: bool) -> None:
        self._stage, self._has_background = stage, has_background
        lab = stage.lab
        plan = lab.private / "ops.json"
        plan.write_bytes(
            msgspec.json.encode(
                reader.Plan(str(lab.history), str(lab.network.logs), stage.ops_files)
            )
        )
        argv = [sys.executable, "-Pm", reader.__name__, str(plan)]
        self._process = lab.network.start(None, argv, name=reader.NAME, urgent=True)
        await_ready([self._process], stage)
        self._history = EventReader(lab.history)
        self._outstanding = Outstanding()

    def _catch_up(self) -> set[str]:
        """Returns the commands that have received something that was owed, since the last call."""
        readers = map(self._outstanding.take, self._history.read(*EVENTS))
        return set(filter(None, readers))

    def _poll(self) -> set[str]:
        time.sleep(_POLL_S)
        self._stage.lab.check()
        return self._catch_up()

    @property
    def is_stalled(self) -> bool:
        self._catch_up()
        return self._outstanding.unanswered_since < time.monotonic_ns() - _STALL_NS

    @property
    def _may_have_work(self) -> bool:
        paths = (Path(path) for _, path in self._stage.ops_files.values())
        return self._has_background and any(p.is_file() and p.stat().st_size for p in paths)

    def stop_sending(self) -> None:
        self._outstanding.load_end = time.monotonic_ns()

    def finish_sending(self) -> None:
        """Let background writers have their last confirms, before anything is read back."""
        outstanding, deadline = self._outstanding, time.monotonic_ns() + QUIET_NS
        while self._may_have_work and time.monotonic_ns() < deadline:
            self._poll()
            if outstanding.unanswered_since >= outstanding.load_end:
                return

    def after_load(self) -> None:
        """Let background programs read what was sent during the load, for as long as they do."""
        if not self._may_have_work:
            return
        start = progress = time.monotonic_ns()
        readers: set[str] = set()
        while time.monotonic_ns() < start + _LONGEST_WAIT_NS:
            if busy := self._poll():
                readers, progress = busy, time.monotonic_ns()
            is_quiet = time.monotonic_ns() > progress + self._outstanding.patience_ns
            if is_quiet or not self._outstanding.unreceived:
                return
        for command in sorted(readers):
            self._stage.events.write(StillReceiving(command))

    def stop(self) -> None:
        self._process.check()
        self._process.signal(signal.SIGTERM)
        await_exit([self._process], self._stage)
