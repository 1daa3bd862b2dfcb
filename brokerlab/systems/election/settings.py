"""What a user chooses for a field, checked: the algorithm, its options, and the readings."""

import json
from functools import cached_property
from typing import Any, Self

from pydantic import (
    Field,
    ValidationInfo,
    field_serializer,
    field_validator,
    model_validator,
)

from brokerlab.formats.documents import Misplaced, Model
from brokerlab.formats.errors import BadInput
from brokerlab.formats.names import QueueName
from brokerlab.formats.operations import MIN_BODY_BYTES
from brokerlab.formats.units import Bytes
from brokerlab.nodes.messages import MAX_PAYLOAD
from brokerlab.scenarios.model import user_options
from brokerlab.systems.election.algorithms import profiles
from brokerlab.systems.election.algorithms.base import Algorithm
from brokerlab.systems.election.algorithms.timers import Timed
from brokerlab.systems.election.trace import Pace
from brokerlab.topologies.radio import Kind
from brokerlab.topologies.sensor_field import Layout

MAX_EMULATED: dict[Kind, int] = {"sensor": 2000, "gateway": 200}
MAX_SENSORS_IN_RANGE = 1000
"""One rule copies a broadcast to each of them, and must fit an OpenFlow message."""


class Choice(Model):
    profile: str = "coverage"
    """A built-in profile, or `file.py:Class`."""
    options: dict[str, Any] = Field(default_factory=dict)

    @field_validator("profile")
    @classmethod
    def _located(cls, text: str, info: ValidationInfo) -> str:
        return user_options.locate(text, profiles.BUILT_IN, "profile", info)

    @model_validator(mode="after")
    def _usable(self) -> Self:
        with user_options.blamed("profile", self.user_file):
            json.dumps(self.arguments)  # as they travel to the agents
            _ = self.algorithm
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
        return user_options.checked(self._class, self.options)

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

    def check_emulated(self, layout: Layout, *, has_readings: bool) -> None:
        """Raise ValueError unless this can run in such a field on real packets."""
        radio, remedy = layout.radio, "use `engine: simulated`"
        if self.is_vrrp and layout.energy:
            raise ValueError("keepalived's adverts draw on no battery, so it takes no `energy`")
        if self.algorithm.carries_readings and has_readings:
            raise ValueError(
                "this algorithm fuses readings on their way, so no broker could confirm each one; "
                f"leave out the `readings`, or {remedy}"
            )
        if self.algorithm.carries_readings and len(layout.hosts) < len(radio.sites):
            raise ValueError(
                "this algorithm's sensors talk to each other, and those that share hosts cannot; "
                f"give each a host, or {remedy}"
            )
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
