"""A node of a distributed algorithm, as a pure state machine.

A node is given the time and an event: its start, a message or a timer. It changes its own state and
leaves messages in its outbox. It has no socket and no clock, so the simulator and an agent process
run it alike.
"""

import math
from random import Random
from typing import Annotated, Any

from brokerlab.nodes.messages import encode

Duration = Annotated[float, "duration"]
"""Marks an option that a file gives with a unit, like `200ms`. The algorithm gets seconds."""


class Node:
    """One participant. A message of kind `x` calls `on_x(sender, **fields)`, if there is one."""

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
        """Send to a node, or to a group that the system names. Fields are JSON values."""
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
