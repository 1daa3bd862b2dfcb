"""The `simulated` engine: a scenario's field on the simulator's clock, into the usual history."""

import gc
import heapq
import time
from collections.abc import Callable
from functools import partial
from itertools import count

from brokerlab.election.simulator import Medium, Simulation
from brokerlab.formats.events.log import EventLog
from brokerlab.scenarios.model.faults import Firing, timetable
from brokerlab.scenarios.model.scenario import Scenario
from brokerlab.scenarios.workloads.base import Failed
from brokerlab.testbed.faults import targets
from brokerlab.testbed.field_log import NS, announce
from brokerlab.topologies.sensor_field import layout_of
from brokerlab.topologies.topology import Shaping

_STEP_S = 0.25
_ROWS = 10_000
_PROGRESS_S = 2


def medium_of(links: Shaping) -> Medium:
    """As in a lab, a message crosses two links: its sender's and its receiver's."""
    clear = Medium()
    shortest, longest = max(0, links.delay - links.jitter), links.delay + links.jitter
    return Medium(
        delay=clear.delay + 2 * shortest,
        jitter=clear.jitter + 2 * (longest - shortest),
        loss=1 - (1 - links.loss) ** 2,
    )


def perform(scenario: Scenario, events: EventLog, progress: Callable[[str], None]) -> None:
    if scenario.workloads:
        events.warn("the simulator has no broker, so the workloads did not run")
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
        layout = layout_of(scenario.network)
        assert layout and scenario.election
        self._scenario, self._election = scenario, scenario.election
        self._events, self._progress = events, progress
        self._simulation = Simulation(
            self._election.algorithm,
            layout.radio,
            seed=scenario.seed,
            medium=medium_of(scenario.topology.links),
            start=self._election.start or 0,
        )
        self._agenda: list[tuple[float, int, Callable[[], None]]] = []
        self._order, self._numbers = count(), count()
        self._written = 0
        self._spoke = time.monotonic()

    def run(self) -> None:
        simulation, start_s = self._simulation, self._election.start
        announce(self._events, simulation.radio, {}, t=0)
        self._events.emit("election", t=round((start_s or 0) * NS))
        if start_s is None:
            self._settle()
        zero_s = simulation.now
        self._emit("zero")
        for firing in timetable(self._scenario.faults, self._scenario.seed):
            self._plan(zero_s + firing.at_s, partial(self._inject, firing))
        end_s = zero_s + (self._scenario.duration_s or 0)
        while self._agenda and self._agenda[0][0] <= end_s:
            at_s, _, action = heapq.heappop(self._agenda)
            self._advance(at_s)
            action()
        self._advance(end_s)
        self._emit("stop")
        self._settle()
        self._emit("field-stopped")

    def _emit(self, event: str, **fields: object) -> None:
        self._events.emit(event, t=round(self._simulation.now * NS), **fields)

    def _plan(self, at_s: float, action: Callable[[], None]) -> None:
        heapq.heappush(self._agenda, (at_s, next(self._order), action))

    def _settle(self) -> None:
        simulation, pace = self._simulation, self._election.pace
        deadline = simulation.now + pace.longest_s
        while not (quiet := simulation.trace.is_quiet(simulation.radio, simulation.now, pace)):
            if simulation.now >= deadline:
                break
            self._advance(simulation.now + _STEP_S)
        self._emit("field-settled", quiet=quiet)

    def _advance(self, until_s: float) -> None:
        simulation, trace = self._simulation, self._simulation.trace
        while simulation.now < until_s:
            try:
                simulation.run(min(until_s, simulation.now + _STEP_S))
            except Exception as error:
                if not (place := self._election.blame(error)):
                    raise
                raise Failed(f"the algorithm failed at {simulation.now:.3f} s: {place}") from None
            for t, node, state in trace.changes[self._written :]:
                self._events.emit("node-state", t=round(t * NS), node=node, state=state)
            self._written = len(trace.changes)
            rows = [(round(t * NS), *rest) for t, *rest in trace.sent]
            for first in range(0, len(rows), _ROWS):
                self._emit("transmitted", rows=rows[first : first + _ROWS])
            trace.sent.clear()
            if time.monotonic() > self._spoke + _PROGRESS_S:
                self._spoke = time.monotonic()
                self._progress(f"simulated {simulation.now:.2f} s")

    def _inject(self, firing: Firing) -> None:
        simulation = self._simulation
        word, _, sensor = (target := targets.tidy(firing.target)).partition(":")
        link = self._scenario.network.link(target)
        node: str | None = link.near.node if link else target
        if word == "busiest-leader":
            node = simulation.trace.busiest_leader()
        elif word == "leader-of":
            node = simulation.trace.leaders().get(sensor)
        if node is None:
            cause = f"the target {target} matched nothing when its fault fired"
            self._emit("problem", text=f"{firing.do} at {firing.at_s:.1f} s: {cause}")
            return
        number, now = next(self._numbers), round(simulation.now * NS)
        hit = link.name if link else node
        self._emit("fault", applied=now, number=number, do=firing.do, target=hit)
        simulation.inject(firing.do, node)
        if firing.lasts_s:
            self._plan(simulation.now + firing.lasts_s, partial(self._heal, number, firing, node))

    def _heal(self, number: int, firing: Firing, node: str) -> None:
        self._emit("heal", number=number)
        self._simulation.heal(firing.do, node)
