"""Scheduling's part in the `simulated` engine."""

import contextlib
from collections.abc import Iterator

from brokerlab.formats import user_code
from brokerlab.formats.errors import BrokerlabError
from brokerlab.formats.events.log import Event, EventLog, WarningEvent
from brokerlab.scenarios.model.section import Hit, Simulation
from brokerlab.scenarios.workloads.base import Failed
from brokerlab.systems.scheduling.logic.dispatcher import Misuse
from brokerlab.systems.scheduling.logic.patience import Patience
from brokerlab.systems.scheduling.logic.recorder import Recorder, microseconds
from brokerlab.systems.scheduling.settings import Experiment
from brokerlab.systems.scheduling.simulator.faults import Faults
from brokerlab.systems.scheduling.simulator.hosts import World
from brokerlab.systems.scheduling.simulator.watchdog import Stalled, watchdog
from brokerlab.testbed.faults.settings import Settings

_CALLS_PER_BATCH = 20_000
_STEP_S = 0.25
_LONGEST_S = 4e9
"""Beyond this, a time in nanoseconds would not fit the history's integers."""


class SimulatedTasks(Simulation):
    def __init__(self, experiment: Experiment, events: EventLog) -> None:
        self._experiment, self._events = experiment, events
        self._recorder = Recorder((each.name for each in experiment.setup.workers), self._write)
        self._write(experiment.workers_named(), 0)
        for workload in experiment.load.workloads.values():
            for warning in workload.warnings:
                self._write(WarningEvent(warning), 0)
            if workload.run:
                self._write(
                    WarningEvent("the simulator ran no command: tasks took their `work`"), 0
                )
        self._world = world = World(experiment, self._recorder)
        self._faults = Faults(world, experiment.scenario.network)
        self._patience = Patience(world.source, experiment.settings.patience)
        self._was_busy = False
        with self._running_schedulers():
            world.begin()

    def _write(self, event: Event, at_s: float) -> None:
        self._events.write(event, t=1000 * microseconds(at_s))

    @property
    def now_s(self) -> float:
        return self._world.clock.now

    @property
    def step_s(self) -> float:
        """Tasks may take hours, and nothing changes before the next call."""
        queue, world = self._world.clock.queue, self._world
        if queue and (self._was_busy or world.source.has_more):
            return max(queue[0][0] - self.now_s, _STEP_S)
        return _STEP_S

    @property
    def holds_run_open(self) -> bool:
        return self._patience.is_worth_waiting(self.now_s)

    def run_until(self, at_s: float) -> None:
        if at_s > _LONGEST_S:
            raise Failed(f"the run would last more than {_LONGEST_S:g} s")
        world, recorder = self._world, self._recorder
        moves = len(recorder.started) + len(recorder.fetched)
        with self._running_schedulers():
            while not world.clock.run(at_s, _CALLS_PER_BATCH):
                self._was_busy |= len(recorder.started) + len(recorder.fetched) > moves
                recorder.flush(self.now_s)
                moves = 0
        is_busy = not world.source.has_more and self._is_busy()
        if is_busy or self._was_busy or len(recorder.started) + len(recorder.fetched) > moves:
            self._patience.note_movement(self.now_s)
        self._was_busy = is_busy
        if recorder.is_full:
            recorder.flush(self.now_s)

    def _is_busy(self) -> bool:
        agents = self._world.agents.values()
        is_running = any(a.worker.running for a in agents if a.worker and a.is_awake)
        return is_running or bool(self._world.transfers.flowing)

    def inject(self, do: str, target: str, settings: Settings) -> Hit | None:
        with self._running_schedulers():
            hit = self._faults.inject(do, target, settings)
        if not hit:
            return None
        self._patience.note_movement(self.now_s)

        def heal() -> None:
            self._patience.note_movement(self.now_s)
            with self._running_schedulers():
                hit.heal()

        return hit._replace(heal=heal)

    def finish(self) -> None:
        world = self._world
        world.source.stop_releasing()
        while self.holds_run_open:
            self.run_until(self.now_s + self.step_s)
        for agent in world.living():
            if agent.worker and agent.is_awake:
                agent.worker.stop()
            if agent.dispatcher:
                agent.dispatcher.record()
        world.source.give_up()
        self._recorder.flush(self.now_s)

    @contextlib.contextmanager
    def _running_schedulers(self) -> Iterator[None]:
        """Fail the run if a user's scheduler raises or stalls, or any asks for the impossible."""
        settings = self._experiment.settings
        file = settings.user_file
        try:
            with watchdog(file, settings.patience):
                yield
        except (Exception, SystemExit, Stalled) as error:
            if isinstance(error, BrokerlabError) or not (file or isinstance(error, Misuse)):
                raise
            self._recorder.flush(self.now_s)
            cause = user_code.describe(error, file)
            raise Failed(f"the scheduler failed at {self.now_s:.3f} s: {cause}") from None
