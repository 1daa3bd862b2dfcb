"""The election's part in the `simulated` engine: its simulator, writing the usual history."""

import contextlib
from collections.abc import Iterator
from itertools import islice, product

from brokerlab.formats import user_code
from brokerlab.formats.errors import CannotRun
from brokerlab.formats.events.log import EventLog
from brokerlab.formats.events.ops import MetricReported
from brokerlab.nodes.records import NodeState, Transmitted
from brokerlab.nodes.simulator import Medium
from brokerlab.scenarios.model.section import Hit, ScenarioView, Simulation
from brokerlab.scenarios.workloads.base import Failed
from brokerlab.systems.election import power
from brokerlab.systems.election.events import BatterySpent, ElectionStarted, FieldSettled
from brokerlab.systems.election.field_log import NS, laid_out
from brokerlab.systems.election.field_simulator import FieldSimulator
from brokerlab.systems.election.settings import Choice
from brokerlab.systems.election.workload import Readings
from brokerlab.testbed.faults import targets
from brokerlab.testbed.faults.settings import Settings
from brokerlab.topologies.sensor_field import SWITCH, layout_of
from brokerlab.topologies.topology import Shaping

_ROWS_PER_EVENT = 10_000


def medium_of(links: Shaping) -> Medium:
    """As in a lab, a message crosses two links: its sender's and its receiver's."""
    clear = Medium()
    shortest, longest = max(0, links.delay - links.jitter), links.delay + links.jitter
    return Medium(
        delay=clear.delay + 2 * shortest,
        jitter=clear.jitter + 2 * (longest - shortest),
        loss=1 - (1 - links.loss) ** 2,
    )


class SimulatedField(Simulation):
    """With no `start_s`, the election starts at once and time zero waits for a quiet field."""

    def __init__(
        self, choice: Choice, start_s: float | None, scenario: ScenarioView, events: EventLog
    ) -> None:
        layout = layout_of(scenario.network)
        assert layout
        self._choice, self._start_s = choice, start_s
        self._network, self._events = scenario.network, events
        self._simulator = FieldSimulator(
            choice.algorithm,
            layout.radio,
            seed=scenario.seed,
            medium=medium_of(scenario.topology.links),
            start=start_s or 0,
            energy=layout.energy,
        )
        self._changes_written = self._deaths_written = 0
        self._seed = scenario.seed
        plans = (each for each in scenario.workloads if isinstance(each, Readings))
        self._readings = next(plans, None) if layout.energy else None
        skipped = (w for w in scenario.workloads if isinstance(w, Readings) or not w.is_simulated)
        if any(workload is not self._readings for workload in skipped):
            which = "other workloads" if self._readings else "workloads"
            events.warn(f"the simulator has no broker, so the {which} did not run")
        events.write(laid_out(layout.radio, {}), t=0)
        events.write(ElectionStarted(choice.pace.still_s), t=round((start_s or 0) * NS))
        if layout.energy:
            events.write(power.levels(self._simulator.batteries), t=round((start_s or 0) * NS))

    @property
    def now_s(self) -> float:
        return self._simulator.now

    def is_ready(self) -> bool:
        if not self._has_settled():
            return False
        if self._readings:
            self._simulator.start_readings(self._readings.rate, self._readings.size, self._seed)
        return True

    def finish(self) -> None:
        simulator = self._simulator
        if simulator.batteries:
            delivered = simulator.readings_delivered if self._readings else None
            self._events.write(
                power.levels(simulator.batteries, delivered), t=round(self.now_s * NS)
            )

    def _has_settled(self) -> bool:
        if self._start_s is not None:
            return True
        simulator, pace = self._simulator, self._choice.pace
        quiet = simulator.trace.is_quiet(simulator.radio, simulator.now, pace)
        if not quiet and simulator.now < pace.longest_s:
            return False
        self._events.write(FieldSettled(quiet), t=round(simulator.now * NS))
        return True

    def run_until(self, at_s: float) -> None:
        with self._running_nodes():
            self._simulator.run(at_s)

    def inject(self, do: str, target: str, settings: Settings) -> Hit | None:
        simulator, target = self._simulator, targets.tidy(target)
        if settings.apart:
            return self._separate(target, targets.tidy(settings.apart))
        link = self._network.link(target)
        if not (node := link.near.node if link else self._resolve(target)):
            return None
        if settings.direction:
            # A link is seen from the node that is written first, which may be the switch.
            is_mute = (settings.direction == "from") != target.startswith(f"{SWITCH}-")
            lift = simulator.cut(lambda sender, to: node == (sender if is_mute else to), [node])
            return Hit(target if link else node, lift)

        def heal() -> None:
            with self._running_nodes():
                simulator.heal(do, node)

        with self._running_nodes():
            simulator.inject(do, node)
        return Hit(link.name if link else node, heal)

    def _resolve(self, target: str) -> str | None:
        word, _, sensor = target.partition(":")
        if word == "busiest-leader":
            return self._simulator.trace.busiest_leader()
        return self._simulator.trace.leaders().get(sensor) if word == "leader-of" else target

    def _separate(self, target: str, apart: str) -> Hit | None:
        near, far = ([self._resolve(n) or "" for n in side.split(",")] for side in (target, apart))
        far = [name for name in far if name not in near]
        if not far or "" in near + far:
            return None
        pairs = {*product(near, far), *product(far, near)}
        heal = self._simulator.cut(lambda *pair: pair in pairs, [])
        return Hit(",".join(near), heal, ",".join(far))

    @contextlib.contextmanager
    def _running_nodes(self) -> Iterator[None]:
        """Record what the nodes do meanwhile, and fail the run if a user's algorithm raises."""
        try:
            yield
            self._record()
        except (Exception, SystemExit) as error:
            if isinstance(error, CannotRun) or not self._choice.user_file:
                raise
            cause = user_code.describe(error, self._choice.user_file)
            raise Failed(f"the algorithm failed at {self.now_s:.3f} s: {cause}") from None

    def _record(self) -> None:
        simulator, events = self._simulator, self._events
        for t, node, state in simulator.changes[self._changes_written :]:
            events.write(NodeState(node, state), t=round(t * NS))
        self._changes_written = len(simulator.changes)
        for node, t in islice(simulator.deaths.items(), self._deaths_written, None):
            events.write(BatterySpent(node), t=round(t * NS))
        self._deaths_written = len(simulator.deaths)
        for t, node, name, value in simulator.records:
            events.write(MetricReported(node, name, value), t=round(t * NS))
        simulator.records.clear()
        rows = [(round(t * NS), node, count, size) for t, node, count, size in simulator.sent]
        for first in range(0, len(rows), _ROWS_PER_EVENT):
            batch = Transmitted(rows[first : first + _ROWS_PER_EVENT])
            events.write(batch, t=round(simulator.now * NS))
        simulator.sent.clear()
