"""Scheduling's part in the `emulated` engine: its agents, started and stopped with the run."""

import contextlib
import sys
import time

from brokerlab.formats import sudo_user
from brokerlab.formats.errors import CannotRun
from brokerlab.formats.events.run import FaultHealed, TimeZero
from brokerlab.scenarios.workloads.base import Activity, Failed, Stage
from brokerlab.systems.scheduling.lab import control
from brokerlab.systems.scheduling.lab.source_server import SourceServer
from brokerlab.systems.scheduling.model import CENTRE
from brokerlab.systems.scheduling.settings import Experiment
from brokerlab.testbed.context import START_TIMEOUT_S

_POLL_S = 0.02
_STOP_S = 3
_AGENT = "brokerlab.systems.scheduling.lab.agent"


class EmulatedTasks(Activity):
    def __init__(self, experiment: Experiment, stage: Stage) -> None:
        self._lab = lab = stage.lab
        self._names = [CENTRE, *(worker.name for worker in experiment.setup.workers)]
        as_caller, variables = sudo_user.as_caller()
        workloads = experiment.load.workloads
        orders = control.Orders(
            setup=experiment.setup,
            incarnation=0,
            is_site=False,
            cables=experiment.cables,
            switches=stage.topology.switches,
            addresses={name: stage.topology.address(name) for name in self._names},
            history=str(lab.history),
            user_file=experiment.settings.user_file,
            commands={n: [*as_caller, *each.run] for n, each in workloads.items() if each.run},
            variables=variables,
        )
        stage.events.write(experiment.workers_named())
        for warning in (text for each in workloads.values() for text in each.warnings):
            stage.events.warn(warning)
        self._server = SourceServer(experiment, orders, stage.events)
        self._zero = 0
        socket_path = lab.private / "tasks.sock"
        self._server.listen(socket_path)
        lab.progress("starting the workers")
        for name in self._names:
            argv = [sys.executable, "-Pum", _AGENT, str(socket_path), name]
            agent = lab.start(name, argv, name=name, cwd=stage.scenario_folder, essential=True)
            lab.context.processes[name] = [agent]

    def wait_ready(self) -> None:
        def all_ready() -> bool:
            self.poll(0)
            return len(self._server.ready) == len(self._names)

        self._lab.wait_until(all_ready, "the scheduler to reach every worker", START_TIMEOUT_S)

    def begin(self) -> None:
        self._zero = self._lab.journal.events(TimeZero)[0].t
        self._server.call(self._server.begin, self._zero)

    def poll(self, elapsed_s: float) -> None:
        if self._server.error:
            raise self._server.error
        if self._server.crash:
            raise Failed(self._server.crash)

    @property
    def holds_run_open(self) -> bool:
        patience, now = self._server.patience, (time.monotonic_ns() - self._zero) / 1e9
        if patience.is_worth_waiting(now):
            return True
        for heal in self._lab.journal.events(FaultHealed)[-1:]:
            patience.note_movement((heal.t - self._zero) / 1e9)
        return patience.is_worth_waiting(now)

    def stop_sending(self) -> None:
        self._server.call(self._server.stop_releasing)

    def finish_sending(self) -> None:
        while self.holds_run_open:
            self.poll(0)
            self._lab.check()
            time.sleep(_POLL_S)
        self.poll(0)

    def stop(self) -> None:
        agents = [each for name in self._names for each in self._lab.context.processes.pop(name)]
        self._server.call(self._server.end)
        with contextlib.suppress(CannotRun):  # A frozen one does not answer.
            self._lab.wait_until(lambda: not self._server.agents, "the workers to stop", _STOP_S)
        for agent in agents:
            agent.kill()
        self._server.close()
