"""Trials of one load after another in a lab that stays up, by the built-in clients."""

import signal
import sys
import time
from pathlib import Path

import msgspec
import numpy as np

from brokerlab.formats.errors import CannotRun
from brokerlab.formats.events.clients import Batch, Connected, Offered
from brokerlab.formats.events.log import Event, EventLog, EventReader
from brokerlab.formats.events.messages import Confirmed, Received, Sent
from brokerlab.formats.events.run import TimeZero, WorkloadReady
from brokerlab.scenarios.checkers.load import replay
from brokerlab.scenarios.clients import plan
from brokerlab.scenarios.history import NEVER, History, Ints
from brokerlab.testbed.host.processes import Process
from brokerlab.testbed.lab import Lab

WINDOW = 1000
COMPLETED = 0.99
SLACK_S = 0.25
"""How long after a trial's end a message may be confirmed and consumed, and still count."""
PROGRAMS = {
    "brokers": ("b",),
    "listeners": ("listener",),
    "switch": ("ovs",),
    "proxy or controller": ("haproxy", "c1"),
    "clients": ("publisher", "consumer"),
}
"""By how their processes' names begin."""
_SILENT_S = 30
"""After this long without a delivery, the rest are lost."""
_QUIET_S, _QUIET_BYTES = 0.15, 100_000
_CONSUMER = 0


class Trial(msgspec.Struct):
    rate: int | None
    """None is as fast as the window allows."""
    sustained: bool
    completed_per_s: float
    median_ms: float
    p99_ms: float
    """Both from when a message was due until its confirm."""
    max_lag_ms: float | None
    sent: int
    lost: int
    cores: dict[str, float]
    memory_mib: dict[str, float]
    """Both by the keys of PROGRAMS."""


class Trials:
    """The publisher is on h1 and the consumer on h2. Each trial has a history of its own."""

    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self._number = 0

    def run(self, size: int, rate: int | None, seconds: float) -> Trial:
        """It ends with all consumed and the cluster at rest, so that none burdens the next."""
        self._number += 1
        path = self._lab.folder / f"trial-{self._number}.jsonl"
        events = EventLog(path, "benchmark")
        events.write(TimeZero())
        events.close()
        clients = {
            "consumer": self._launch("consumer", "h2", plan.ClientPlan(_CONSUMER), 0, path),
            "publisher": self._launch(
                "publisher", "h1", plan.ClientPlan(self._number, rate=rate), size, path
            ),
        }
        self._await(path, WorkloadReady, len(clients))
        for count, client in enumerate(clients.values(), 1):
            client.signal(signal.SIGUSR1)
            self._await(path, Connected, count)
        start, (used_before, _) = time.monotonic_ns(), self._usage()
        time.sleep(seconds)
        (used, held), end = self._usage(), time.monotonic_ns()
        _stop(clients["publisher"])
        _await_deliveries(path)
        _stop(clients["consumer"])
        self._await_rest()
        cores = {name: (used[name] - used_before[name]) / (end - start) * 1e9 for name in used}
        return self._judge(History(EventReader(path).lines()), rate, start, end, cores, held)

    def _launch(
        self, role: plan.Role, host: str, client: plan.ClientPlan, size: int, history: Path
    ) -> Process:
        lab, path = self._lab, self._lab.private / f"{role}.json"
        path.write_text(plan.dumps([plan.Plan(role, host, "load", [client], WINDOW, size)]))
        worker = [sys.executable, "-Pm", "brokerlab.scenarios.clients.worker"]
        return lab.start(host, [*worker, history, path, role], name=role, essential=True)

    def _await(self, history: Path, kind: type[Event], count: int) -> None:
        def is_there() -> bool:
            return len(list(EventReader(history).read(kind))) >= count

        self._lab.wait_until(is_there, f"the event {kind.tag()} in {history}")

    def _usage(self) -> tuple[dict[str, float], dict[str, float]]:
        """CPU seconds and MiB, by program."""
        used: dict[str, float] = {}
        held: dict[str, float] = {}
        for process in self._lab.network.processes:
            for program, prefixes in PROGRAMS.items():
                if process.name.startswith(prefixes) and (usage := process.usage()):
                    used[program] = used.get(program, 0) + usage[0]
                    held[program] = held.get(program, 0) + usage[1] / 2**20
        return used, held

    def _await_rest(self) -> None:
        """Listeners and bridges may be behind."""
        lab = self._lab

        def is_quiet() -> bool:
            before = sum(lab.link_bytes().values())
            time.sleep(_QUIET_S)
            return sum(lab.link_bytes().values()) - before < _QUIET_BYTES

        lab.wait_until(lambda: len(lab.serving()) == len(lab.topology.brokers), "every broker", 300)
        if lab.cluster.has_listeners(lab.topology):
            lab.settle(300)
        lab.wait_until(is_quiet, "quiet links", 300)

    def _judge(
        self,
        history: History,
        rate: int | None,
        start: int,
        end: int,
        cores: dict[str, float],
        memory_mib: dict[str, float],
    ) -> Trial:
        sent = history.columns(Sent)
        due = sent["t"] - 1000 * sent["late_us"]
        confirmed, consumed = (
            self._times(history, kind, len(due)) for kind in (Confirmed, Received)
        )
        if not (is_confirmed := confirmed < NEVER).any():
            raise CannotRun(f"no message was confirmed; see {self._lab.folder}")
        median, p99 = np.percentile((confirmed - due)[is_confirmed] / 1e6, [50, 99])
        done = np.maximum(confirmed, consumed)
        offered = sum(event.count for event in history.events(Offered)) or len(due)
        is_complete = (done <= end + SLACK_S * 1e9).sum() >= COMPLETED * offered
        listeners = replay(History(EventReader(self._lab.history).lines()), start, end)
        lost = int((is_confirmed & (consumed == NEVER)).sum())
        return Trial(
            rate=rate,
            sustained=bool(is_complete and listeners.kept_up and not lost),
            completed_per_s=float((done <= end).sum() / (end - start) * 1e9),
            median_ms=float(median),
            p99_ms=float(p99),
            max_lag_ms=listeners.max_lag_ms,
            sent=len(due),
            lost=lost,
            cores=cores,
            memory_mib=memory_mib,
        )

    def _times(self, history: History, kind: type[Batch], count: int) -> Ints:
        """When that first happened to each of this trial's messages, by sequence number."""
        columns, times = history.columns(kind), np.full(count, NEVER)
        own = columns["publisher"] == self._number
        np.minimum.at(times, columns["seq"][own], columns["t"][own])
        return times


def _stop(client: Process) -> None:
    client.signal(signal.SIGTERM)
    if client.wait():
        raise CannotRun(f"the {client.name} failed:\n{client.tail()}")


def _await_deliveries(history: Path) -> None:
    """Wait until the consumer has had all that was confirmed, or gets no more."""
    reader, progress_at = EventReader(history), time.monotonic()
    confirmed: set[int] = set()
    consumed: set[int] = set()
    while time.monotonic() - progress_at < _SILENT_S:
        for batch in reader.read(Confirmed, Received):
            progress_at = time.monotonic()
            (confirmed if isinstance(batch, Confirmed) else consumed).update(batch.seq)
        if confirmed <= consumed:
            return
        time.sleep(0.1)
