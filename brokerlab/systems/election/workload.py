"""The `readings` workload: every sensor of a field publishes through its leader."""

from typing import ClassVar, Literal

from brokerlab.formats.documents import Misplaced
from brokerlab.scenarios.workloads.base import Activity, Stage, Workload
from brokerlab.systems.election.settings import ReadingPlan
from brokerlab.topologies.sensor_field import layout_of
from brokerlab.topologies.topology import Topology


class Readings(Workload, ReadingPlan):
    kind: Literal["readings"]

    measures: ClassVar = frozenset({"lost", "unexpected", "outage", "unanswered"})
    is_simulated: ClassVar = True
    """Only as a load on the batteries."""

    def check(self, topology: Topology) -> None:
        if not layout_of(topology):
            raise Misplaced(("kind",), "`readings` needs `topology: {kind: sensor-field}`")

    def prepare(self, stage: Stage) -> Activity:
        """It has no program of its own: the field's agents send the readings."""
        stage.queues.add(self.queue)
        return Activity()
