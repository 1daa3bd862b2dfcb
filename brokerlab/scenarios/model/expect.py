"""The `expect:` section of a scenario: the bounds that a run must keep."""

from typing import Annotated, Final, Literal

from pydantic import Field, ValidatorFunctionWrapHandler, WrapValidator

from brokerlab.formats.documents import Model
from brokerlab.formats.units import Seconds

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
