"""What a field's two kinds of agent share: distances, batteries, and the nodes' records."""

import math
from random import Random

from brokerlab.formats.events.ops import MetricReported
from brokerlab.nodes.agent import Agent
from brokerlab.nodes.node import Node
from brokerlab.nodes.station import Station
from brokerlab.systems.election.agents.batteries import BatteryFile
from brokerlab.systems.election.agents.orders import FieldOrders
from brokerlab.systems.election.algorithms.base import FieldNode
from brokerlab.systems.election.algorithms.meter import Meter
from brokerlab.systems.election.events import BatterySpent


class FieldStation(Station):
    """It switches its node off when the battery is spent."""

    meter: Meter | None = None

    @property
    def is_spent(self) -> bool:
        return self.meter is not None and not self.meter.left_j

    def pay_to_send(self, size: int, to: str) -> bool:
        """For what the agent sends itself. Returns whether the battery could."""
        return self.meter is None or self.meter.send(size, to)

    def pay_to_receive(self, size: int) -> bool:
        return self.meter is None or self.meter.receive(size)

    def flush(self) -> None:
        super().flush()
        if isinstance(self.node, FieldNode):
            for name, value in self.node.take_records():
                self._events.write(MetricReported(self.name, name, value))

    def advance(self, now: float) -> float:
        due = super().advance(now)
        self.switch_off_if_spent()
        return due

    def switch_off_if_spent(self) -> None:
        if self.node and self.is_spent:
            self._events.write(BatterySpent(self.name))
            self.switch_off()


class FieldAgent(Agent[FieldOrders]):
    """A subclass writes `new_node`."""

    def __init__(self, orders_file: str, host: str) -> None:
        super().__init__(orders_file, FieldOrders, host)
        self.algorithm = self.orders.algorithm()
        file = self.orders.batteries
        self._batteries = BatteryFile(file, self.orders.places) if file else None

    def new_node(self, name: str, random: Random) -> FieldNode:
        raise NotImplementedError

    def meter_for(self, name: str) -> Meter | None:
        if not (self.orders.radio_model and self._batteries):
            return None
        model, reach = self.orders.radio_model, self.orders.reach
        return Meter(name, model, self._batteries, self._distance, reach)

    def make_node(self, name: str, random: Random) -> Node:
        node = self.new_node(name, random)
        node.install(self._distance, self.meter_for(name))
        return node

    def _distance(self, one: str, other: str) -> float:
        places = self.orders.places
        return math.dist(places[one], places[other]) if other in places else math.inf
