"""What a hunt tries: schedules of faults, and trials that run several of them in one lab."""

from collections.abc import Iterable, Mapping

import msgspec
from msgspec.structs import replace

from brokerlab.formats.units import DURATION

INSTANT = ("reset",)
"""The kinds of fault that leave nothing to heal."""


class Step(msgspec.Struct, frozen=True, omit_defaults=True):
    """One fault. Its time counts from the start of its schedule."""

    at_s: float
    do: str
    target: str
    lasts_s: float | None = None
    options: dict[str, str] = {}
    """Its further keys in a scenario file, such as `loss`, `from` and `after`."""

    @property
    def end_s(self) -> float:
        return self.at_s + (self.lasts_s or 0)

    @property
    def is_for_good(self) -> bool:
        return self.lasts_s is None and self.do not in INSTANT

    def entry(self, offset_s: float = 0) -> dict[str, str]:
        """As it stands under `faults:`."""
        entry = {"at": spell_s(offset_s + self.at_s), "do": self.do, "target": self.target}
        if self.lasts_s:
            entry["for"] = spell_s(self.lasts_s)
        return entry | self.options

    def __str__(self) -> str:
        options = ", ".join(f"{key} {value}" for key, value in self.options.items())
        words = [self.do, self.target, f"({options})" if options else "", "at", spell_s(self.at_s)]
        if self.do not in INSTANT:
            words += ["for", spell_s(self.lasts_s) if self.lasts_s else "good"]
        return " ".join(filter(None, words))


Schedule = tuple[Step, ...]
"""Faults in order of time."""

Trial = tuple[Schedule, ...]
"""What one lab goes through. Each schedule begins once it has recovered from the one before."""


def spell_s(seconds: float) -> str:
    return DURATION.spell(round(seconds, 3))


def in_order(steps: Iterable[Step]) -> Schedule:
    return tuple(sorted(steps, key=lambda step: step.at_s))


def length_s(schedule: Schedule) -> float:
    return max((step.end_s for step in schedule), default=0)


def gone(schedule: Schedule) -> str | None:
    """The target that never comes back."""
    return next((step.target for step in schedule if step.is_for_good), None)


def waits_for_event(schedule: Schedule) -> bool:
    return any("after" in step.options for step in schedule)


def scaled(schedule: Schedule, factor: float) -> Schedule:
    """The same faults with all their times multiplied, in whole hundredths of a second."""
    return tuple(
        replace(
            step,
            at_s=round(step.at_s * factor, 2),
            lasts_s=step.lasts_s and max(round(step.lasts_s * factor, 2), 0.01),
        )
        for step in schedule
    )


def renamed(schedule: Schedule, names: Mapping[str, str]) -> Schedule:
    """The same faults on other nodes, wherever a target or a group names one."""

    def rename(text: str) -> str:
        for separator in ",-:":
            if separator in text:
                return separator.join(map(rename, text.split(separator)))
        return names.get(text, text)

    return tuple(
        replace(
            step,
            target=rename(step.target),
            options={key: rename(v) if key == "from" else v for key, v in step.options.items()},
        )
        for step in schedule
    )


def describe(trial: Trial) -> str:
    return "; then ".join(", ".join(map(str, schedule)) for schedule in trial)
