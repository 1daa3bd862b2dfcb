"""What happened in a field, from either engine, and the measurements that follow from it."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from brokerlab.election.contract import Census, take_census
from brokerlab.election.machine import by_number
from brokerlab.election.radio import Radio

OUTAGES = ("link-down", "blackhole", "partition", "kill", "freeze", "drain")
"""The faults that take a node out of the field."""


class Change(NamedTuple):
    t: float
    node: str
    state: dict[str, Any]


class Sent(NamedTuple):
    """Messages that a node sent at one moment. A broadcast is one message."""

    t: float
    node: str
    messages: int
    size: int


class Upset(NamedTuple):
    """A fault on a node that begins (1) or is healed (-1), or a node that joins or moves (0)."""

    t: float
    node: str
    change: int


class Pace(NamedTuple):
    """How long an algorithm's timers make an observer wait."""

    still_s: float
    """A field in which nothing has changed for this long may be called quiet."""
    longest_s: float
    """After this long, it is no use waiting for that."""


class Handover(NamedTuple):
    at: float
    gateway: str
    duration: float | None
    """Until the last sensor that was handed over had its new leader. None if none was."""
    handed_over: list[str]
    stranded: int
    """Sensors that had a live gateway in range to the end, and never a new leader."""
    messages: int
    """All that the field sent meanwhile."""


@dataclass
class ElectionCost:
    duration: float
    phases: dict[str, float]
    messages: Counter[str]
    bytes: Counter[str]


@dataclass
class Trace:
    """Each list is in order of time, which is in seconds."""

    changes: list[Change] = field(default_factory=list)
    sent: list[Sent] = field(default_factory=list)
    upsets: list[Upset] = field(default_factory=list)
    settled: float = math.inf
    """When the field was first found quiet. No later change belongs to the election."""

    def states(self, before: float = math.inf) -> dict[str, dict[str, Any]]:
        return {node: state for t, node, state in self.changes if t < before}

    def dead(self, before: float = math.inf) -> set[str]:
        faults: Counter[str] = Counter()
        for t, node, change in self.upsets:
            faults[node] += change if t < before else 0
        return set(+faults)

    def leaders(self, before: float = math.inf) -> dict[str, str | None]:
        states = self.states(before).items()
        return {node: state["leader"] for node, state in states if "leader" in state}

    def busiest_leader(self) -> str | None:
        """The live gateway that most live sensors follow; the lowest id on a tie."""
        dead = self.dead()
        counts = Counter(g for n, g in self.leaders().items() if g and not dead & {n, g})
        return min(counts, key=lambda name: (-counts[name], by_number(name)), default=None)

    def census(self, radio: Radio, before: float = math.inf) -> Census:
        return take_census(radio, self.states(before), self.dead(before))

    def is_quiet(self, radio: Radio, now: float, pace: Pace) -> bool:
        """Nothing has happened for a while, and no node still has a timer to run out on it."""
        last = max((events[-1].t for events in (self.changes, self.upsets) if events), default=now)
        if not self.changes or now - last < pace.still_s:
            return False
        dead = self.dead()
        electing = any(
            state.get("phase", "tolerance") != "tolerance" and node not in dead
            for node, state in self.states().items()
        )
        census = self.census(radio)
        # An orphan may be for good, or may be about to be adopted: give it half of the bound.
        waiting = census.orphans and now - last < pace.longest_s / 2
        return not (electing or census.misled or waiting)

    def election(self) -> ElectionCost | None:
        """From the first message to the last change of leader, or None if no sensor was led.

        A fault that comes while gateways are still electing is part of the election. What follows
        any later one is a handover, or a repair.
        """
        led = [t for t, _, state in self.changes if state.get("leader") and t <= self.settled]
        if not (led and self.sent):
            return None
        start, ends = self.sent[0].t, self._phase_ends()
        decided = max([led[0], *ends.values()])
        upset = next((upset.t for upset in self.upsets if upset.t > decided), math.inf)
        end = max(t for t in led if t < upset)
        cost = ElectionCost(end - start, {}, Counter(), Counter())
        for phase, ended in ends.items():
            cost.phases[phase] = max(0, min(ended, end) - start)
            start += cost.phases[phase]
        if cost.phases:
            cost.phases[phase] += end - start
        for t, node, messages, size in self.sent:
            if t <= end:
                cost.messages[node] += messages
                cost.bytes[node] += size
        return cost

    def _phase_ends(self) -> dict[str, float]:
        """When the last gateway left each phase. One hit by a fault counts only until then."""
        hit = {node: t for t, node, _ in reversed(self.upsets)}
        phases: dict[str, str] = {}
        ends: dict[str, float] = {}
        for t, node, state in self.changes:
            if "phase" in state and t < hit.get(node, math.inf):
                before, phases[node] = phases.get(node), state["phase"]
                if before and before not in (state["phase"], "tolerance"):
                    ends[before] = t
        return ends

    def handovers(self, radio: Radio) -> list[Handover]:
        """One for each fault on a leader, of whose sensors any has another gateway in range."""
        found, gone = [], self.dead()
        for at, gateway, change in self.upsets:
            if change != 1 or radio.sites[gateway].kind != "gateway" or gateway in self.dead(at):
                continue
            healed = next((t for t, *u in self.upsets if t > at and u == [gateway, -1]), math.inf)
            led = {sensor for sensor, leader in self.leaders(at).items() if leader == gateway}
            waiting = _reachable(led, radio, self.dead(at) | {gateway})
            if not waiting:
                continue
            end, moved = at, []
            for t, sensor, state in self.changes:
                if (
                    at <= t < healed
                    and sensor in waiting
                    and state["leader"] not in (None, gateway)
                ):
                    waiting.remove(sensor)
                    moved.append(sensor)
                    end = t
            # Those still waiting when the leader returns have ridden the fault out.
            stranded = len(_reachable(waiting, radio, gone)) if healed == math.inf else 0
            messages = sum(sent.messages for sent in self.sent if at <= sent.t <= end)
            found.append(
                Handover(at, gateway, end - at if moved else None, moved, stranded, messages)
            )
        return found


def _reachable(sensors: set[str], radio: Radio, dead: set[str]) -> set[str]:
    return {name for name in sensors - dead if not dead.issuperset(radio.around(name, "gateway"))}
