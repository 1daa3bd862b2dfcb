"""The `expect:` section of a scenario: the bounds that a run must keep."""

from pydantic import Field

from brokerlab.formats.documents import Model
from brokerlab.formats.units import Seconds

NEEDS = {
    "lost": "a publisher or an AMQP command",
    "unexpected": "a publisher, a consumer or an AMQP command",
    "duplicated": "a consumer or an AMQP command",
    "reordered": "a consumer or an AMQP command",
    "outage": "a fault, and a publisher, a consumer or an AMQP command",
    "orphans": "a sensor field",
}
NONE_BY_DEFAULT = ("lost", "unexpected")


class Expect(Model):
    """Upper bounds. A run that passes one fails."""

    lost: int | None = Field(default=None, ge=0)
    unexpected: int | None = Field(default=None, ge=0)
    duplicated: int | None = Field(default=None, ge=0)
    reordered: int | None = Field(default=None, ge=0)
    outage: Seconds | None = None
    orphans: int | None = Field(default=None, ge=0)
