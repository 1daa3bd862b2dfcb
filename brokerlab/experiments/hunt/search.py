"""Chooses what to try next, from what earlier schedules led to. Pure, and fixed by its seed."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from random import Random

from brokerlab.experiments.hunt.generator import Generator, Move, moves_of
from brokerlab.experiments.hunt.schedule import Schedule, Trial, gone, length_s, waits_for_event
from brokerlab.experiments.hunt.targets import Targets
from brokerlab.experiments.hunt.traces import Trace

_OPENING = 12
"""So many schedules come first that are new, and of one or two faults."""
_VARIED = 0.5
"""The share of the later ones that vary a schedule which led to something new."""
_CANDIDATES = 3

Pair = tuple[str, str]


def pairs(schedule: Schedule, targets: Targets) -> set[Pair]:
    """The faults that it puts together, each as its kind and its target's role."""
    names = [f"{step.do} {targets.roles[step.target.split(',')[0]]}" for step in schedule]
    return set(combinations(sorted(names), 2))


@dataclass
class _Lead:
    """A schedule that led to sequences of events that none before it had."""

    schedule: Schedule
    moves: set[Move]
    events: list[str]
    news: int
    varied: int = 0


class Search:
    """A trial holds up to `per_lab` schedules. If they `may_wait`, faults can wait for events."""

    def __init__(
        self, targets: Targets, seed: int, *, spans_s: Sequence[float], per_lab: int, may_wait: bool
    ) -> None:
        self._spans_s, self._may_wait = sorted(spans_s), may_wait
        self._targets, self._per_lab, self._seed = targets, per_lab, seed
        self._generator = Generator(targets)
        self._long = Counter[Move]()
        """How often each has been tried at length."""
        self._pairs = Counter[Pair]()
        self._leads: list[_Lead] = []
        self._schedules = 0
        self.sequences: set[int] = set()
        """Those seen so far."""

    def trial(self, number: int) -> Trial:
        """What the lab of this number goes through."""
        dice = Random(f"{self._seed} {number}")
        # A lab that has lost a host serves no further schedule, and may hide what earlier ones did.
        if self._generator.can_lose_a_host and number % (2 if self._per_lab > 1 else 3) == 0:
            return (self._schedule(dice, lose_host=True),)
        schedules = [self._schedule(dice, lose_host=False)]
        # A fault that waits for an event could strike in a later schedule.
        while len(schedules) < self._per_lab and not waits_for_event(schedules[-1]):
            schedules.append(self._schedule(dice, lose_host=False))
        return tuple(schedules)

    def learn(self, schedule: Schedule, trace: Trace) -> int:
        """Take note of a schedule that was tried, and return how many new sequences it led to."""
        self._schedules += 1
        self._pairs.update(pairs(schedule, self._targets))
        for move, step in zip(moves_of(schedule), schedule, strict=True):
            self._long[move] += (step.lasts_s or math.inf) > 0.4 * self._spans_s[0]
        moves = set(moves_of(schedule))
        if news := len(set(trace.sequences) - self.sequences):
            self.sequences.update(trace.sequences)
            self._leads.append(_Lead(schedule, moves, trace.events if self._may_wait else [], news))
        for lead in self._leads:
            lead.varied += _is_akin(lead.moves, moves)
        return news

    def _schedule(self, dice: Random, *, lose_host: bool) -> Schedule:
        leads = [lead for lead in self._leads if bool(gone(lead.schedule)) == lose_host]
        is_opening = self._schedules < _OPENING
        if leads and not is_opening and dice.random() < _VARIED:
            [lead] = dice.choices(leads, [each.news**0.5 / each.varied**2 for each in leads])
            span_s = max(self._spans_s[0], length_s(lead.schedule))
            candidates = [
                self._generator.vary(dice, span_s, lead.schedule, lead.events)
                for _ in range(_CANDIDATES)
            ]
        else:
            span_s = dice.choice(self._spans_s)
            size = dice.choice(
                [1, 1, 2] if lose_host else [1, 2, 2] if is_opening else [2, 3, 3, 4]
            )
            candidates = [
                self._generator.draw(dice, span_s, size, self._long, lose_host=lose_host)
                for _ in range(1 if is_opening else _CANDIDATES)
            ]
        return max(candidates, key=self._rarity)

    def _rarity(self, schedule: Schedule) -> float:
        """How seldom its pairs of faults have been tried, on average."""
        counts = [self._pairs[pair] for pair in sorted(pairs(schedule, self._targets))]
        return sum(1 / (1 + count) for count in counts) / max(len(counts), 1)


def _is_akin(earlier: set[Move], later: set[Move]) -> bool:
    """Whether the later one has all of the earlier one's faults, or all but one of several."""
    return len(earlier & later) >= max(len(earlier) - 1, 1)
