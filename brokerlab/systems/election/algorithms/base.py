"""What an election algorithm is: a sensor's state machine and a gateway's.

A message goes by radio to a node or a group in range. Between two gateways, a message to a name
goes over the wire.
"""

from random import Random
from typing import Any, Literal

from brokerlab.nodes.node import Node

EVERYONE = "*"
GATEWAYS = "*gateways"
SENSORS = "*sensors"
AUDIENCES: dict[str, tuple[Literal["sensor", "gateway"], ...]] = {
    EVERYONE: ("gateway", "sensor"),
    GATEWAYS: ("gateway",),
    SENSORS: ("sensor",),
}
APP = "handover"
"""The sender of the handover app's messages."""

ELECTED = "tolerance"
"""The phase of a gateway that has finished electing: failure tolerance, in the thesis's words."""


class Sensor(Node):
    """A sensor. It alone decides who leads it, so each of its terms has one leader."""

    leader: str | None = None
    term = 0

    def follow(self, leader: str | None) -> None:
        if leader != self.leader:
            self.leader = leader
            self.term += 1

    def state(self) -> dict[str, Any]:
        return {"leader": self.leader, "term": self.term}


class Gateway(Node):
    """A gateway. `on_down` is called when the handover app sees another's port go down."""

    awake = False
    phase = ELECTED
    """Any other word names a phase of the election that it is still in. Results time each."""

    def leads(self, sensor: str, term: int) -> bool:
        """Whether to publish a reading that a sensor addressed to this gateway in that term."""
        return self.awake

    def resign(self) -> None:
        """Called just before it is switched off, when it is drained or has lost its brokers."""
        self.send(GATEWAYS, "down", gateway=self.name)

    def state(self) -> dict[str, Any]:
        return {"awake": self.awake, "phase": self.phase}


class Algorithm:
    """Makes the machines. Its annotated class attributes are its `options`, with defaults."""

    def __init__(self, **options: object) -> None:
        vars(self).update(options)

    def sensor(self, name: str, random: Random) -> Sensor:
        raise NotImplementedError

    def gateway(self, name: str, random: Random) -> Gateway:
        raise NotImplementedError


def by_number(name: str) -> tuple[int, str]:
    """Orders names as people do: g2 before g10."""
    return len(name), name
