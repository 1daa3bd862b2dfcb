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
from brokerlab.formats.events.ops import OpsReported, StillReceiving
from brokerlab.scenarios.history import NEVER
from brokerlab.scenarios.ops import main as reader
from brokerlab.scenarios.workloads.base import Activity, Stage
from brokerlab.scenarios.workloads.workers import await_exit, await_ready

_QUIET_S = 2
_LONGEST_WAIT_S = 30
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
        self._waiting_since: dict[str, int] = {}
        """For each command that has had a confirm, its first `send` since the last."""

    @property
    def is_stalled(self) -> bool:
        waiting = self._waiting_since
        for event in self._history.read(OpsReported):
            for t, op, _, _ in event.ops:
                if op == "confirm":
                    waiting[event.command] = NEVER
                elif op == "send" and event.command in waiting:
                    waiting[event.command] = min(waiting[event.command], t)
        return min(waiting.values(), default=NEVER) < time.monotonic_ns() - _STALL_NS

    def stop_sending(self) -> None:
        self._load_ended = time.monotonic_ns()

    def after_load(self) -> None:
        """Let background programs read what was sent during the load, for as long as they do."""
        if not self._has_background:
            return
        if not any(os.path.getsize(path) for _, path in self._stage.ops_files.values()):  # noqa: PTH202
            return
        history, backlog = EventReader(self._stage.lab.history), _Backlog(self._load_ended)
        start = progress = time.monotonic()
        readers: set[str] = set()
        while True:
            time.sleep(_POLL_S)
            self._stage.lab.check()
            if busy := {each.command for each in history.read(OpsReported) if backlog.take(each)}:
                readers, progress = busy, time.monotonic()
            if not backlog or time.monotonic() > progress + _QUIET_S:
                return
            if time.monotonic() > start + _LONGEST_WAIT_S:
                break
        for command in sorted(readers):
            self._stage.events.write(StillReceiving(command))

    def stop(self) -> None:
        self._process.check()
        self._process.signal(signal.SIGTERM)
        await_exit([self._process], self._stage)


class _Backlog:
    """True while some id that was sent before a time has had fewer receipts than it has queues."""

    def __init__(self, until: int) -> None:
        self._until = until
        self._sent: dict[str, set[str]] = {}
        self._received: dict[str, set[str]] = {}

    def take(self, event: OpsReported) -> bool:
        """Returns whether it made the backlog shorter."""
        is_shorter = False
        for t, op, queue, name in event.ops:
            if op == "send" and t < self._until:
                self._sent.setdefault(name, set()).add(queue)
            elif op == "receive":
                is_shorter |= name in self._sent and queue not in self._received.get(name, ())
                self._received.setdefault(name, set()).add(queue)
        return is_shorter

    def __bool__(self) -> bool:
        return any(len(self._received.get(name, ())) < len(to) for name, to in self._sent.items())
