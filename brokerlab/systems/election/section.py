"""The `election:` section of a scenario, and how it must fit the rest of the file."""

import math
from typing import ClassVar

from brokerlab.formats.documents import Misplaced
from brokerlab.formats.events.log import EventLog
from brokerlab.scenarios.model.section import Engine, ScenarioView, Section, Simulation
from brokerlab.scenarios.workloads.base import Activity, Offset, Stage
from brokerlab.scenarios.workloads.messaging import Clients
from brokerlab.systems.election.lab.extension import FieldExtension
from brokerlab.systems.election.settings import Choice
from brokerlab.systems.election.trace import OUTAGES
from brokerlab.systems.election.workload import Readings
from brokerlab.testbed.faults import targets
from brokerlab.testbed.faults.settings import Settings
from brokerlab.topologies.plans import Plan
from brokerlab.topologies.sensor_field import Layout, SensorField, layout_of

MAX_NODE_SECONDS = 10_000_000
MAX_READINGS_PER_S = 20_000
MAX_SIMULATED_READINGS = 100_000_000


class Election(Choice, Section):
    engine: Engine | None = None
    """The same choice as the top-level `engine`."""
    start: Offset | None = None
    """When it begins, after time zero. Without this, time zero waits until it is over."""

    key: ClassVar = "election"
    workload_kinds: ClassVar = {"readings": Readings}
    bounds: ClassVar = {"orphans": "a sensor field", "unanswered": "a `readings` workload"}
    lasting_bounds: ClassVar = ("orphans",)
    extension: ClassVar = FieldExtension()

    @classmethod
    def is_implied_by(cls, topology: Plan) -> bool:
        return isinstance(topology, SensorField)

    @property
    def chosen_engine(self) -> Engine | None:
        return self.engine

    def measures(self, scenario: ScenarioView) -> set[str]:
        return {"orphans"}

    def spare_targets(self, scenario: ScenarioView) -> list[str]:
        return scenario.network.named("gateway")

    def check(self, scenario: ScenarioView) -> None:
        layout = layout_of(scenario.network)
        if layout is None:
            raise Misplaced(("election",), "an election needs `topology: {kind: sensor-field}`")
        readings = [(i, w) for i, w in enumerate(scenario.workloads) if isinstance(w, Readings)]
        if len(readings) > 1:
            raise Misplaced(("workloads", readings[1][0]), "a field has one `readings` workload")
        if self.start and self.start >= (scenario.duration_s or math.inf):
            cause = f"{self.start:g}s is not before the end of the run; set a longer `duration`"
            raise Misplaced(("election", "start"), cause)
        if layout.energy and (others := [s.key for s in scenario.sections if s is not self]):
            cause = f"`{others[0]}` draws on no battery, and would outlive its node; leave one out"
            raise Misplaced(("topology", "energy"), cause)
        if scenario.is_simulated:
            self._check_simulated(scenario, layout)
            return
        try:
            self.check_emulated(layout, has_readings=bool(readings))
        except ValueError as error:
            raise Misplaced(("topology",), str(error)) from None
        for index, workload in readings:
            if (rate := workload.rate * len(layout.named("sensor"))) > MAX_READINGS_PER_S:
                cause = f"comes to {rate:,.0f} readings a second; the limit is "
                raise Misplaced(("workloads", index, "rate"), f"{cause}{MAX_READINGS_PER_S:,}")

    def _check_simulated(self, scenario: ScenarioView, layout: Layout) -> None:
        remedy = "needs `engine: emulated`"
        if self.is_vrrp:
            raise Misplaced(("election", "profile"), f"keepalived is a real program, and {remedy}")
        if scenario.topology.links.bandwidth:
            raise Misplaced(("topology", "links", "bandwidth"), f"a bandwidth {remedy}")
        if scenario.topology.links.burst:
            raise Misplaced(("topology", "links", "burst"), f"loss in bursts {remedy}")
        if scenario.topology.shape:
            raise Misplaced(("topology", "shape"), f"shaping single links {remedy}")
        for index, workload in enumerate(scenario.workloads):
            if not (isinstance(workload, Readings | Clients) or workload.is_simulated):
                raise Misplaced(("workloads", index), f"a `{workload.kind}` {remedy}")
            if isinstance(workload, Readings) and layout.energy:
                count = workload.rate * len(layout.named("sensor")) * (scenario.duration_s or 0)
                if count > MAX_SIMULATED_READINGS:
                    cause = (
                        f"comes to {count:,.0f} readings; the limit is {MAX_SIMULATED_READINGS:,}"
                    )
                    raise Misplaced(("workloads", index, "rate"), cause)
        if (size := len(layout.radio.sites) * (scenario.duration_s or 0)) > MAX_NODE_SECONDS:
            cause = f"nodes times seconds come to {size:,.0f}; the limit is {MAX_NODE_SECONDS:,}"
            raise Misplaced(("duration",), cause)

    def check_simulated_fault(
        self, do: str, target: str, settings: Settings, scenario: ScenarioView
    ) -> None:
        """The simulator has sensors and gateways, each with one link, and nothing else to hit."""
        if do not in OUTAGES:
            raise Misplaced(("do",), f"the simulator has no `{do}`, only {', '.join(OUTAGES)}")
        if settings.apart is None:
            self._check_simulated_target("target", do, target, scenario)
            return
        for key, group in ("target", target), ("from", settings.apart):
            for name in group.split(","):
                self._check_simulated_target(key, do, name, scenario)
        if set(targets.tidy(settings.apart).split(",")) <= set(targets.tidy(target).split(",")):
            raise Misplaced(("from",), "name some node that the target does not")

    def _check_simulated_target(
        self, key: str, do: str, target: str, scenario: ScenarioView
    ) -> None:
        network = scenario.network
        try:
            kind = targets.kind_of(target, network, scenario.cluster, [self.extension])
        except ValueError as error:
            raise Misplaced((key,), str(error)) from None
        if (link := network.link(targets.tidy(target))) and do in ("link-down", "blackhole"):
            kind = network.role(link.near.node)
        if kind not in ("gateway", "sensor", "shared-sensor"):
            cause = f"{target} is a {kind}, and the simulator has only sensors and gateways"
            raise Misplaced((key,), cause)
        if do == "drain" and kind != "gateway":
            raise Misplaced((key,), f"{target} is a sensor, and `drain` hits a gateway")

    # The engines' parts are imported late: checking a file needs neither.

    def emulate(self, scenario: ScenarioView, stage: Stage) -> Activity:
        from brokerlab.systems.election.emulated import EmulatedField

        readings = next((each for each in scenario.workloads if isinstance(each, Readings)), None)
        return EmulatedField(self, self.start, readings, stage)

    def simulate(self, scenario: ScenarioView, events: EventLog) -> Simulation:
        from brokerlab.systems.election.simulated import SimulatedField

        return SimulatedField(self, self.start, scenario, events)
