"""A paper's claims beside our figures, with verdicts that follow from the intervals."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from brokerlab.experiments.estimates import Estimate
from brokerlab.reports.tables import Table, spell

Runs = Sequence[Mapping[str, float]]
"""One scheduler's figures in one setting, by seed."""
Comparison = Mapping[str, Runs]
"""By scheduler."""

LEVEL_TOLERANCE = 0.05


class Verdict(StrEnum):
    REPRODUCED = "reproduced"
    SMALLER = "smaller"
    """The effect is there, and is less than published."""
    NO_DIFFERENCE = "no clear difference"
    REVERSED = "reversed"
    LOWER = "lower"
    HIGHER = "higher"
    UNTESTED = "too few seeds"


@dataclass(frozen=True)
class Claim:
    text: str
    published: float | None
    """None where the paper gives only a ranking."""
    ours: Estimate
    verdict: Verdict
    is_saving: bool = False


def values(runs: Runs, figure: str) -> list[float]:
    return [run[figure] for run in runs]


def _pairs(ours: Runs, theirs: Runs, figure: str) -> Iterable[tuple[float, float]]:
    return zip(values(ours, figure), values(theirs, figure), strict=True)


def lead(ours: Runs, theirs: Runs, figure: str) -> Estimate:
    """By how much ours is less, seed by seed."""
    return Estimate.of([round(b - a, 9) for a, b in _pairs(ours, theirs, figure)])


def saving(ours: Runs, theirs: Runs, figure: str) -> Estimate:
    """The same, in percent of theirs."""
    return Estimate.of([round(100 * (1 - a / b), 6) for a, b in _pairs(ours, theirs, figure)])


def rise(after: Runs, before: Runs, figure: str) -> Estimate:
    """By how many percent a figure grows from one setting to another."""
    return Estimate.of([round(100 * (a / b - 1), 6) for a, b in _pairs(after, before, figure)])


def effect(text: str, published: float | None, ours: Estimate) -> Claim:
    """A claim that something is above zero, and saves `published` percent if that is given."""
    if ours.low is None or ours.high is None:
        verdict = Verdict.UNTESTED
    elif ours.high < 0:
        verdict = Verdict.REVERSED
    elif ours.low <= 0:
        verdict = Verdict.NO_DIFFERENCE
    elif published is not None and ours.high < published:
        verdict = Verdict.SMALLER
    else:
        verdict = Verdict.REPRODUCED
    return Claim(text, published, ours, verdict, is_saving=published is not None)


def level(text: str, published: float, ours: Estimate) -> Claim:
    """A claim that a figure has some value. It holds if the interval comes within 5% of it."""
    if ours.low is None or ours.high is None:
        verdict = Verdict.UNTESTED
    elif ours.high < published * (1 - LEVEL_TOLERANCE):
        verdict = Verdict.LOWER
    elif ours.low > published * (1 + LEVEL_TOLERANCE):
        verdict = Verdict.HIGHER
    else:
        verdict = Verdict.REPRODUCED
    return Claim(text, published, ours, verdict)


def median(runs: Runs, figure: str) -> Estimate:
    return Estimate.of(values(runs, figure))


class Standing(NamedTuple):
    """A system against the best of the baselines, on one figure where less is better."""

    setting: str
    figure: str
    own: float
    rival: str
    rivals_figure: float
    lead: Estimate
    winner: str
    """The system, the rival, or nothing where the interval does not tell."""


def standing(
    setting: str, comparison: Comparison, system: str, rivals: Iterable[str], figure: str
) -> Standing:
    medians = {name: statistics.median(values(comparison[name], figure)) for name in comparison}
    rival = min(rivals, key=medians.__getitem__)
    ahead = lead(comparison[system], comparison[rival], figure)
    winners = {Verdict.REPRODUCED: system, Verdict.REVERSED: rival}
    winner = winners.get(effect("", None, ahead).verdict, "")
    return Standing(setting, figure, medians[system], rival, medians[rival], ahead, winner)


@dataclass(frozen=True)
class Study:
    """What was found of one paper."""

    title: str
    method: str
    claims: Sequence[Claim]
    standings: Sequence[Standing]
    comparisons: Mapping[str, Comparison]
    """By setting."""
    figures: Sequence[str]
    """Those to show."""

    @property
    def defeats(self) -> list[Standing]:
        return [each for each in self.standings if each.winner == each.rival]

    @property
    def wins(self) -> list[Standing]:
        return [each for each in self.standings if each.winner not in ("", each.rival)]

    def conclusion(self) -> str:
        held = sum(claim.verdict == Verdict.REPRODUCED for claim in self.claims)
        sentences = [f"Reproduced: {held} of {len(self.claims)} claims."]
        if contrary := [claim.text for claim in self.claims if claim.verdict == Verdict.REVERSED]:
            sentences.append(f"The opposite holds of: {'; '.join(contrary)}.")
        sentences.append(
            f"Of {len(self.standings)} comparisons with the best baseline, "
            f"it wins {len(self.wins)} and loses {len(self.defeats)}."
        )
        sentences += [
            f"{each.rival} wins on {each.figure}, {spell(each.rivals_figure)} against "
            f"{spell(each.own)} ({each.setting})."
            for each in self.defeats
        ]
        return " ".join(sentences)

    def tables(self) -> list[Table]:
        claims = [[c.text, c.published, str(c.ours), c.verdict.value] for c in self.claims]
        standings = [
            [*each[:5], str(each.lead), each.winner or "neither"] for each in self.standings
        ]
        medians = [
            [setting, name, *(str(median(runs, figure)) for figure in self.figures)]
            for setting, comparison in self.comparisons.items()
            for name, runs in comparison.items()
        ]
        against = ["setting", "figure", "own", "best baseline", "its figure", "lead", "winner"]
        return [
            Table(f"{self.title}: claims", ["claim", "published", "here", "verdict"], claims),
            Table(f"{self.title}: against the best baseline", against, standings, labels=2),
            Table(f"{self.title}: medians", ["setting", "scheduler", *self.figures], medians, 2),
        ]
