"""What an election algorithm is: a sensor's state machine and a gateway's.

A message goes by radio to a node or a group in range. Between two gateways, a message to a name
goes over the wire.
"""

import math
from collections.abc import Callable
from numbers import Integral, Real
from random import Random
from typing import Any, ClassVar, Literal

from brokerlab.nodes.messages import encode
from brokerlab.nodes.node import Node
from brokerlab.systems.election.algorithms.meter import Meter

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

_WIRED = "~"
"""Marks a metered message that went by wire, which its receiver could not tell otherwise."""
_MAX_NAME = 200


class FieldNode(Node):
    """A node with a radio. If it has a meter, that pays for all that it sends and receives."""

    energy = math.inf
    """The joules left in its battery, from `start` on."""
    # Two underscores keep these apart from the attributes of a user's subclass.
    __meter: Meter | None = None
    __records: tuple[tuple[str, int | float], ...] = ()

    def install(self, distance: Callable[[str, str], float], meter: Meter | None) -> None:
        """The engine calls this before `start`."""
        self.__distance, self.__meter = distance, meter
        if meter:
            self.energy = meter.left_j

    def distance_to(self, name: str) -> float:
        """The metres to a node that it has heard, as the strength of the signal tells them."""
        return self.__distance(self.name, name)

    def record(self, name: str, value: float) -> None:
        """Put a number in the run's results."""
        if not (isinstance(name, str) and 0 < len(name) <= _MAX_NAME and name.isprintable()):
            raise ValueError(f"record() takes a name of 1 to {_MAX_NAME} printable characters")
        if not (isinstance(value, Real) and abs(float(value)) < 2**63):
            raise ValueError(f"record() takes a finite number, and {name} is {value!r}")
        number = int(value) if isinstance(value, Integral) else float(value)
        self.__records += ((name, number),)

    def take_records(self) -> tuple[tuple[str, int | float], ...]:
        """For the engine: what was recorded since the last call."""
        records, self.__records = self.__records, ()
        return records

    def fuse(self, size: int) -> None:
        """Pay for aggregating so many bytes of data."""
        if self.__meter:
            self.__meter.fuse(size)
            self.energy = self.__meter.left_j

    def send(self, to: str, kind: str, /, **fields: object) -> None:
        if not (meter := self.__meter):
            self.outbox.append((to, encode(kind, **fields)))
        elif self.name[0] == str(to)[:1] == "g":
            if meter.left_j:
                self.outbox.append((to, encode(kind, **fields, **{_WIRED: 1})))
        else:
            payload = encode(kind, **fields)
            if meter.send(len(payload), to):
                self.outbox.append((to, payload))
            self.energy = meter.left_j

    def send_padded(self, to: str, kind: str, size: int, /, **fields: object) -> None:
        """Send a message that stands for `size` bytes of data. A field `padding` fills it up."""
        padding = " " * (size - len(encode(kind, **fields, padding="")))
        self.send(to, kind, **fields, padding=padding)

    def advance(self, now: float) -> None:
        if self.__meter:
            self.energy = self.__meter.left_j
            if not self.energy:
                return
        super().advance(now)

    def receive(self, now: float, sender: str, kind: str, fields: dict[str, Any]) -> None:
        if meter := self.__meter:
            by_radio = sender != APP and _WIRED not in fields
            paid = meter.receive(len(encode(kind, **fields)) if by_radio else 0)
            self.energy = meter.left_j
            if not paid:
                return
            if not by_radio:
                fields = {key: value for key, value in fields.items() if key != _WIRED}
        super().receive(now, sender, kind, fields)


class Sensor(FieldNode):
    """A sensor. It alone decides who leads it, so each of its terms has one leader."""

    leader: str | None = None
    term = 0

    def follow(self, leader: str | None) -> None:
        if leader != self.leader:
            self.leader = leader
            self.term += 1

    def take_reading(self, size: int) -> None:
        """Called with each reading's bytes, if the algorithm `carries_readings`."""

    def state(self) -> dict[str, Any]:
        return {"leader": self.leader, "term": self.term}


class Gateway(FieldNode):
    """A gateway. `on_down` is called when the handover app sees another's port go down."""

    awake = False
    phase = ELECTED
    """Any other word names a phase of the election that it is still in. Results time each."""
    readings_delivered = 0
    """An algorithm that `carries_readings` adds those that arrive here."""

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

    carries_readings: ClassVar[bool] = False
    """Whether its nodes bring readings to the gateways themselves, as through cluster heads."""

    def __init__(self, **options: object) -> None:
        vars(self).update(options)

    def sensor(self, name: str, random: Random) -> Sensor:
        raise NotImplementedError

    def gateway(self, name: str, random: Random) -> Gateway:
        raise NotImplementedError


def by_number(name: str) -> tuple[int, str]:
    """Orders names as people do: g2 before g10."""
    return len(name), name
