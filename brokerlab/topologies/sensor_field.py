"""A field of sensors and gateways, with brokers and clients on the gateways' wire."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from brokerlab.formats.channel import ConfigPath
from brokerlab.formats.documents import Misplaced, blaming
from brokerlab.formats.units import Metres
from brokerlab.topologies.energy import Energy
from brokerlab.topologies.plans import MAX_BROKERS, MAX_CLIENTS, Plan
from brokerlab.topologies.radio import Kind, Radio, Site, scatter, scatter_gateways
from brokerlab.topologies.site_file import (
    MAX_GATEWAYS,
    MAX_METRES,
    MAX_SENSORS,
    Positions,
    read_positions,
)
from brokerlab.topologies.topology import Topology

SWITCH = "s1"
MAX_GATEWAYS_IN_RANGE = 100
MAX_PAIRS = 5_000_000
OWN_HOSTS = 250
"""Up to this many sensors, each has a host. More share `SHARED_HOSTS` of them."""
SHARED_HOSTS = 100

_SCATTERED = ("sensors", "area")

Length = Annotated[Metres, Field(ge=0.01, le=MAX_METRES)]


@dataclass
class Layout:
    """What a topology holds of its field, under `graph.graph["field"]`."""

    radio: Radio
    hosts: dict[str, list[str]]
    """The nodes that run on each host, which is named after the first of them."""
    energy: Energy | None = None

    def named(self, kind: Kind) -> list[str]:
        return [site.name for site in self.radio.sites.values() if site.kind == kind]

    @cached_property
    def host_of(self) -> dict[str, str]:
        return {node: host for host, nodes in self.hosts.items() for node in nodes}


def layout_of(topology: Topology) -> Layout | None:
    layout: Layout | None = topology.graph.graph.get("field")
    return layout


class SensorField(Plan):
    kind: Literal["sensor-field"] = "sensor-field"
    sensors: int = Field(default=200, ge=1, le=MAX_SENSORS)
    gateways: int = Field(default=20, ge=1, le=MAX_GATEWAYS)
    range: Length = 100
    area: tuple[Length, Length] = (600, 400)
    positions: Annotated[ConfigPath, AfterValidator(Path.absolute)] | None = None
    """A file of sites, in place of `sensors` and `area`, and of `gateways` if it has any."""
    sensor_hosts: int | None = Field(default=None, ge=1, le=OWN_HOSTS)
    """How many hosts the sensors share. By default each has its own, while those last."""
    energy: Energy | None = None
    """With it, nodes have batteries, and die when those are spent."""
    brokers: int = Field(default=2, ge=1, le=MAX_BROKERS)
    clients: int = Field(default=1, ge=1, le=MAX_CLIENTS)

    @model_validator(mode="after")
    def _affordable(self) -> Self:
        if self.positions:
            given = self.model_fields_set
            for key in given.intersection(_SCATTERED) or given.intersection(self._said_by_file):
                raise Misplaced((key,), "`positions` already says this; give one or the other")
            near, pairs = Radio(self._sites(seed=1), self.range).crowding()
        else:
            share = math.prod(min(1, math.sqrt(math.pi) * self.range / side) for side in self.area)
            near, pairs = self.gateways * share, self.sensors * self.gateways * share
        if near > MAX_GATEWAYS_IN_RANGE or pairs > MAX_PAIRS:
            raise Misplaced(
                ("positions" if self.positions else "area",),
                f"too crowded: about {near:,.0f} gateways in range of a sensor, and {pairs:,.0f} "
                f"such pairs in all; the limits are {MAX_GATEWAYS_IN_RANGE} and {MAX_PAIRS:,}. "
                "Spread the nodes over a larger area",
            )
        return self

    @model_serializer(mode="wrap")
    def _as_laid_out(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in dump(self).items() if key not in self._said_by_file}

    @cached_property
    def _file(self) -> Positions:
        assert self.positions
        with blaming("positions"):
            return read_positions(self.positions)

    @property
    def _said_by_file(self) -> tuple[str, ...]:
        """The keys whose place `positions` takes."""
        if not self.positions:
            return ()
        has_gateways = self._file.sites[0].kind == "gateway"
        return (*_SCATTERED, "gateways") if has_gateways else _SCATTERED

    def _sites(self, seed: int) -> list[Site]:
        if not self.positions:
            return scatter(self.sensors, self.gateways, self.area, seed)
        if "gateways" in self._said_by_file:
            return self._file.sites
        return scatter_gateways(self._file.sites, self.gateways, seed) + self._file.sites

    def lay_out(self, topology: Topology, seed: int) -> None:
        sites = self._sites(seed)
        if self.positions:
            topology.warnings += self._file.warnings
        layout = topology.graph.graph["field"] = Layout(Radio(sites, self.range), {}, self.energy)
        topology.add_switch(SWITCH)
        for number in range(1, self.brokers + 1):
            topology.add_host(f"b{number}", "broker", SWITCH)
        for number in range(1, self.clients + 1):
            topology.add_host(f"h{number}", "client", SWITCH)
        sensors = layout.named("sensor")
        hosts = len(sensors) if len(sensors) <= OWN_HOSTS else SHARED_HOSTS
        hosts = min(self.sensor_hosts or hosts, len(sensors))
        layout.hosts = {name: [name] for name in layout.named("gateway")}
        layout.hosts |= {sensors[index]: sensors[index::hosts] for index in range(hosts)}
        for name, kind, x, y in sites:
            if name in layout.hosts:
                topology.add_host(name, kind, SWITCH, x=x, y=y)
            else:
                topology.graph.add_node(name, role="shared-sensor", x=x, y=y)
