"""What a network is: its nodes, links, ports and addresses. Nothing here starts anything."""

import contextlib
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from ipaddress import IPv4Address, IPv4Interface
from typing import Annotated, Any, Literal, Self, get_args

import networkx as nx
from pydantic import AfterValidator, Field, SerializerFunctionWrapHandler, model_serializer

from brokerlab.formats.documents import Misplaced, Model, Text, suggestion
from brokerlab.formats.errors import BadInput
from brokerlab.formats.units import DURATION, SIZE, BitsPerSecond, Seconds, Share

HostRole = Literal["client", "broker", "proxy", "gateway", "sensor", "server"]
"""A `server` runs a program of a system that is built on the testbed."""
Role = HostRole | Literal["switch", "plain-switch", "shared-sensor"]
"""A `shared-sensor` has no host or link of its own: it runs on another sensor's."""

VIRTUAL_IP = IPv4Address("10.0.0.100")
DATA_PREFIX = 12
_BLOCKS = {
    "broker": "10.0.0.0",
    "client": "10.1.0.0",
    "gateway": "10.2.0.0",
    "sensor": "10.3.0.0",
    "server": "10.4.0.0",
}
_SIDE_NETWORK = IPv4Address("172.16.0.0")
# With `-eth` and a port number, a name must fit the kernel's 15 characters for an interface.
_NAME = re.compile(r"[a-z][a-z0-9_]{0,8}")
_MAX_INTERFACE_NAME = 15
_MAX_PORT = 65_279
# A switch makes an interface of its own name, beside these.
_TAKEN_INTERFACES = ("lo", "all", "default")


def _queue_limit(text: str) -> tuple[float, str]:
    if packets := re.fullmatch(r"0*([1-9]\d{0,5}) *(p|packets?)?", text.strip().lower()):
        return int(packets[1]), "packets"
    for dimension, unit in (DURATION, "seconds"), (SIZE, "bytes"):
        with contextlib.suppress(ValueError):
            if text.strip()[-1:].isalpha() and (amount := dimension.parse(text)):
                return amount, unit
    raise ValueError("give 1 to 999999 packets, a time like 20ms, or a size like 64kB")


def _checked_queue(text: str) -> str:
    _queue_limit(text)
    return text


