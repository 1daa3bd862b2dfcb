"""The `election:` section of a scenario, and how it must fit the rest of the file."""

from typing import TYPE_CHECKING, Literal

from brokerlab.election.trace import OUTAGES
from brokerlab.formats.documents import Misplaced
from brokerlab.scenarios.workloads.base import Offset
from brokerlab.scenarios.workloads.messaging import Clients
from brokerlab.scenarios.workloads.readings import Readings
from brokerlab.testbed.faults import targets
from brokerlab.testbed.field_choice import Choice
from brokerlab.testbed.field_extension import FieldExtension
from brokerlab.topologies.sensor_field import layout_of
from brokerlab.topologies.topology import Shaping

if TYPE_CHECKING:
    from brokerlab.scenarios.model.scenario import Scenario

MAX_NODE_SECONDS = 10_000_000
MAX_READINGS_PER_S = 20_000


class Election(Choice):
    engine: Literal["emulated", "simulated"] = "emulated"
    start: Offset | None = None
    """When it begins, after time zero. Without this, time zero waits until it is over."""

    @property
    def is_simulated(self) -> bool:
        return self.engine == "simulated"

    def check(self, scenario: "Scenario") -> None:
        """Raise Misplaced, with a place in the whole file, if the scenario cannot hold it."""
        layout = layout_of(scenario.network)
        if layout is None:
            raise Misplaced(("election",), "an election needs `topology: {kind: sensor-field}`")
        readings = [(i, w) for i, w in enumerate(scenario.workloads) if isinstance(w, Readings)]
        if len(readings) > 1:
            raise Misplaced(("workloads", readings[1][0]), "a field has one `readings` workload")
        if self.is_simulated:
            self._check_simulated(scenario, len(layout.radio.sites))
            return
        try:
            self.check_real(layout)
        except ValueError as error:
            raise Misplaced(("topology",), str(error)) from None
        for index, workload in readings:
            if (rate := workload.rate * len(layout.named("sensor"))) > MAX_READINGS_PER_S:
                cause = f"comes to {rate:,.0f} readings a second; the limit is "
                raise Misplaced(("workloads", index, "rate"), f"{cause}{MAX_READINGS_PER_S:,}")

    def _check_simulated(self, scenario: "Scenario", nodes: int) -> None:
        remedy = "needs `engine: emulated`"
        if self.is_vrrp:
            raise Misplaced(("election", "profile"), f"keepalived is a real program, and {remedy}")
        if scenario.topology.links.bandwidth:
            raise Misplaced(("topology", "links", "bandwidth"), f"a bandwidth {remedy}")
        for index, workload in enumerate(scenario.workloads):
            if not isinstance(workload, Readings | Clients):
                raise Misplaced(("workloads", index), f"a `{workload.kind}` {remedy}")
        for index, fault in enumerate(scenario.faults):
            if fault.when:
                raise Misplaced(("faults", index, "when"), f"waiting for brokers {remedy}")
        if (size := nodes * (scenario.duration_s or 0)) > MAX_NODE_SECONDS:
            cause = f"nodes times seconds come to {size:,.0f}; the limit is {MAX_NODE_SECONDS:,}"
            raise Misplaced(("duration",), cause)


def check_simulated_fault(do: str, target: str, shaping: Shaping, scenario: "Scenario") -> None:
    """The simulator has sensors and gateways, each with one link, and nothing else to hit."""
    if do not in OUTAGES:
        raise Misplaced(("do",), f"the simulator's faults are {', '.join(OUTAGES)}")
    for key in shaping.given:
        raise Misplaced((key,), f"`{do}` takes no settings")
    try:
        nature = targets.kind_of(target, scenario.network, scenario.cluster, [FieldExtension()])
    except ValueError as error:
        raise Misplaced(("target",), str(error)) from None
    if (link := scenario.network.link(targets.tidy(target))) and do in ("link-down", "blackhole"):
        nature = scenario.network.role(link.near.node)
    if nature not in ("gateway", "sensor", "shared-sensor"):
        cause = f"{target} is a {nature}, and the simulator has only sensors and gateways"
        raise Misplaced(("target",), cause)
    if do == "drain" and nature != "gateway":
        raise Misplaced(("target",), f"{target} is a sensor, and `drain` hits a gateway")
