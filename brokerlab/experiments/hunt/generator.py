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
_KIND_WEIGHTS = {"kill": 4, "degrade": 3, "drain": 1, "reset": 1}
_SPLIT_WEIGHT = 5
_FIRST_OF_ROLE = 2
"""How much likelier the first of a role is hit. Most systems begin with it in charge."""

_ON_A_WELL_REPLICA = 0.7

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
    """A fault without its times and options."""

    do: str
    target: str
    apart: str = ""
    """For a split: the target's peers, which it loses while its clients still reach it."""


def moves_of(schedule: Schedule) -> list[Move]:
    return [Move(s.do, s.target.split(",")[0], s.options.get("from", "")) for s in schedule]


class Generator:
    """Wherever it is an argument, `span_s` is the most that a schedule may last."""

    def __init__(self, targets: Targets) -> None:
        self._targets = targets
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

    def draw(
        self, dice: Random, span_s: float, size: int, long: Counter[Move], *, lose_host: bool
    ) -> Schedule:
        """A new schedule, whose first fault is long.

        The likeliest faults come first in a hunt, and give way once they have been tried `long`.
        """
        moves = list(self._weights)
        if lose_host and dice.random() < _ON_A_WELL_REPLICA:
            moves = [move for move in moves if move.target in self._targets.replicas]
        weights = [self._weights[move] ** 3 / (1 + long[move]) ** 4 for move in moves]
        [move] = dice.choices(moves, weights)
        steps = [self._step(dice, move, 0, span_s * dice.uniform(0.55, 0.95))]
        while len(steps) < size:
            steps.append(self._beside(dice, span_s, steps))
        if lose_host:
            steps.append(self._loss(dice, span_s, steps))
        if self._backlogs and dice.random() < 0.75:
            steps = self._with_backlog(dice, span_s, steps)
        return self._fitted(span_s, steps)

    def vary(
        self, dice: Random, span_s: float, schedule: Schedule, events: Sequence[str]
    ) -> Schedule:
        """A schedule with one change. A fault that is added may wait for one of the `events`."""
        steps = list(schedule)
        if len(steps) < MAX_STEPS and dice.random() < 0.6:
            new = self._beside(dice, span_s, steps)
            if events and not waits_for_event(schedule) and dice.random() < 0.5:
                options = new.options | {"after": dice.choice(events)}
                new = replace(new, at_s=steps[0].at_s + 0.01, options=options)
            return self._fitted(span_s, [*steps, new])
        old = steps.pop(dice.randrange(len(steps)))
        others = steps or [old]
        if old.is_for_good:
            new = self._loss(dice, span_s, others)
        elif dice.random() < 0.5:
            new = self._beside(dice, span_s, others)
        else:
            at_s = self._moment(dice, span_s, dice.choice(others))
            lasts_s = old.lasts_s and old.lasts_s * dice.choice([0.5, 1, 2])
            new = replace(old, at_s=at_s, lasts_s=lasts_s)
        return self._fitted(span_s, [*steps, new])

    def _beside(self, dice: Random, span_s: float, steps: Sequence[Step]) -> Step:
        """A fault that strikes with another, or during it, or during the recovery from it."""
        move = self._next_move(dice, list(self._weights), steps)
        lasts_s = span_s * dice.choice([0.03, 0.1, 0.25, 0.5]) * dice.uniform(0.7, 1.4)
        return self._step(dice, move, self._moment(dice, span_s, dice.choice(steps)), lasts_s)

    def _next_move(self, dice: Random, moves: list[Move], steps: Sequence[Step]) -> Move:
        """Often on a replica that is still well, since replication is built to survive one."""
        replicas = self._targets.replicas
        hit = {replicas.get(step.target.split(",")[0]) for step in steps}
        well = [move for move in moves if replicas.get(move.target) not in {None, *hit}]
        if well and dice.random() < _ON_A_WELL_REPLICA:
            moves = well
        return dice.choices(moves, [self._weights[move] for move in moves])[0]

    def _moment(self, dice: Random, span_s: float, other: Step) -> float:
        return dice.choice(
            [
                other.at_s + dice.choice([0, dice.uniform(0, 0.4)]),
                dice.uniform(other.at_s, other.end_s),
                dice.uniform(other.at_s, other.end_s),
                other.end_s + dice.uniform(0, span_s / 3),
            ]
        )

    def _loss(self, dice: Random, span_s: float, steps: Sequence[Step]) -> Step:
        move = self._next_move(dice, self._losses, steps)
        return Step(self._moment(dice, span_s, dice.choice(steps)), move.do, move.target)

    def _with_backlog(self, dice: Random, span_s: float, steps: list[Step]) -> list[Step]:
        """Keep a consumer away throughout, since an empty queue has nothing to lose."""
        later = [replace(step, at_s=step.at_s + span_s / 10) for step in steps]
        until_s = length_s(tuple(later)) + span_s / 10
        move = dice.choice(self._backlogs)
        return [Step(0, move.do, move.target, until_s), *later]

    def _step(self, dice: Random, move: Move, at_s: float, lasts_s: float) -> Step:
        do, target, hosts = move.do, move.target, self._targets.hosts
        options = dict(dice.choice(_DEGRADATIONS)) if do == "degrade" else {}
        if do in ("degrade", "blackhole") and dice.random() < 0.3:
            options["direction"] = dice.choice(["to", "from"])
        if move.apart:
            options["from"] = move.apart
        elif do == "partition" and target in hosts:
            others = [host for host in hosts if host != target]
            some = dice.sample(others, dice.randrange(min(len(others), 4))) if others else []
            if some and dice.random() < 0.3:
                options["from"] = ",".join(some)
            else:
                target = ",".join([target, *some])
        if not self._targets.allows(do, target, options):
            target, options = move.target, dict(_DEGRADATIONS[1]) if do == "degrade" else {}
        return Step(at_s, do, target, None if do in INSTANT else lasts_s, options)

    def _fitted(self, span_s: float, steps: Sequence[Step]) -> Schedule:
        """In order, within the span, and with no fault on a host that is gone by then."""
        ordered = in_order(steps)
        lost = next((step for step in ordered if step.is_for_good), None)
        if lost:
            ordered = tuple(
                step
                for step in ordered
                if step is lost or step.target != lost.target or step.at_s < lost.at_s
            )
        return scaled(ordered, min(1, span_s / max(length_s(ordered), 0.01)))


def _weights(targets: Targets) -> dict[Move, float]:
    """A role's weight is shared by its targets, so that many sensors do not drown one switch."""
    members: dict[str, list[str]] = {}
    for target in targets.kinds:
        members.setdefault(targets.roles[target], []).append(target)
    weights: dict[Move, float] = {}
    for role, names in members.items():
        each = _ROLE_WEIGHTS.get(role, _USUAL_WEIGHT) / (len(names) - 1 + _FIRST_OF_ROLE)
        for name in names:
            share = each * _FIRST_OF_ROLE if name == names[0] else each
            kinds = targets.kinds[name]
            own = {Move(kind, name): _KIND_WEIGHTS.get(kind, _USUAL_WEIGHT) for kind in kinds}
            peers = ",".join(targets.peers(name)) if name in targets.replicas else ""
            if (
                peers
                and "partition" in kinds
                and targets.allows("partition", name, {"from": peers})
            ):
                own[Move("partition", name, peers)] = _SPLIT_WEIGHT
            weights |= {move: share * weight / sum(own.values()) for move, weight in own.items()}
    return weights
