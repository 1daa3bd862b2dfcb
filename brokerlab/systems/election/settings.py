"""What a user chooses for a field, checked: the algorithm, its options, and the readings."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self, get_args, get_origin, get_type_hints

from pydantic import (
    Field,
    ValidationError,
    ValidationInfo,
    create_model,
    field_serializer,
    field_validator,
    model_validator,
)

from brokerlab.formats import user_code
from brokerlab.formats.documents import Misplaced, Model, explain, plain, suggestion
from brokerlab.formats.errors import BadInput
from brokerlab.formats.names import QueueName
from brokerlab.formats.operations import MIN_BODY_BYTES
from brokerlab.formats.units import Bytes, Seconds
from brokerlab.nodes.messages import MAX_PAYLOAD
from brokerlab.nodes.node import Duration
from brokerlab.systems.election.algorithms import profiles
from brokerlab.systems.election.algorithms.base import Algorithm
from brokerlab.systems.election.algorithms.timers import Timed
from brokerlab.systems.election.trace import Pace
from brokerlab.topologies.radio import Kind
from brokerlab.topologies.sensor_field import Layout

MAX_EMULATED: dict[Kind, int] = {"sensor": 2000, "gateway": 200}
MAX_SENSORS_IN_RANGE = 1000
"""One rule copies a broadcast to each of them, and must fit an OpenFlow message."""


def _is_untyped(hint: object) -> bool:
    """Whether an annotation leaves it to the file to say if a value is a number or text."""
    return hint in (Any, object, list, dict) or any(map(_is_untyped, get_args(hint)))


class Choice(Model):
    profile: str = "coverage"
    """A built-in profile, or `file.py:Class`."""
    options: dict[str, Any] = Field(default_factory=dict)

    @field_validator("profile")
    @classmethod
    def _located(cls, text: str, info: ValidationInfo) -> str:
        if text.lower() in profiles.BUILT_IN:
            return text.lower()
        file, _, name = text.rpartition(":")
        if not (file.endswith(".py") and name.isidentifier()):
            hint = suggestion(text, profiles.BUILT_IN)
            raise ValueError(f"{text!r} is neither a built-in profile nor `file.py:Class`; {hint}")
        path = (Path((info.context or {}).get("folder", "")) / file).absolute()
        if not path.is_file():
            raise ValueError(f"there is no file {path}")
        return f"{path}:{name}"

    @model_validator(mode="after")
    def _usable(self) -> Self:
        try:
            json.dumps(self.arguments)  # as they travel to the agents
            _ = self.algorithm
        except ValidationError as failure:
            place, cause = explain(failure.errors()[0])
            raise Misplaced(("options", *place), cause) from None
        except Misplaced:
            raise
        except (ValueError, TypeError) as error:
            raise Misplaced(("options",), str(error)) from None
        except (Exception, SystemExit) as error:  # A user's class can raise anything.
            raise Misplaced(("profile",), user_code.describe(error, self.user_file)) from None
        return self

    @field_serializer("options")
    def _with_defaults(self, _: object) -> dict[str, Any]:
        return self._options.model_dump(mode="json")

    @cached_property
    def _class(self) -> type[Algorithm]:
        try:
            return profiles.find(self.profile)
        except BadInput as error:
            raise Misplaced(("profile",), str(error)) from None

    @cached_property
    def _options(self) -> Model:
        fields: dict[str, Any] = {
            name: (Seconds if hint == Duration else hint, getattr(self._class, name, ...))
            for name, hint in get_type_hints(self._class, include_extras=True).items()
            if not name.startswith("_") and get_origin(hint) is not ClassVar
        }
        untyped = {name for name, (hint, _) in fields.items() if _is_untyped(hint)}
        given = {k: plain(v) if k.lower() in untyped else v for k, v in self.options.items()}
        return create_model("Options", __base__=Model, **fields).model_validate(given)

    @property
    def arguments(self) -> dict[str, Any]:
        """The options as the algorithm takes them."""
        return dict(self._options)

    @cached_property
    def algorithm(self) -> Algorithm:
        return self._class(**self.arguments)

    @property
    def user_file(self) -> str | None:
        return self.profile.rpartition(":")[0] or None

    @property
    def is_vrrp(self) -> bool:
        return self.profile == "keepalived"

    @property
    def pace(self) -> Pace:
        timers = self.algorithm if isinstance(self.algorithm, Timed) else Timed()
        heartbeat = self.arguments["heartbeat"] if self.is_vrrp else timers.heartbeat
        silence_s = (timers.checks + 2) * max(timers.beacon, heartbeat)
        return Pace(2 * timers.wait, 16 * timers.wait + 2 * silence_s)

    def check_emulated(self, layout: Layout) -> None:
        """Raise ValueError unless this can run in such a field on real packets."""
        radio, remedy = layout.radio, "use `engine: simulated`"
        for kind, limit in MAX_EMULATED.items():
            if (count := len(layout.named(kind))) > limit:
                raise ValueError(f"{count:,} {kind}s, and real packets take {limit:,}; {remedy}")
        for gateway in layout.named("gateway"):
            near = len(list(radio.around(gateway, "sensor")))
            if near > MAX_SENSORS_IN_RANGE:
                limit = MAX_SENSORS_IN_RANGE
                raise ValueError(f"{gateway} has over {limit:,} sensors in range; {remedy}")
            if self.is_vrrp and near < len(layout.named("sensor")):
                raise ValueError(
                    "keepalived has one master for all sensors, so each gateway must be in range "
                    f"of all of them, and {gateway} is not; use a smaller `area`"
                )


class ReadingPlan(Model):
    rate: float = Field(default=1, ge=0.001, le=1000)
    """Readings a second from each sensor."""
    queue: QueueName = "readings"
    size: Bytes = Field(default=32, ge=MIN_BODY_BYTES, le=MAX_PAYLOAD)
