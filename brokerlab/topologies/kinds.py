"""Every kind of topology: by name for scenario files, and as functions for scripts."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import SerializeAsAny

from brokerlab.formats.documents import from_arguments, one_of
from brokerlab.formats.errors import BadInput
from brokerlab.topologies.own import Custom, GraphFile
from brokerlab.topologies.plans import FatTree, Plan, Ring, Star, TwoSwitch
from brokerlab.topologies.scripts.plan import MininetScript, add_topo
from brokerlab.topologies.sensor_field import SensorField
from brokerlab.topologies.topology import Topology

KINDS: dict[str, type[Plan]] = {
    "star": Star,
    "two-switch": TwoSwitch,
    "ring": Ring,
    "fat-tree": FatTree,
    "sensor-field": SensorField,
    "custom": Custom,
    "file": GraphFile,
    "python": MininetScript,
}

AnyPlan = Annotated[SerializeAsAny[Plan], one_of(KINDS, default="star")]
"""The field type of a scenario's `topology:`."""


def star(*, clients: int = 2, brokers: int = 2) -> Topology:
    """Clients h1.. and brokers b1.. on the OpenFlow switch s1."""
    return from_arguments(Star, "star", clients=clients, brokers=brokers).build()


def two_switch(*, clients: int = 2, brokers: int = 2) -> Topology:
    """A star whose brokers also share a plain switch, s2, for traffic between listeners."""
    return from_arguments(TwoSwitch, "two_switch", clients=clients, brokers=brokers).build()


def ring(*, clients: int = 2, brokers: int = 2, switches: int = 4) -> Topology:
    """OpenFlow switches s1.. in a circle, with brokers on the first and clients on the rest."""
    return from_arguments(Ring, "ring", clients=clients, brokers=brokers, switches=switches).build()


def fat_tree(*, clients: int = 2, brokers: int = 2, k: int = 4) -> Topology:
    """A fat tree of `k` pods, with brokers and clients on different edge switches."""
    return from_arguments(FatTree, "fat_tree", clients=clients, brokers=brokers, k=k).build()


def sensor_field(*, seed: int = 1, **settings: object) -> Topology:
    """Sensors n1.. and gateways g1.., placed by the seed. `settings` are as in a scenario file."""
    return from_arguments(SensorField, "sensor_field", **settings).build(seed)


def from_mininet(topo: Any, *, brokers: int | Sequence[str] = 2) -> Topology:
    """A `mininet.topo.Topo`. `brokers` names its hosts that are brokers, or adds that many."""
    topology = Topology()
    try:
        add_topo(topology, topo, brokers if isinstance(brokers, int) else tuple(brokers))
    except ValueError as error:
        raise BadInput(f"from_mininet(): {error}") from None
    return topology
