"""Draws schedules of overlapping faults, and variations on a schedule. Pure, given its dice."""

from collections import Counter
from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from brokerlab.experiments.hunt.schedule import (
    INSTANT,
    Schedule,
    Step,
    in_order,
    length_s,
    scaled,
    waits_for_event,
)
from brokerlab.experiments.hunt.targets import Targets

MAX_STEPS = 5

_USUAL_WEIGHT = 2
_ROLE_WEIGHTS = {
    "broker": 6,
    "server": 6,
    "gateway": 6,
    "command": 4,
    "listener": 3,
} | dict.fromkeys(
    ("client", "sensor", "shared-sensor", "link", "switch", "plain-switch", "proxy"), 1
)
_KIND_WEIGHTS = {"kill": 4, "partition": 4, "degrade": 3, "drain": 1, "reset": 1}
_FIRST_OF_ROLE = 2
"""How much likelier the first of a role is hit. Most systems begin with it in charge."""

_FOR_GOOD = ("power-off", "link-down", "blackhole", "kill")
_CUTS = ("link-down", "blackhole", "partition")
_DEGRADATIONS = (
    {"loss": "5%"},
    {"loss": "30%"},
    {"loss": "20%", "burst": "10"},
    {"delay": "20ms"},
    {"delay": "100ms", "jitter": "50ms"},
    {"delay": "400ms"},
    {"bandwidth": "100kbit"},
    {"bandwidth": "1Mbit"},
)


class Move(NamedTuple):
    do: str
    target: str


class Generator:
    """`span_s` is the most that a schedule lasts."""

    def __init__(self, targets: Targets, span_s: float) -> None:
        self._targets, self._span_s = targets, span_s
        self._weights = _weights(targets)
        self._losses = [
            move for move in self._weights if move.target in targets.spares if move.do in _FOR_GOOD
        ]
        self._backlogs = [
            move for move in self._weights if move.target in targets.consumers if move.do in _CUTS
        ]

    @property
    def can_lose_a_host(self) -> bool:
        return bool(self._losses)

    def draw(self, dice: Random, size: int, led: Counter[Move], *, lose_host: bool) -> Schedule:
        """A new schedule. Its first fault is long, and likely one that has `led` few so far."""
        weights = [weight / (1 + led[move]) ** 2 for move, weight in self._weights.items()]
        [move] = dice.choices(list(self._weights), weights)
        steps = [self._step(dice, move, 0, self._span_s * dice.uniform(0.4, 0.9))]
        while len(steps) < size:
            steps.append(self._beside(dice, steps))
        if lose_host:
            steps.append(self._loss(dice, steps))
        if self._backlogs and dice.random() < 0.75:
            steps = self._with_backlog(dice, steps)
        return self._fitted(steps)

    def vary(self, dice: Random, schedule: Schedule, events: Sequence[str]) -> Schedule:
        """A schedule with one change. A fault that is added may wait for one of the `events`."""
        steps = list(schedule)
        change = dice.choice(["add", "add", "replace", "move"])
        if change != "add" or len(steps) >= MAX_STEPS:
            old = steps.pop(dice.randrange(len(steps)))
            if old.is_for_good:
                return self._fitted([*steps, self._loss(dice, steps or [old])])
            if change == "move":
                timed = self._beside(dice, steps or [old], Move(old.do, old.target))
                return self._fitted([*steps, replace(timed, options=old.options)])
        new = self._beside(dice, steps or list(schedule))
        if events and steps and not waits_for_event(schedule) and dice.random() < 0.5:
            new = replace(new, at_s=0.01, options=new.options | {"after": dice.choice(events)})
        return self._fitted([*steps, new])

    def _beside(self, dice: Random, steps: Sequence[Step], move: Move | None = None) -> Step:
        """A fault that strikes with another, or during it, or during the recovery from it."""
        if move is None:
            [move] = dice.choices(list(self._weights), list(self._weights.values()))
        lasts_s = self._span_s * dice.choice([0.03, 0.1, 0.25, 0.5]) * dice.uniform(0.7, 1.4)
        return self._step(dice, move, self._moment(dice, dice.choice(steps)), lasts_s)

    def _moment(self, dice: Random, other: Step) -> float:
        return dice.choice(
            [
                other.at_s + dice.choice([0, dice.uniform(0, 0.4)]),
                dice.uniform(other.at_s, other.end_s),
                dice.uniform(other.at_s, other.end_s),
                other.end_s + dice.uniform(0, self._span_s / 3),
            ]
        )

    def _loss(self, dice: Random, steps: Sequence[Step]) -> Step:
        [move] = dice.choices(self._losses, [self._weights[move] for move in self._losses])
        return Step(self._moment(dice, dice.choice(steps)), *move)

    def _with_backlog(self, dice: Random, steps: list[Step]) -> list[Step]:
        """Keep a consumer away throughout, since an empty queue has nothing to lose."""
        later = [replace(step, at_s=step.at_s + self._span_s / 10) for step in steps]
        until_s = length_s(tuple(later)) + self._span_s / 10
        return [Step(0, *dice.choice(self._backlogs), until_s), *later]

    def _step(self, dice: Random, move: Move, at_s: float, lasts_s: float) -> Step:
        options: dict[str, str] = {}
        target = move.target
        if move.do == "degrade":
            options |= dice.choice(_DEGRADATIONS)
        if move.do in ("degrade", "blackhole") and dice.random() < 0.3:
            options["direction"] = dice.choice(["to", "from"])
        if move.do == "partition" and target in self._targets.hosts:
            target, options = self._sides(dice, target)
        if not self._targets.allows(move.do, target, options):
            target, options = move.target, dict(_DEGRADATIONS[1]) if move.do == "degrade" else {}
        return Step(at_s, move.do, target, None if move.do in INSTANT else lasts_s, options)

    def _sides(self, dice: Random, host: str) -> tuple[str, dict[str, str]]:
        """Most often a host loses its peers and keeps its clients, which splits a brain."""
        if (peers := self._targets.peers(host)) and dice.random() < 0.7:
            cut = peers if dice.random() < 0.8 else [dice.choice(peers)]
            return host, {"from": ",".join(cut)}
        others = [other for other in self._targets.hosts if other != host]
        beside = dice.sample(others, dice.randrange(min(len(others), 4))) if others else []
        return ",".join([host, *beside]), {}

    def _fitted(self, steps: Sequence[Step]) -> Schedule:
        """In order, within the span, and with no fault on a host that is gone by then."""
        ordered = in_order(steps)
        lost = next((step for step in ordered if step.is_for_good), None)
        if lost:
            ordered = tuple(
                step
                for step in ordered
                if step is lost or step.target != lost.target or step.at_s < lost.at_s
            )
        return scaled(ordered, min(1, self._span_s / max(length_s(ordered), 0.01)))


def _weights(targets: Targets) -> dict[Move, float]:
    """A role's weight is shared by its targets, so that many sensors do not drown one switch."""
    members: dict[str, list[str]] = {}
    for target in targets.kinds:
        members.setdefault(targets.roles[target], []).append(target)
    weights = {}
    for role, names in members.items():
        each = _ROLE_WEIGHTS.get(role, _USUAL_WEIGHT) / (len(names) - 1 + _FIRST_OF_ROLE)
        for name in names:
            share = each * _FIRST_OF_ROLE if name == names[0] else each
            kinds = {kind: _KIND_WEIGHTS.get(kind, _USUAL_WEIGHT) for kind in targets.kinds[name]}
            for kind, weight in kinds.items():
                weights[Move(kind, name)] = share * weight / sum(kinds.values())
    return weights
