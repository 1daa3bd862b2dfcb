"""How the time and memory of checking and drawing a run grow with its history."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from brokerlab.benchmarks.shipped import say
from brokerlab.formats import operations
from brokerlab.formats.errors import CannotRun
from brokerlab.formats.events.log import EventLog
from brokerlab.reports.page import Section
from brokerlab.reports.tables import Table

METHOD = (
    "The histories are made up: 10,000 messages a second, each sent, confirmed and received, "
    "with a fault every 10 s. `brokerlab report` checks and draws each in a process of its own. "
    "A program's messages cost more, because they are matched by their bodies."
)
_STEP_NS = 100_000
_BATCH = 1000
_MESSAGES_PER_FAULT = 100_000
_PUBLISHER, _CONSUMER = 0, 1


def run(out: Path, quick: bool) -> list[Section]:
    rows = []
    for kind in "publisher", "command":
        for size in (100_000, 500_000) if quick else (500_000, 2_500_000, 5_000_000):
            with tempfile.TemporaryDirectory(dir=out) as folder:
                _make_up(Path(folder, "history.jsonl"), size // 3, kind)
                cpu_s, memory_mib = _report(folder)
            say(f"{size:,} operations of a {kind}: {cpu_s:.1f} s, {memory_mib:.0f} MiB")
            rows.append([kind, size, cpu_s, memory_mib])
    table = Table("Report", ["workload", "operations", "CPU time (s)", "peak memory (MiB)"], rows)
    return [Section("Large histories", METHOD, tables=[table])]


def _report(folder: str) -> tuple[float, float]:
    argv = [sys.executable, "-Pm", "brokerlab", "report", folder]
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise CannotRun("`brokerlab report` failed on a made-up history")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def _make_up(path: Path, messages: int, kind: str) -> None:
    log = EventLog(path, "benchmark")
    recorder, wire = operations.Recorder(log), kind == "command"
    log.emit(
        "run",
        t=0,
        scenario={"name": "made-up", "seed": 1, "workloads": [{"kind": kind}], "expect": {}},
        command=[],
        nodes={"h1": "client", "s1": "switch", "b1": "broker"},
        links=[["h1", "s1"], ["b1", "s1"]],
        environment={"versions": {}, "datapath": None, "cores": None},
    )
    log.emit("zero", t=0)
    for number, role in (_PUBLISHER, "publisher"), (_CONSUMER, "consumer"):
        recorder.introduce(number, role, "h1", "q", t=0, wire=wire)
        log.emit("connected", t=0, client=number, server="b1")
    for seq in range(messages):
        t = seq * _STEP_NS
        body = seq.to_bytes(8) if wire else operations.body(_PUBLISHER, seq)
        recorder.sent(t, _PUBLISHER, seq)
        if wire:
            recorder.digested(t, _PUBLISHER, seq, operations.digest(body))
        recorder.confirmed(t + 5 * _STEP_NS, _PUBLISHER, seq)
        recorder.received(t + 9 * _STEP_NS, _CONSUMER, body)
        if seq % _BATCH == 0:
            recorder.flush()
            log.emit("link-bytes", t=t, bytes=dict.fromkeys(["h1-s1", "b1-s1"], 300 * seq))
        if seq % _MESSAGES_PER_FAULT == _BATCH:
            log.emit("fault", t=t, applied=t, number=seq, do="kill", target="b1")
    recorder.flush()
    log.emit("stop", t=messages * _STEP_NS)
    log.emit("drained", emptied=["b1"], wanted=1, failure=None)
    log.emit("end")
    log.close()
