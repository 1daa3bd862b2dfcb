"""Every kind of topology: by name for scenario files, and as functions for scripts."""

from typing import Annotated

from pydantic import SerializeAsAny

from brokerlab.formats.documents import from_arguments, one_of
from brokerlab.topologies.plans import FatTree, Plan, Ring, Star, TwoSwitch
from brokerlab.topologies.topology import Topology

KINDS: dict[str, type[Plan]] = {
    "star": Star,
    "two-switch": TwoSwitch,
    "ring": Ring,
    "fat-tree": FatTree,
}

AnyPlan = Annotated[
    SerializeAsAny[Plan], one_of(KINDS, default="star", unbuilt={"sensor-field", "file", "python"})
]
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
