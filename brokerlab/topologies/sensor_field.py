"""A field of sensors and gateways, with brokers and clients on the gateways' wire."""

import csv
import io
import math
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from brokerlab.election.radio import Kind, Radio, Site, scatter
from brokerlab.formats.channel import ConfigPath
from brokerlab.formats.documents import Misplaced
from brokerlab.topologies.plans import MAX_BROKERS, MAX_CLIENTS, Plan
from brokerlab.topologies.topology import Topology

MAX_SENSORS = 200_000
MAX_GATEWAYS = 20_000
MAX_GATEWAYS_IN_RANGE = 100
MAX_PAIRS = 5_000_000
MAX_METRES = 1e7
MAX_FILE_BYTES = 16 << 20
OWN_HOSTS = 250
"""Up to this many sensors, each has a host. More share `SHARED_HOSTS` of them."""
SHARED_HOSTS = 100

Metres = Annotated[float, Field(ge=0.01, le=MAX_METRES)]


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
    range: Metres = 100
    area: tuple[Metres, Metres] = (600, 400)
    positions: Annotated[ConfigPath, AfterValidator(Path.absolute)] | None = None
    """A CSV file of sites, in place of `sensors`, `gateways` and `area`."""
    sensor_hosts: int | None = Field(default=None, ge=1, le=OWN_HOSTS)
    """How many hosts the sensors share. By default each has its own, while those last."""
    brokers: int = Field(default=2, ge=1, le=MAX_BROKERS)
    clients: int = Field(default=1, ge=1, le=MAX_CLIENTS)

    @model_validator(mode="after")
    def _affordable(self) -> Self:
        if self.positions:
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

    @cached_property
    def _sites(self) -> list[Site]:
        assert self.positions
        return read_sites(self.positions)

    def lay_out(self, topology: Topology, seed: int) -> None:
        sites = (
            self._sites if self.positions else scatter(self.sensors, self.gateways, self.area, seed)
        )
        layout = topology.graph.graph["field"] = Layout(Radio(sites, self.range), {})
        topology.add_switch("s1")
        for number in range(1, self.brokers + 1):
            topology.add_host(f"b{number}", "broker", "s1")
        for number in range(1, self.clients + 1):
            topology.add_host(f"h{number}", "client", "s1")
        sensors = layout.named("sensor")
        hosts = len(sensors) if len(sensors) <= OWN_HOSTS else SHARED_HOSTS
        hosts = min(self.sensor_hosts or hosts, len(sensors))
        layout.hosts = {name: [name] for name in layout.named("gateway")}
        layout.hosts |= {sensors[index]: sensors[index::hosts] for index in range(hosts)}
        for name, kind, x, y in sites:
            if name in layout.hosts:
                topology.add_host(name, kind, "s1", x=x, y=y)
            else:
                topology.graph.add_node(name, role="shared-sensor", x=x, y=y)


def read_sites(path: Path) -> list[Site]:
    """Columns `kind`, `x` and `y`, in any order among others. Each kind is numbered from 1."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(f"{path}: larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    # Only ASCII cells are used, so a note in some other encoding does no harm.
    text = data.decode(
        "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace"
    )
    heading = next(iter(text.lstrip().splitlines()), "")
    delimiter = max(",;\t", key=heading.count)
    rows = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    found: dict[Kind, list[Site]] = {"gateway": [], "sensor": []}
    try:
        filled = ([cell.strip().lower() for cell in row] for row in rows if "".join(row).strip())
        names = next(filled, [])
        if any(names.count(name) != 1 for name in ("kind", "x", "y")):
            raise ValueError(
                "the first line should name the columns `kind`, `x` and `y`, once each"
            )
        for row in filled:
            if any(row[len(names) :]):
                raise ValueError(f"{len(row)} cells under {len(names)} headings")
            cells = dict(zip(names, row, strict=False))
            kind = next((kind for kind in found if kind == cells.get("kind")), None)
            if kind is None:
                raise ValueError(f"`kind` is {cells.get('kind', '')!r}; write sensor or gateway")
            name = f"{'g' if kind == 'gateway' else 'n'}{len(found[kind]) + 1}"
            x, y = (_metres(axis, cells.get(axis, ""), delimiter) for axis in "xy")
            found[kind].append(Site(name, kind, x, y))
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}:{max(rows.line_num, 1)}: {error}") from None
    for (kind, sites), limit in zip(found.items(), (MAX_GATEWAYS, MAX_SENSORS), strict=True):
        if not 1 <= len(sites) <= limit:
            raise ValueError(f"{path}: has {len(sites):,} {kind}s; a field has 1 to {limit:,}")
    return found["gateway"] + found["sensor"]


def _metres(axis: str, cell: str, delimiter: str) -> float:
    text = cell.replace(",", ".") if delimiter == ";" else cell
    if re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", text) and abs(float(text)) <= MAX_METRES:
        return float(text)
    raise ValueError(f"`{axis}` is {cell!r}; write metres, up to {MAX_METRES:,.0f} either way")
