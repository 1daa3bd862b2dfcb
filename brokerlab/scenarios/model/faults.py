"""The `faults:` of a scenario, and their firings in order of time."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, PlainSerializer, model_validator

from brokerlab.formats.documents import Misplaced
from brokerlab.scenarios.workloads.base import Offset, Period
from brokerlab.testbed.faults import kinds
from brokerlab.testbed.faults.cluster_health import State
from brokerlab.topologies.topology import Shaping

MAX_FAULTS = 10_000
CALM_S = 1.0
"""How long after its `when` is met a fault fires."""

Choices = Annotated[
    tuple[str, ...],
    Field(min_length=1, max_length=100),
    BeforeValidator(
        lambda value: [
            str(word).lower() for word in (value if isinstance(value, list) else [value])
        ],
        json_schema_input_type=str | list[str],
    ),
    PlainSerializer(lambda words: words[0] if len(words) == 1 else list(words)),
]
"""A word, or a list of words from which the seed picks one each time."""


class Fault(Shaping):
    """One entry under `faults:`. The link settings that it inherits are for `degrade`."""

    at: Offset
    do: Choices
    target: Choices
    lasts: Period | None = Field(default=None, alias="for")
    repeat: int = Field(default=1, ge=1, le=MAX_FAULTS)
    every: Period | None = None
    within: Offset = 0
    """Each firing comes up to this much later than its time, by the seed."""
    when: State | None = None
    """Each firing waits for this, and all later faults and the end move back by as much."""

    @model_validator(mode="after")
    def _spaced(self) -> Self:
        if self.repeat > 1 and not self.every:
            raise Misplaced(("repeat",), "say how far apart they are, like `every: 10s`")
        if self.every and self.repeat == 1:
            raise Misplaced(("every",), "say how many there are, like `repeat: 5`")
        if self.every and self.within + (self.lasts or 0) > self.every:
            raise Misplaced(("every",), "one must be over before the next: see `for` and `within`")
        if self.when and self.every and self.within + (self.lasts or 0) + CALM_S >= self.every:
            cause = f"with `when`, leave more than {CALM_S:g}s after `for` and `within`"
            raise Misplaced(("every",), cause)
        return self

    def shaping_for(self, do: str) -> Shaping:
        """Among several choices, the settings are for `degrade` alone."""
        shaped = [word for word in self.do if word in kinds.KINDS and kinds.KINDS[word].shapes]
        return Shaping() if shaped and do not in shaped else Shaping().overridden(self)

    @property
    def latest_s(self) -> float:
        """When its last firing comes at the latest."""
        return self.at + (self.repeat - 1) * (self.every or 0) + self.within


@dataclass(frozen=True)
class Firing:
    """One occurrence of a fault, with the seed's choices made."""

    at_s: float
    do: str
    target: str
    lasts_s: float | None
    shaping: Shaping
    when: State | None


def timetable(entries: Sequence[Fault], seed: int) -> list[Firing]:
    """Every firing. Times have their own random stream, so the variants of a sweep share them."""
    firings = []
    for index, entry in enumerate(entries):
        times, picks = (random.Random(f"{use} {seed} {index}") for use in ("times", "picks"))
        for turn in range(entry.repeat):
            at_s = entry.at + turn * (entry.every or 0) + times.random() * entry.within
            do, target = picks.choice(entry.do), picks.choice(entry.target)
            firings.append(Firing(at_s, do, target, entry.lasts, entry.shaping_for(do), entry.when))
    return sorted(firings, key=lambda firing: firing.at_s)
