"""What an election algorithm is: two pure state machines, which both engines drive alike.

A machine is given the time and an event (its start, a message, a timer). It changes its own state
and leaves messages in its outbox. It has no socket, no clock and no map of the field.
"""

import json
import math
from random import Random
from typing import Annotated, Any

Duration = Annotated[float, "duration"]
"""Marks an option that a file gives with a unit, like `200ms`. The algorithm gets seconds."""

EVERYONE = "*"
GATEWAYS = "*gateways"
SENSORS = "*sensors"
APP = "handover"
"""The sender of what the handover app says."""

_json = json.JSONEncoder(separators=(",", ":")).encode


def encode(kind: str, /, **fields: object) -> bytes:
    return _json([kind, fields]).encode()


class Node:
    """One station. A message of kind `x` calls `on_x(sender, **fields)`, if there is one."""

    def __init__(self, name: str, random: Random, options: Any = None) -> None:
        self.name = name
        self.random = random
        self.options = options
        """The algorithm that made it, if that passed itself."""
        self.now = 0.0
        self.outbox: list[tuple[str, bytes]] = []
        self.timers: dict[str, float] = {}

    def start(self) -> None:
        """Called once, when the node is switched on. A restarted node is a new object."""

    def send(self, to: str, kind: str, /, **fields: object) -> None:
        """Send to a node by name, or by radio to `EVERYONE`, `GATEWAYS` or `SENSORS` in range.

        Fields are JSON values. Between two gateways, a message to a name goes over the wire.
        """
        self.outbox.append((to, encode(kind, **fields)))

    def after(self, delay: float, method: str) -> None:
        """Call the method of that name after a delay, in place of any call already set."""
        self.timers[method] = self.now + delay

    def within(self, delay: float, method: str) -> None:
        """Like `after`, but an earlier call that is already set stands."""
        self.timers[method] = min(self.now + delay, self.timers.get(method, math.inf))

    def cancel(self, method: str) -> None:
        self.timers.pop(method, None)

    def state(self) -> dict[str, Any]:
        """What the engine writes to the history whenever it changes."""
        raise NotImplementedError

    @property
    def due(self) -> float:
        """When the engine should next call `advance`."""
        return min(self.timers.values()) if self.timers else math.inf

    def advance(self, now: float) -> None:
        self.now = now
        for method in sorted(self.timers, key=self.timers.__getitem__):
            if self.timers.get(method, math.inf) <= now:
                del self.timers[method]
                getattr(self, method)()

    def receive(self, now: float, sender: str, kind: str, fields: dict[str, Any]) -> None:
        """Take a message. Its fields are shared with other receivers: never change them."""
        self.now = now
        if handler := getattr(self, f"on_{kind}", None):
            handler(sender, **fields)


class Sensor(Node):
    """A sensor has the last word on who leads it, so each of its terms has one leader."""

    leader: str | None = None
    term = 0

    def follow(self, leader: str | None) -> None:
        if leader != self.leader:
            self.leader = leader
            self.term += 1

    def state(self) -> dict[str, Any]:
        return {"leader": self.leader, "term": self.term}


class Gateway(Node):
    """A gateway. The handover app's word that another's port went down comes to `on_down`."""

    awake = False
    phase = "tolerance"
    """Any other word names a phase of the election that it is still in. Results time each."""

    def leads(self, sensor: str, term: int) -> bool:
        """Whether to publish a reading that a sensor addressed to this gateway in that term."""
        return self.awake

    def resign(self) -> None:
        """It is being drained: this is its last word before it is switched off."""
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
