"""What a network is: its nodes, links, ports and addresses. Nothing here starts anything."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Interface
from typing import Literal

import networkx as nx
from pydantic import Field

from brokerlab.formats.documents import Model
from brokerlab.formats.errors import BadInput
from brokerlab.formats.units import BitsPerSecond, Seconds, Share

HostRole = Literal["client", "broker", "proxy", "gateway", "sensor"]
Role = HostRole | Literal["switch", "plain-switch"]

VIRTUAL_IP = IPv4Address("10.0.0.100")
DATA_PREFIX = 12
_BLOCKS = {"broker": "10.0.0.0", "client": "10.1.0.0", "gateway": "10.2.0.0", "sensor": "10.3.0.0"}
_SIDE_NETWORK = IPv4Address("172.16.0.0")
# With `-eth` and a port number, a name must fit the kernel's 15 characters for an interface.
_NAME = re.compile(r"[a-z][a-z0-9]{0,6}")


class Shaping(Model):
    """What a link does to the packets of each direction."""

    bandwidth: BitsPerSecond | None = Field(default=None, ge=8_000, le=1e11)
    delay: Seconds = Field(default=0, le=10)
    jitter: Seconds = Field(default=0, le=10)
    loss: Share = Field(default=0, le=1)


@dataclass(frozen=True)
class End:
    """Where a link plugs into a node. Only a host's end has an address."""

    node: str
    port: int
    address: IPv4Interface | None = None

    @property
    def interface(self) -> str:
        return f"{self.node}-eth{self.port}"

    @property
    def mac(self) -> str | None:
        return "02:00:" + self.address.packed.hex(":") if self.address else None


@dataclass(frozen=True)
class Link:
    """A cable. Its far end is always a switch."""

    near: End
    far: End

    @property
    def name(self) -> str:
        return f"{self.near.node}-{self.far.node}"


class Topology:
    """A description of a network, as a networkx graph whose nodes have a `role`.

    A host has one link to an OpenFlow switch, and a broker may have one more to a plain switch.
    """

    def __init__(self) -> None:
        self.graph: nx.Graph[str] = nx.Graph()
        self.shaping = Shaping()
        self._counts: dict[str, int] = {}

    def add_switch(self, name: str, *, plain: bool = False) -> None:
        """An OpenFlow switch, or a plain learning switch that no controller sees."""
        self._add(name, "plain-switch" if plain else "switch")

    def add_host(self, name: str, role: HostRole, switch: str, **attributes: object) -> None:
        """A host and its link. The n-th host of a role gets the n-th address of its block."""
        number = self._add(name, role, **attributes)
        address = VIRTUAL_IP if role == "proxy" else IPv4Address(_BLOCKS[role]) + number
        self._join(name, switch, IPv4Interface((address, DATA_PREFIX)))

    def add_link(self, near: str, switch: str) -> None:
        """Join two switches, or a broker to a plain switch."""
        if self.role(near) == "broker":
            number = self.graph.nodes[near]["number"]
            self._join(near, switch, IPv4Interface((_SIDE_NETWORK + number, 24)))
        else:
            self._join(near, switch, None)

    def role(self, node: str) -> Role:
        role: Role = self.graph.nodes[node]["role"]
        return role

    def named(self, *roles: Role) -> list[str]:
        """The nodes with any of these roles, in the order they were added."""
        return [node for node in self.graph if self.role(node) in roles]

    @property
    def clients(self) -> list[str]:
        return self.named("client")

    @property
    def brokers(self) -> list[str]:
        return self.named("broker")

    @property
    def switches(self) -> list[str]:
        """The OpenFlow switches."""
        return self.named("switch")

    @property
    def hosts(self) -> list[str]:
        return self.named("client", "broker", "proxy", "gateway", "sensor")

    @property
    def links(self) -> list[Link]:
        return [edge["link"] for edge in self.graph.edges.values()]

    def links_of(self, node: str) -> Iterator[Link]:
        return (edge["link"] for edge in self.graph[node].values())

    def uplink(self, host: str) -> Link:
        """The link between a host and its OpenFlow switch."""
        return next(self.links_of(host))

    def link(self, name: str) -> Link | None:
        """The link written `a-b`, in either order."""
        near, _, far = name.partition("-")
        return self.graph[near][far]["link"] if self.graph.has_edge(near, far) else None

    def address(self, host: str) -> str:
        return self._addresses(host)[0]

    def side_address(self, broker: str) -> str:
        """Where listeners reach this one: over the plain switch, if there is one."""
        return self._addresses(broker)[-1]

    def dpid(self, switch: str) -> int:
        number: int = self.graph.nodes[switch]["number"]
        return number if self.role(switch) == "switch" else 0x10000 + number

    @property
    def has_loop(self) -> bool:
        return not nx.is_forest(self.graph.subgraph(self.switches))

    def _addresses(self, host: str) -> list[str]:
        return [str(link.near.address.ip) for link in self.links_of(host) if link.near.address]

    def _add(self, name: str, role: Role, **attributes: object) -> int:
        if not _NAME.fullmatch(name):
            raise BadInput(f"{name!r} cannot name a node: use a to z and digits, 7 at most")
        if name in self.graph:
            raise BadInput(f"two nodes are named {name}")
        number = self._counts[role] = self._counts.get(role, 0) + 1
        self.graph.add_node(name, role=role, number=number, **attributes)
        return number

    def _join(self, near: str, far: str, address: IPv4Interface | None) -> None:
        # As in Mininet, a host's ports count from 0 and a switch's from 1.
        near_port = len(self.graph[near]) + (address is None)
        link = Link(End(near, near_port, address), End(far, len(self.graph[far]) + 1))
        self.graph.add_edge(near, far, link=link)
