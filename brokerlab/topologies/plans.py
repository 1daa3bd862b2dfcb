"""The built-in wired networks, each as the `topology:` section that describes it."""

from collections.abc import Sequence
from itertools import cycle
from typing import Literal, Self

from pydantic import Field

from brokerlab.formats.documents import Model, blaming
from brokerlab.topologies.topology import Link, Shaping, Topology

MAX_CLIENTS = 250
MAX_BROKERS = 9


class Plan(Model):
    """One kind of `topology:` section."""

    kind: str
    links: Shaping = Shaping()
    shape: dict[str, Shaping] = Field(default_factory=dict)
    """What differs on single links, by name."""

    def build(self, seed: int = 1) -> Topology:
        topology = Topology()
        topology.shaping = self.links
        self.lay_out(topology, seed)
        names: dict[Link | None, str] = {}
        for name, shaping in self.shape.items():
            with blaming("shape", name):
                topology.shape(name.lower(), shaping)
                if (first := names.setdefault(topology.link(name.lower()), name)) != name:
                    raise ValueError(f"this link is given twice, first as {first}")
        return topology

    def without_cluster(self) -> Self:
        """The plan for a scenario in which no broker runs."""
        return self

    def lay_out(self, topology: Topology, seed: int) -> None:
        """Add the nodes and links to an empty topology."""
        raise NotImplementedError


class Wired(Plan):
    clients: int = Field(default=2, ge=1, le=MAX_CLIENTS)
    brokers: int = Field(default=2, ge=0, le=MAX_BROKERS)

    def place_hosts(self, topology: Topology, switches: Sequence[str]) -> None:
        """Brokers take the first switches, one each while they last, and clients share the rest."""
        split = min(self.brokers, len(switches) - 1)
        for number, switch in zip(range(1, self.clients + 1), cycle(switches[split:])):
            topology.add_host(f"h{number}", "client", switch)
        for number, switch in zip(range(1, self.brokers + 1), cycle(switches[:split] or switches)):
            topology.add_host(f"b{number}", "broker", switch)


def _add_switches(topology: Topology, count: int) -> list[str]:
    first = len(topology.switches) + 1
    names = [f"s{number}" for number in range(first, first + count)]
    for name in names:
        topology.add_switch(name)
    return names


class Star(Wired):
    kind: Literal["star"] = "star"

    def lay_out(self, topology: Topology, seed: int) -> None:
        self.place_hosts(topology, _add_switches(topology, 1))


class TwoSwitch(Wired):
    kind: Literal["two-switch"] = "two-switch"

    def lay_out(self, topology: Topology, seed: int) -> None:
        self.place_hosts(topology, _add_switches(topology, 1))
        topology.add_switch("s2", plain=True)
        for broker in topology.brokers:
            topology.add_link(broker, "s2")


class Ring(Wired):
    kind: Literal["ring"] = "ring"
    switches: int = Field(default=4, ge=3, le=32)

    def lay_out(self, topology: Topology, seed: int) -> None:
        switches = _add_switches(topology, self.switches)
        self.place_hosts(topology, switches)
        for near, far in zip(switches, [*switches[1:], switches[0]], strict=True):
            topology.add_link(near, far)


class FatTree(Wired):
    """`k` pods. Edge switches are numbered first, across the pods, then aggregation, then core."""

    kind: Literal["fat-tree"] = "fat-tree"
    k: int = Field(default=4, ge=2, le=6, multiple_of=2)

    def lay_out(self, topology: Topology, seed: int) -> None:
        half = self.k // 2
        edge = _add_switches(topology, self.k * half)
        aggregation = _add_switches(topology, self.k * half)
        core = _add_switches(topology, half * half)
        self.place_hosts(topology, edge)
        for pod in range(self.k):
            for row, middle in enumerate(aggregation[pod :: self.k]):
                for lower in edge[pod :: self.k]:
                    topology.add_link(lower, middle)
                for upper in core[row * half : (row + 1) * half]:
                    topology.add_link(middle, upper)
