"""The `faults:` of a scenario, and their firings in order of time."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, model_validator

from brokerlab.formats.documents import Misplaced, suggestion
from brokerlab.formats.events.names import event_names
from brokerlab.scenarios.workloads.base import Offset, Period
from brokerlab.testbed.faults import kinds
from brokerlab.testbed.faults.cluster_health import State
from brokerlab.testbed.faults.settings import Settings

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


def _event(name: str) -> str:
    name, known = name.strip().lower(), event_names()
    if name not in known:
        raise ValueError(f"no event is named {name!r}; {suggestion(name, known)}")
    return name


class Fault(Settings):
    """One entry under `faults:`."""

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
    after: Annotated[str, AfterValidator(_event)] | None = None
    """Each firing waits for the first event of this name past its time. No other fault waits."""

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

    def settings_for(self, do: str) -> dict[str, Any]:
        """Among several choices of `do`, each setting is for those that take it."""
        takes = {word: kinds.KINDS[word].takes for word in self.do if word in kinds.KINDS}
        for_others = {key for keys in takes.values() for key in keys} - set(takes.get(do, ()))
        return {key: value for key, value in self.stated.items() if key not in for_others}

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
    settings: dict[str, Any]
    """By the keys that a file uses."""
    when: State | None
    after: str | None = None


def timetable(entries: Sequence[Fault], seed: int) -> list[Firing]:
    """Every firing. Times have their own random stream, so the variants of a sweep share them."""
    firings = []
    for index, entry in enumerate(entries):
        times, picks = (random.Random(f"{use} {seed} {index}") for use in ("times", "picks"))
        for turn in range(entry.repeat):
            at_s = entry.at + turn * (entry.every or 0) + times.random() * entry.within
            do, target = picks.choice(entry.do), picks.choice(entry.target)
            settings = entry.settings_for(do)
            firings.append(Firing(at_s, do, target, entry.lasts, settings, entry.when, entry.after))
    return sorted(firings, key=lambda firing: firing.at_s)
