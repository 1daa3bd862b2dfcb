"""Performs a scenario on a simulated clock, into the same history as a real run's."""

import gc
import math
import time
from collections.abc import Callable
from itertools import count

from brokerlab.formats.events.journal import Journal
from brokerlab.formats.events.log import Event, EventLog, WarningEvent
from brokerlab.formats.events.run import FaultHealed, FaultInjected, LoadStopped, TimeZero
from brokerlab.scenarios.engines.timeline import Heal, fault_timeline
from brokerlab.scenarios.model.faults import Firing
from brokerlab.scenarios.model.scenario import Scenario
from brokerlab.testbed.faults.settings import Settings
from brokerlab.testbed.faults.targets import NoTarget

_PROGRESS_S = 2


def perform(scenario: Scenario, events: EventLog, progress: Callable[[str], None]) -> None:
    # The nodes live as long as the run, and each full collection would walk them all.
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000, 50, 100)
    try:
        _Execution(scenario, events, progress).run()
    finally:
        gc.set_threshold(*thresholds)


class _Execution:
    def __init__(
        self, scenario: Scenario, events: EventLog, progress: Callable[[str], None]
    ) -> None:
        self._scenario, self._events, self._progress = scenario, events, progress
        [section] = scenario.leading_sections
        self._simulation = section.simulate(scenario, events)
        assert events.path
        self._journal = Journal(events.path)
        self._fault_numbers = count()
        self._reported_at = time.monotonic()

    def run(self) -> None:
        simulation, scenario = self._simulation, self._scenario
        for warning in scenario.network.warnings:
            self._write(WarningEvent(warning))
        while not simulation.is_ready():
            self._run_until(simulation.now_s + simulation.step_s)
        zero_s, end_s = simulation.now_s, scenario.duration_s or math.inf
        self._zero = self._now_ns()
        self._write(TimeZero())
        agenda = fault_timeline(scenario.faults, scenario.seed, self)
        while agenda.now_s < end_s if scenario.duration_s else agenda or simulation.holds_run_open:
            next_s = agenda.next_s(end_s)
            if next_s == math.inf:
                next_s = agenda.now_s + simulation.step_s
            self._run_until(zero_s + next_s)
            agenda.advance(next_s, end_s)
        agenda.close()
        self._write(LoadStopped())
        simulation.finish()

    def elapsed_s(self) -> float:
        return (self._now_ns() - self._zero) / 1e9

    def inject(self, firing: Firing) -> Heal:
        settings = Settings.model_validate(firing.settings)
        if not (hit := self._simulation.inject(firing.do, firing.target, settings)):
            raise NoTarget(f"the target {firing.target} matched nothing when its fault fired")
        number = next(self._fault_numbers)
        details = settings.model_dump(mode="json")
        details["apart"] = hit.apart or settings.apart
        self._write(FaultInjected(number, firing.do, hit.target, self._now_ns(), **details))

        def heal() -> None:
            self._write(FaultHealed(number))
            hit.heal()

        return heal

    def may_fire(self, firing: Firing, waited_s: float) -> bool:
        return True  # A simulated scenario has no `when`.

    def has_happened(self, event: str, since_s: float) -> bool:
        t = self._journal.first_time(event, self._zero + round(since_s * 1e9))
        return t is not None and t <= self._now_ns()  # A system may write an event ahead of time.

    def report(self, event: Event) -> None:
        self._write(event)

    def _run_until(self, at_s: float) -> None:
        simulation = self._simulation
        while simulation.now_s < at_s:
            simulation.run_until(min(at_s, simulation.now_s + simulation.step_s))
            if time.monotonic() > self._reported_at + _PROGRESS_S:
                self._reported_at = time.monotonic()
                self._progress(f"simulated {simulation.now_s:.2f} s")

    def _now_ns(self) -> int:
        return round(self._simulation.now_s * 1e9)

    def _write(self, event: Event) -> None:
        self._events.write(event, t=self._now_ns())