class Shaping(Model):
    """What a link does to the packets of each direction."""

    bandwidth: BitsPerSecond | None = Field(default=None, ge=8_000, le=1e11)
    delay: Seconds = Field(default=0, le=10)
    jitter: Seconds = Field(default=0, le=10)
    loss: Share = Field(default=0, le=1)
    burst: float | None = Field(default=None, ge=1, le=100_000)
    """The mean length of a run of lost packets. Without it, each is lost independently."""
    queue: Annotated[Text, AfterValidator(_checked_queue)] | None = None
    """What may wait for the bandwidth: a number of packets, a time or a size."""

    @property
    def queue_limit(self) -> tuple[float, str] | None:
        """An amount of `packets`, `seconds` or `bytes`."""
        return _queue_limit(self.queue) if self.queue else None

    def check_effect(self, beneath: Iterable["Shaping"]) -> None:
        """Raise Misplaced if its `burst` or `queue` could not work on top of any of these."""
        results = [each.overridden(self) for each in beneath]
        if self.queue and not any(each.bandwidth for each in results):
            raise Misplaced(("queue",), "nothing queues on a link without a `bandwidth`; give one")
        if not self.burst:
            return
        if not (loss := max((each.loss for each in results), default=0)):
            raise Misplaced(("burst",), "this shapes a link's `loss`; give that too")
        if loss < 1 and self.burst < (least := round(loss / (1 - loss), 6)):
            raise Misplaced(("burst",), f"to lose {loss * 100:g}%, it must be at least {least:g}")

    @property
    def given(self) -> dict[str, Any]:
        """The settings that were stated. Only these override another shaping's."""
        stated = self.model_fields_set
        return {key: getattr(self, key) for key in Shaping.model_fields if key in stated}

    def overridden(self, other: "Shaping") -> Self:
        return self.model_copy(update=other.given)

    @model_serializer(mode="wrap")
    def _as_given(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        unstated = Shaping.model_fields.keys() - self.given.keys()
        return {key: value for key, value in dump(self).items() if key not in unstated}


@dataclass(frozen=True)
class End:
    """Where a link plugs into a node. Only a host's end has an address."""

    node: str
    port: int
    address: IPv4Interface | None = None
    own_mac: str | None = None

    @property
    def interface(self) -> str:
        return f"{self.node}-eth{self.port}"

    @property
    def mac(self) -> str | None:
        return self.own_mac or ("02:00:" + self.address.packed.hex(":") if self.address else None)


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
        """That of every link, unless `shape` overrides it."""
        self.warnings: list[str] = []
        self._counts: dict[str, int] = {}
        self._highest_port: dict[str, int] = {}

    def add_switch(self, name: str, *, plain: bool = False, dpid: int | None = None) -> None:
        """An OpenFlow switch, or a plain learning switch that no controller sees.

        As in Mininet, the number in its name is its datapath id, while that is free.
        """
        if name in _TAKEN_INTERFACES:
            raise BadInput(f"{name!r} cannot name a switch: Linux reserves that interface name")
        taken = {self.dpid(switch) for switch in self.named("switch", "plain-switch")}
        number = self._add(name, "plain-switch" if plain else "switch")
        if plain:
            dpid = 0x10000 + number
        elif not dpid and (digits := re.search(r"\d+", name)):
            dpid = int(digits[0])
        if not dpid or dpid in taken:
            dpid = 2**32 + len(taken)
        self.graph.nodes[name]["dpid"] = dpid

    def add_host(
        self,
        name: str,
        role: HostRole,
        switch: str,
        *,
        switch_port: int | None = None,
        **attributes: object,
    ) -> None:
        """A host and its link. The n-th host of a role gets the n-th address of its block."""
        number = self._add(name, role, **attributes)
        address = VIRTUAL_IP if role == "proxy" else IPv4Address(_BLOCKS[role]) + number
        self._join(End(name, 0, IPv4Interface((address, DATA_PREFIX))), switch, switch_port)

    def add_link(
        self, near: str, switch: str, ports: tuple[int | None, int | None] = (None, None)
    ) -> None:
        """Join two switches, or a broker to a plain switch."""
        if self.role(near) == "broker":
            address = IPv4Interface((_SIDE_NETWORK + self.graph.nodes[near]["number"], 24))
            self._join(End(near, 1, address), switch, ports[1])
        else:
            self._join(self._switch_end(near, ports[0]), switch, ports[1])

    def readdress(self, host: str, address: IPv4Interface, mac: str | None) -> None:
        link = self.uplink(host)
        near = replace(link.near, address=address, own_mac=mac)
        self.graph[host][link.far.node]["link"] = replace(link, near=near)

    def shape(self, name: str, shaping: Shaping) -> None:
        """Override settings of the link written `a-b`."""
        if not (link := self.link(name)):
            hint = suggestion(name, [link.name for link in self.links])
            raise BadInput(f"no link is named {name!r}; {hint}")
        edge = self.graph[link.near.node][link.far.node]
        edge["shaping"] = edge["shaping"].overridden(shaping)

    def shaping_of(self, link: Link) -> Shaping:
        return self.shaping.overridden(self.graph[link.near.node][link.far.node]["shaping"])

    def round_trip_s(self, near: str, far: str) -> float:
        """The most that the links' delay and jitter add on any shortest path between two nodes."""
        longest: dict[str, float] = {}
        hops = nx.single_source_shortest_path_length(self.graph, near)
        for node in sorted(hops, key=hops.__getitem__):
            before = [n for n in self.graph[node] if hops[n] < hops[node]]
            ways = {n: self.shaping_of(self.graph[n][node]["link"]) for n in before}
            longest[node] = max(
                (longest[n] + w.delay + w.jitter for n, w in ways.items()), default=0
            )
        return 2 * longest[far]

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
        return self.named("client", "broker", "proxy", "gateway", "sensor", "server")

    @property
    def links(self) -> list[Link]:
        return [edge["link"] for edge in self.graph.edges.values()]

    def links_of(self, node: str) -> Iterator[Link]:
        return (edge["link"] for edge in self.graph[node].values())

    def links_in(self, target: str) -> list[Link]:
        """The link of that name, or all the links of that node."""
        return [link] if (link := self.link(target)) else list(self.links_of(target))

    def uplink(self, host: str) -> Link:
        """The link between a host and its OpenFlow switch."""
        return next(self.links_of(host))

    def link(self, name: str) -> Link | None:
        """The link written `a-b`, in either order."""
        near, _, far = name.partition("-")
        return self.graph[near][far]["link"] if self.graph.has_edge(near, far) else None

    def address(self, host: str) -> str:
        return self.addresses(host)[0]

    def side_address(self, broker: str) -> str:
        """Where listeners reach this one: over the plain switch, if there is one."""
        return self.addresses(broker)[-1]

    def dpid(self, switch: str) -> int:
        return int(self.graph.nodes[switch]["dpid"])

    @property
    def has_loop(self) -> bool:
        return not nx.is_forest(self.graph.subgraph(self.switches))

    def addresses(self, host: str) -> list[str]:
        return [str(link.near.address.ip) for link in self.links_of(host) if link.near.address]

    def _add(self, name: str, role: Role, **attributes: object) -> int:
        if not _NAME.fullmatch(name):
            rule = "use a letter, then up to 8 letters, digits or underscores"
            raise BadInput(f"{name!r} cannot name a node: {rule}")
        if name in self.graph:
            raise BadInput(f"two nodes are named {name}")
        number = self._counts[role] = self._counts.get(role, 0) + 1
        self.graph.add_node(name, role=role, number=number, **attributes)
        return number

    def _switch_end(self, switch: str, port: int | None) -> End:
        # As in Mininet, a host's ports count from 0 and a switch's from 1.
        if switch not in self.graph or self.role(switch) not in ("switch", "plain-switch"):
            switches = self.named("switch", "plain-switch")
            raise BadInput(f"no switch is named {switch!r}; {suggestion(switch, switches)}")
        ends = (end for link in self.links_of(switch) for end in (link.near, link.far))
        highest = self._highest_port.get(switch, 0)
        end = End(switch, highest + 1 if port is None else port)
        if (end.port <= highest and end in ends) or not 0 < end.port <= _MAX_PORT:
            raise BadInput(f"port {end.port} of {switch} is taken, or not from 1 to {_MAX_PORT}")
        if len(end.interface) > _MAX_INTERFACE_NAME:
            raise BadInput(f"{end.interface} is too long for an interface; shorten {switch!r}")
        self._highest_port[switch] = max(highest, end.port)
        return end

    def _join(self, near: End, switch: str, port: int | None) -> None:
        if near.node == switch or self.graph.has_edge(near.node, switch):
            raise BadInput(f"{near.node}-{switch}: two different nodes share one link at most")
        link = Link(near, self._switch_end(switch, port))
        self.graph.add_edge(near.node, switch, link=link, shaping=Shaping())


def side_of(graph: "nx.Graph[str]", nodes: Collection[str]) -> set[str]:
    """These nodes, and the hosts of the OpenFlow switches among them."""
    role = {node: graph.nodes[node]["role"] for node in graph}
    attached = {host for node in nodes if role[node] == "switch" for host in graph[node]}
    return {*nodes, *(host for host in attached if role[host] not in ("switch", "plain-switch"))}


def hosts_apart(
    graph: "nx.Graph[str]", nodes: Collection[str], others: Collection[str]
) -> tuple[list[str], list[str]]:
    """The hosts on each side of a partition between chosen nodes. One in both is on the first."""
    hosts = [node for node in graph if graph.nodes[node]["role"] in get_args(HostRole)]
    near = side_of(graph, nodes)
    far = side_of(graph, others) - near
    return [host for host in hosts if host in near], [host for host in hosts if host in far]


def crossing(graph: "nx.Graph[str]", nodes: Collection[str]) -> list[tuple[str, str]]:
    """The edges between these nodes' side of a partition and the rest."""
    side = side_of(graph, nodes)
    return [(a, b) for a, b in graph.edges if (a in side) != (b in side)]
