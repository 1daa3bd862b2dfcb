"""Starts, and later stops, a tap on each client host that runs a user's program."""

import signal
import sys
from collections.abc import Iterable

from brokerlab.scenarios.workloads.base import Activity, Stage
from brokerlab.scenarios.workloads.workers import await_exit
from brokerlab.testbed.host.processes import Process

MAX_CLIENTS_PER_HOST = 10_000


class Taps(Activity):
    """They are listening once this is made. It must stop after the programs do."""

    def __init__(self, stage: Stage, hosts: Iterable[str]) -> None:
        self._stage = stage
        self._processes = [self._launch(host) for host in hosts]
        for process in self._processes:
            stage.lab.wait_for("workload-ready", name=process.name)

    def _launch(self, host: str) -> Process:
        stage, lab = self._stage, self._stage.lab
        name, numbers = stage.process_name("tap", host), stage.client_numbers(MAX_CLIENTS_PER_HOST)
        argv = [
            *(sys.executable, "-Pm", "brokerlab.scenarios.tap.main", str(lab.history), name, host),
            *(stage.topology.uplink(host).near.interface, stage.topology.address(host)),
            *(lab.address, str(numbers.start), str(len(numbers))),
        ]
        return lab.start(host, argv, name=name, essential=True)

    def stop(self) -> None:
        for process in self._processes:
            process.check()
            process.signal(signal.SIGTERM)
        await_exit(self._processes, self._stage)
