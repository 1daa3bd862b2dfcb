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
from brokerlab.formats.documents import Misplaced
from brokerlab.formats.units import Metres
from brokerlab.topologies.plans import MAX_BROKERS, MAX_CLIENTS, Plan
from brokerlab.topologies.radio import Kind, Radio, Site, scatter
from brokerlab.topologies.site_file import MAX_GATEWAYS, MAX_METRES, MAX_SENSORS, read_sites
from brokerlab.topologies.topology import Topology

SWITCH = "s1"
MAX_GATEWAYS_IN_RANGE = 100
MAX_PAIRS = 5_000_000
OWN_HOSTS = 250
"""Up to this many sensors, each has a host. More share `SHARED_HOSTS` of them."""
SHARED_HOSTS = 100

_SCATTERED = ("sensors", "gateways", "area")

Length = Annotated[Metres, Field(ge=0.01, le=MAX_METRES)]


@dataclass
class Layout:
    """What a topology holds of its field, under `graph.graph["field"]`."""

    radio: Radio
    hosts: dict[str, list[str]]
    """The nodes that run on each host, which is named after the first of them."""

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
    """A CSV file of sites, in place of `sensors`, `gateways` and `area`."""
    sensor_hosts: int | None = Field(default=None, ge=1, le=OWN_HOSTS)
    """How many hosts the sensors share. By default each has its own, while those last."""
    brokers: int = Field(default=2, ge=1, le=MAX_BROKERS)
    clients: int = Field(default=1, ge=1, le=MAX_CLIENTS)

    @model_validator(mode="after")
    def _affordable(self) -> Self:
        if self.positions:
            for key in self.model_fields_set.intersection(_SCATTERED):
                raise Misplaced((key,), "`positions` already says this; give one or the other")
            try:
                sites = self._sites
            except ValueError as error:
                raise Misplaced(("positions",), str(error)) from None
            near, pairs = Radio(sites, self.range).crowding()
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
        unused = _SCATTERED if self.positions else ()
        return {key: value for key, value in dump(self).items() if key not in unused}

    @cached_property
    def _sites(self) -> list[Site]:
        assert self.positions
        return read_sites(self.positions)

    def lay_out(self, topology: Topology, seed: int) -> None:
        sites = (
            self._sites if self.positions else scatter(self.sensors, self.gateways, self.area, seed)
        )
        layout = topology.graph.graph["field"] = Layout(Radio(sites, self.range), {})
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
