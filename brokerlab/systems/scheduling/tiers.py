"""The `tiers` topology: mist, fog and cloud workers around the brokers and the scheduler."""

from collections.abc import Iterator
from itertools import cycle
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BeforeValidator, Field, model_validator

from brokerlab.formats.documents import Misplaced, Model
from brokerlab.systems.scheduling.inputs.base import Cores
from brokerlab.systems.scheduling.model import CENTRE, Tier
from brokerlab.topologies.plans import MAX_BROKERS, MAX_CLIENTS, Plan
from brokerlab.topologies.topology import Shaping, Topology

MAX_NODES = 9999
MAX_RACKS = 100
_CORE_SWITCH = "s1"

T = TypeVar("T")
Speed = Annotated[float, Field(ge=1e-3, le=1e6)]
Price = Annotated[float, Field(ge=0, le=1e9)]


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


Turns = Annotated[
    tuple[T, ...],
    Field(min_length=1),
    BeforeValidator(_listed, json_schema_input_type=float | list[float]),
]
"""One value for all of a tier's nodes, or a list that they take in turn."""


class Level(Model):
    """One tier's nodes."""

    nodes: int = Field(default=1, ge=0, le=MAX_NODES)
    cores: Turns[Cores] = (1,)
    speed: Turns[Speed] = (1,)
    true_speed: Turns[Speed] | None = None
    """What tasks really run at, where that is not the `speed` that schedulers see."""
    price: Turns[Price] = (0,)
    transfer_price: Turns[Price] = (0,)
    labels: dict[str, float] | None = None
    link: Shaping = Shaping()
    """Each node's own."""
    racks: int = Field(default=0, ge=0, le=MAX_RACKS)
    """Switches of the tier's own, which take the nodes in turn."""
    uplink: Shaping = Shaping()
    """Each rack's, which its nodes share."""

    @model_validator(mode="after")
    def _has_racks(self) -> Self:
        if self.uplink.given and not self.racks:
            raise Misplaced(("uplink",), "this is a rack's link; give `racks: 1` or more")
        return self

    def node(self, index: int) -> dict[str, Any]:
        keys = "cores", "speed", "true_speed", "price", "transfer_price"
        own = {key: turns[index % len(turns)] for key in keys if (turns := getattr(self, key))}
        return own | {"labels": self.labels or {}}


class Levels(Model):
    mist: Level | None = None
    fog: Level | None = None
    cloud: Level | None = None

    @property
    def given(self) -> list[tuple[Tier, Level]]:
        levels: dict[Tier, Level | None] = {"mist": self.mist, "fog": self.fog, "cloud": self.cloud}
        return [(tier, level) for tier, level in levels.items() if level]


class Tiers(Plan):
    kind: Literal["tiers"]
    tiers: Levels
    brokers: int = Field(default=2, ge=0, le=MAX_BROKERS)
    clients: int = Field(default=0, ge=0, le=MAX_CLIENTS)
    """Hosts h1.. for other workloads."""

    @model_validator(mode="after")
    def _has_workers(self) -> Self:
        if not any(level.nodes for _, level in self.tiers.given):
            raise Misplaced(("tiers",), "there is no worker; write like `fog: {nodes: 4}`")
        return self

    def workers(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each worker's name, and its keys as under `scheduling.workers`."""
        for tier, level in self.tiers.given:
            for index in range(level.nodes):
                yield f"{tier}{index + 1}", {"tier": tier, **level.node(index)}

    def lay_out(self, topology: Topology, seed: int) -> None:
        topology.add_switch(_CORE_SWITCH)
        for number in range(1, self.brokers + 1):
            topology.add_host(f"b{number}", "broker", _CORE_SWITCH)
        topology.add_host(CENTRE, "server", _CORE_SWITCH)
        for number in range(1, self.clients + 1):
            topology.add_host(f"h{number}", "client", _CORE_SWITCH)
        for tier, level in self.tiers.given:
            first = len(topology.switches) + 1
            racks = [f"s{number}" for number in range(first, first + level.racks)]
            for rack in racks:
                topology.add_switch(rack)
                topology.add_link(rack, _CORE_SWITCH)
                topology.shape(f"{rack}-{_CORE_SWITCH}", level.uplink)
            for number, switch in zip(range(1, level.nodes + 1), cycle(racks or [_CORE_SWITCH])):
                topology.add_host(f"{tier}{number}", "server", switch)
                topology.shape(f"{tier}{number}-{switch}", level.link)
