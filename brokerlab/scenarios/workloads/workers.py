"""Starts, and later stops, the processes that carry a workload's built-in clients."""

import contextlib
import signal
import subprocess
import sys
import time
from collections.abc import Sequence

from brokerlab.formats.events.run import Problem, WorkloadReady
from brokerlab.scenarios.clients import plan
from brokerlab.scenarios.workloads.base import Activity, Stage
from brokerlab.testbed.host.processes import Process

_EXIT_S = 360  # for a back-off and the grace period, and then closing 20,000 connections


class Workers(Activity):
    """The worker processes of one workload."""

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self._senders: list[Process] = []
        self._receivers: list[Process] = []

    def launch(self, kind: str, plans: Sequence[plan.Plan]) -> None:
        """One process for these plans, which share a host."""
        stage, host = self.stage, plans[0].host
        for each in plans:
            if each.consumes:
                stage.subscribers |= {own.number: (each.queue, each.qos) for own in each.clients}
        name = stage.process_name(kind, host)
        path = stage.lab.network.scratch / f"{name}.json"
        path.write_text(plan.dumps(plans))
        worker = [sys.executable, "-Pm", "brokerlab.scenarios.clients.worker"]
        argv = [*worker, str(stage.lab.history), str(path), name]
        group = self._receivers if kind == "consumer" else self._senders
        group.append(stage.lab.start(host, argv, name=name, essential=True, instrument=True))

    def wait_ready(self) -> None:
        await_ready(self._senders + self._receivers, self.stage)

    def begin(self) -> None:
        _signal(self._senders + self._receivers, signal.SIGUSR1)

    def stop_sending(self) -> None:
        _signal(self._senders, signal.SIGTERM)

    def finish_sending(self) -> None:
        await_exit(self._senders, self.stage)

    def stop(self) -> None:
        _signal(self._receivers, signal.SIGTERM)
        await_exit(self._receivers, self.stage)


def _signal(processes: list[Process], number: int) -> None:
    for process in processes:
        process.check()
        process.signal(number)


def await_ready(processes: list[Process], stage: Stage) -> None:
    for process in processes:
        stage.lab.wait_for(WorkloadReady.tag(), name=process.name)


def await_exit(processes: list[Process], stage: Stage) -> None:
    """Wait for processes to exit. One that fails may not have recorded all, which fails the run."""
    deadline = time.monotonic() + _EXIT_S
    for process in processes:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(deadline - time.monotonic())
        if process.poll() != 0:
            process.kill()
            stage.events.write(Problem(f"{process.name} failed; see logs/{process.log.name}"))
