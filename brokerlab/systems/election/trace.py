"""What happened in a field, from either engine, and the field's state at any moment of it."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from brokerlab.nodes.records import Change, Sent
from brokerlab.systems.election.algorithms.base import ELECTED, by_number
from brokerlab.systems.election.census import Census, take_census
from brokerlab.topologies.radio import Radio

OUTAGES = ("link-down", "blackhole", "partition", "kill", "restart", "power-off", "freeze", "drain")
"""The faults that take a node out of the field."""


class Disruption(NamedTuple):
    """A fault or a spent battery (1), a heal (-1), or a node that joins or moves (0)."""

    t: float
    node: str
    change: int


class Resignation(NamedTuple):
    """A gateway that lost its brokers at `since`, resigned at `t`, and was `back` later."""

    since: float
    t: float
    back: float
    gateway: str


class Pace(NamedTuple):
    """How long an algorithm's timers make an observer wait."""

    still_s: float
    """A field in which nothing has changed for this long may be called quiet."""
    longest_s: float
    """How long to wait for that at most."""


@dataclass
class Trace:
    """Each list is in order of time, which is in seconds."""

    changes: list[Change] = field(default_factory=list)
    sent: list[Sent] = field(default_factory=list)
    disruptions: list[Disruption] = field(default_factory=list)
    resignations: list[Resignation] = field(default_factory=list)
    settled: float = math.inf
    """When the field was first found quiet. No later change belongs to the election."""

    def states(self, before: float = math.inf) -> dict[str, dict[str, Any]]:
        return {node: state for t, node, state in self.changes if t < before}

    def dead(self, before: float = math.inf) -> set[str]:
        """The nodes that a fault or a spent battery keeps out of the field."""
        faults: Counter[str] = Counter()
        for t, node, change in self.disruptions:
            if t < before:
                faults[node] += change
        return {node for node, count in faults.items() if count > 0}

    def leaders(self, before: float = math.inf) -> dict[str, str | None]:
        states = self.states(before).items()
        return {node: state["leader"] for node, state in states if "leader" in state}

    def busiest_leader(self) -> str | None:
        """The live gateway that most live sensors follow; the lowest id on a tie."""
        dead = self.dead()
        counts = Counter(
            leader
            for sensor, leader in self.leaders().items()
            if leader and dead.isdisjoint((sensor, leader))
        )
        return min(counts, key=lambda name: (-counts[name], by_number(name)), default=None)

    def census(self, radio: Radio, before: float = math.inf) -> Census:
        return take_census(radio, self.states(before), self.dead(before))

    def is_quiet(self, radio: Radio, now: float, pace: Pace) -> bool:
        """Whether nothing has changed for a while, and no node is about to change."""
        if not self.changes:
            return False
        last = max(rows[-1].t for rows in (self.changes, self.disruptions) if rows)
        if now - last < pace.still_s:
            return False
        dead = self.dead()
        electing = any(
            state.get("phase", ELECTED) != ELECTED and node not in dead
            for node, state in self.states().items()
        )
        census = self.census(radio)
        # An orphan may stay one, or may be about to be adopted: give it half of the longest wait.
        waiting = census.orphans and now - last < pace.longest_s / 2
        return not (electing or census.misled or waiting)
