"""Where a field's sensors and gateways are, and who is in range of whom."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from random import Random
from typing import Literal, NamedTuple

Kind = Literal["sensor", "gateway"]


class Site(NamedTuple):
    name: str
    kind: Kind
    x: float
    y: float


def scatter(sensors: int, gateways: int, area: tuple[float, float], seed: int) -> list[Site]:
    """Uniformly random sites, to the centimetre."""
    random = Random(seed)
    kinds: list[tuple[str, Kind, int]] = [("g", "gateway", gateways), ("n", "sensor", sensors)]
    return [
        Site(f"{prefix}{number}", kind, *(round(random.uniform(0, side), 2) for side in area))
        for prefix, kind, count in kinds
        for number in range(1, count + 1)
    ]


def scatter_gateways(sensors: Sequence[Site], count: int, seed: int) -> list[Site]:
    """Uniformly random gateways, in the least rectangle that holds the sensors."""
    xs, ys = [site.x for site in sensors], [site.y for site in sensors]
    left, bottom = min(xs), min(ys)
    sites = scatter(0, count, (max(xs) - left, max(ys) - bottom), seed)
    return [site._replace(x=left + site.x, y=bottom + site.y) for site in sites]


class Radio:
    """Range is Euclidean and inclusive. A grid keeps each look-up local, at any size of field."""

    def __init__(self, sites: Iterable[Site], reach: float) -> None:
        self.reach = reach
        self.sites: dict[str, Site] = {}
        self._cells: dict[tuple[str, int, int], dict[str, Site]] = defaultdict(dict)
        for site in sites:
            self.place(site)

    def place(self, site: Site) -> None:
        """Add a node, or move it."""
        if old := self.sites.get(site.name):
            del self._cells[self._cell(old)][site.name]
        self.sites[site.name] = self._cells[self._cell(site)][site.name] = site

    def _cell(self, site: Site) -> tuple[Kind, int, int]:
        return site.kind, int(site.x // self.reach), int(site.y // self.reach)

    def distance(self, one: str, other: str) -> float:
        """In metres. Infinite if the other is no node."""
        a, b = self.sites[one], self.sites.get(other)
        return math.hypot(a.x - b.x, a.y - b.y) if b else math.inf

    def in_range(self, one: str, other: str) -> bool:
        return self.distance(one, other) <= self.reach

    def around(self, name: str, kind: Kind) -> Iterator[str]:
        """The other nodes of one kind in range of a node."""
        site = self.sites[name]
        _, column, row = self._cell(site)
        for i in (column - 1, column, column + 1):
            for j in (row - 1, row, row + 1):
                for other, _, x, y in self._cells.get((kind, i, j), {}).values():
                    if math.hypot(x - site.x, y - site.y) <= self.reach and other != name:
                        yield other

    def crowding(self) -> tuple[float, float]:
        """Roughly: the most gateways in range of a sensor, and the number of such pairs in all."""
        most = pairs = 0.0
        for (kind, column, row), sensors in self._cells.items():
            if kind == "sensor":
                block = [("gateway", column + i, row + j) for i in (-1, 0, 1) for j in (-1, 0, 1)]
                near = sum(len(self._cells.get(cell, ())) for cell in block) * math.pi / 9
                most, pairs = max(most, near), pairs + near * len(sensors)
        return most, pairs
