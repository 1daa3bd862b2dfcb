"""The `expect:` section of a scenario: the bounds that a run must keep."""

import math
from typing import Annotated, Final, Literal

from pydantic import (
    Field,
    PlainSerializer,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from brokerlab.formats.documents import Model
from brokerlab.formats.units import SHARE, Seconds, parse_share

ANY: Final = "any"
"""Written for a count, lifts its default bound."""

NEEDS = {
    "lost": "a publisher or a command",
    "vanished": "a publisher or a command",
    "missed": "a command that uses an MQTT cluster",
    "unexpected": "a publisher, a consumer or a command",
    "duplicated": "a consumer or a command",
    "reordered": "a consumer or a command",
    "never_recovered": "a fault, and a publisher, a consumer or a command",
    "outage": "a fault, and a publisher, a consumer or a command",
}
"""What a scenario must have for each bound to be measured."""

ZERO_BY_DEFAULT = ("lost", "unexpected", "never_recovered")
"""Once a message is confirmed."""


def _count(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    if isinstance(value, str) and value.strip().lower() == ANY:
        return ANY
    try:
        return validate(value)
    except ValueError:
        raise ValueError("write `any`, or a whole number greater than or equal to 0") from None


Count = Annotated[Annotated[int, Field(ge=0)] | Literal["any"], WrapValidator(_count)]


def _count_or_share(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    if isinstance(value, str) and value.strip().endswith("%"):
        return SHARE.spell(parse_share(value))
    try:
        return validate(value)
    except ValueError:
        raise ValueError("write `any`, a whole number from 0, or a share like 1%") from None


CountOrShare = Annotated[
    Count,
    WrapValidator(_count_or_share, json_schema_input_type=int | str),
    PlainSerializer(lambda value: value),
]


def most_of(bound: int | str, total: int) -> float:
    """How many of a total a bound allows, as a history has it."""
    if isinstance(bound, int):
        return bound
    return math.inf if bound == ANY else round(SHARE.parse(bound) * total, 6)


class Expect(Model):
    """Upper bounds. A run that exceeds one fails."""

    lost: Count | None = None
    vanished: Count | None = None
    missed: Count | None = None
    unexpected: Count | None = None
    duplicated: Count | None = None
    reordered: Count | None = None
    never_recovered: Count | None = None
    outage: Seconds | None = None

    def unmeasured(self, measures: set[str]) -> list[str]:
        """The bounds that are written, and that a scenario with these measures cannot check."""
        measures = measures | {also for name, also in _MEASURED_WITH if name in measures}
        written = [name for name in NEEDS if getattr(self, name) not in (None, ANY)]
        return [name for name in written if name not in measures]


_MEASURED_WITH = (("lost", "vanished"), ("lost", "missed"), ("outage", "never_recovered"))
