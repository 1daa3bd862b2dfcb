"""What a network is: its nodes, links, ports and addresses. Nothing here starts anything."""

import contextlib
import re
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Interface
from typing import Annotated, Any, Literal, Self, get_args

import networkx as nx
from pydantic import AfterValidator, Field, SerializerFunctionWrapHandler, model_serializer

from brokerlab.formats.documents import Misplaced, Model, Text, suggestion
from brokerlab.formats.errors import BadInput
from brokerlab.formats.units import DURATION, SIZE, BitsPerSecond, Seconds, Share
from brokerlab.topologies.commands import Script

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
_NAME = re.compile(r"[a-z0-9][a-z0-9_]{0,39}")
_MAX_INTERFACE_NAME = 15
_INTERFACE = re.compile(rf"\w[\w.-]{{0,{_MAX_INTERFACE_NAME - 1}}}", re.ASCII)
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
        """Raise Misplaced if its `burst` could not work on top of any of these."""
        results = [each.overridden(self) for each in beneath]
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


def interface_name(node: str, suffix: str) -> str:
    """`node-suffix`. If Linux has no room for that, a checksum stands for the end of the name."""
    if len(name := f"{node}-{suffix}") <= _MAX_INTERFACE_NAME:
        return name
    ending = f"{zlib.crc32(node.encode()) >> 8:06x}-{suffix}"
    return node[: _MAX_INTERFACE_NAME - len(ending)] + ending


def numbered_mac(number: int) -> str:
    """The address that `mn --mac` gives the host of this number."""
    return number.to_bytes(6).hex(":")


@dataclass(frozen=True)
class End:
    """Where a link plugs into a node. Only a host's end can have an address."""

    node: str
    port: int
    address: IPv4Interface | None = None
    own_mac: str | None = None
    own_interface: str | None = None
    is_hosts: bool = False

    @property
    def host(self) -> str | None:
        """The namespace that it is in: None is that of the switches."""
        return self.node if self.is_hosts else None

    @property
    def interface(self) -> str:
        return self.own_interface or interface_name(self.node, f"eth{self.port}")

    @property
    def mac(self) -> str | None:
        return self.own_mac or ("02:00:" + self.address.packed.hex(":") if self.address else None)


@dataclass(frozen=True)
class Link:
    """A cable. Its far end is a switch, unless it joins two hosts."""

    near: End
    far: End
    number: int = 1
    """Among the links between the same two nodes."""

    @property
    def name(self) -> str:
        return f"{self.near.node}-{self.far.node}" + (f"~{self.number}" if self.number > 1 else "")

    def end_at(self, node: str) -> End:
        return self.near if self.near.node == node else self.far


class Topology:
    """A description of a network, as a networkx graph whose nodes have a `role`.

    A host has one link to an OpenFlow switch, and a broker may have one more to a plain switch.
    Only a Mininet script makes other shapes.
    """

    def __init__(self) -> None:
        self.graph: nx.Graph[str] = nx.Graph()
        self.shaping = Shaping()
        """That of every link, unless `shape` overrides it."""
        self.warnings: list[str] = []
        self.script: Script | None = None
        self.cpu_limits: dict[str, float] = {}
        """The hosts that may use only a share of the machine's processors."""
        self._counts: dict[str, int] = {}
        self._shapings: dict[Link, Shaping] = {}
        self._ports: dict[str, set[int]] = defaultdict(set)
        self._interfaces: dict[str | None, set[str]] = defaultdict(set)

    def add_switch(self, name: str, *, plain: bool = False, dpid: int | None = None) -> None:
        """An OpenFlow switch, or a plain learning switch that no controller sees.

        As in Mininet, the number in its name is its datapath id, while that is free.
        """
        if name in _TAKEN_INTERFACES:
            raise BadInput(f"{name!r} cannot name a switch: Linux reserves that interface name")
        if len(name) > _MAX_INTERFACE_NAME:
            raise BadInput(f"{name!r} cannot name a node that is a switch: 15 characters fit")
        taken = {self.dpid(switch) for switch in self.named("switch", "plain-switch")}
        number = self._add(name, "plain-switch" if plain else "switch")
        if plain and not dpid:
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
        address: IPv4Interface | None = None,
        **attributes: object,
    ) -> None:
        """A host and its link. The n-th client has the n-th MAC address, as with `mn --mac`."""
        number = self._add(name, role, **attributes)
        mac = numbered_mac(number) if role == "client" else None
        end = End(name, 0, address or self.usual_address(name), mac, is_hosts=True)
        self._join_once(end, switch)

    def add_unlinked_host(self, name: str, role: HostRole) -> None:
        self._add(name, role)

    def usual_address(self, host: str) -> IPv4Interface:
        """The n-th host of a role gets the n-th address of its block."""
        role, number = self.role(host), self.graph.nodes[host]["number"]
        address = VIRTUAL_IP if role == "proxy" else IPv4Address(_BLOCKS[role]) + number
        return IPv4Interface((address, DATA_PREFIX))

    def add_link(self, near: str, switch: str) -> None:
        """Join two switches, or a broker to a plain switch."""
        if self.role(near) == "broker":
            address = IPv4Interface((_SIDE_NETWORK + self.graph.nodes[near]["number"], 24))
            self._join_once(End(near, 1, address, is_hosts=True), switch)
        else:
            self._join_once(self._switch_end(near), switch)

    def join(self, near: End, far: End) -> Link:
        """Add a link between any two nodes, which may already have one."""
        if near.node == far.node:
            raise BadInput(f"{near.node}-{far.node}: a link joins two different nodes")
        for end in (near, far):
            self._claim(end)
        others = self.links_between(near.node, far.node)
        is_backwards = others[0].near.node == far.node if others else far.host and not near.host
        if is_backwards:
            near, far = far, near
        link = Link(near, far, len(others) + 1)
        self.graph.add_edge(near.node, far.node, links=[*others, link])
        return link

    def set_uplink(self, host: str, towards: str) -> None:
        """Choose the link by which a host with several reaches the brokers, and its address."""
        self.graph.nodes[host]["uplink"] = link = self.links_between(host, towards)[0]
        if address := link.end_at(host).address:
            self.graph.nodes[host]["addresses"].sort(key=lambda each: each != str(address.ip))

    def shape(self, name: str, shaping: Shaping) -> None:
        """Override settings of the link written `a-b`."""
        if not self.link(name):
            hint = suggestion(name, [link.name for link in self.links])
            raise BadInput(f"no link is named {name!r}; {hint}")
        for link in self.links_in(name):
            self.shape_link(link, shaping)

    def shape_link(self, link: Link, shaping: Shaping) -> None:
        self._shapings[link] = self._shapings.get(link, Shaping()).overridden(shaping)

    def shaping_of(self, link: Link) -> Shaping:
        return self.shaping.overridden(self._shapings.get(link, Shaping()))

    def round_trip_s(self, near: str, far: str) -> float:
        """The most that the links' delay and jitter add on any shortest path between two nodes."""
        longest: dict[str, float] = {}
        hops = nx.single_source_shortest_path_length(self.graph, near)
        for node in sorted(hops, key=hops.__getitem__):
            before = [n for n in self.graph[node] if hops[n] < hops[node]]
            ways = [(n, self.shaping_of(w)) for n in before for w in self.links_between(n, node)]
            longest[node] = max((longest[n] + w.delay + w.jitter for n, w in ways), default=0)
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
        return [link for edge in self.graph.edges.values() for link in edge["links"]]

    def links_of(self, node: str) -> Iterator[Link]:
        return (link for edge in self.graph[node].values() for link in edge["links"])

    def links_between(self, near: str, far: str) -> list[Link]:
        return self.graph[near][far]["links"] if self.graph.has_edge(near, far) else []

    def links_in(self, target: str) -> list[Link]:
        """All the links of a node, or between the nodes `a-b`; or the one written `a-b~2`."""
        if not (link := self.link(target)):
            return list(self.links_of(target))
        return [link] if link.number > 1 else self.links_between(link.near.node, link.far.node)

    def uplink(self, host: str) -> Link:
        """The link between a host and its OpenFlow switch, or else towards the brokers."""
        return self.graph.nodes[host].get("uplink") or next(self.links_of(host))

    def link(self, name: str) -> Link | None:
        """The link written `a-b` in either order, or `a-b~2` for the second between them."""
        nodes, tilde, number = name.partition("~")
        near, _, far = nodes.partition("-")
        links = self.links_between(near, far)
        if tilde:
            links = [link for link in links[1:] if str(link.number) == number]
        return next(iter(links), None)

    def switches_joined_to(self, switch: str) -> list[str]:
        """The OpenFlow switches that its frames reach with no router between."""
        joined = nx.node_connected_component(self.graph.subgraph(self.switches), switch)
        return [each for each in self.switches if each in joined]

    def address(self, host: str) -> str:
        return self.addresses(host)[0]

    def side_address(self, broker: str) -> str:
        """Where listeners reach this one: over the plain switch, if there is one."""
        address = [*self.links_of(broker)][-1].near.address
        assert address
        return str(address.ip)

    def learns_alone(self, switch: str) -> bool:
        """Whether it switches with no controller. A script's may have only its static rules."""
        return self.role(switch) == "plain-switch" and self.graph.nodes[switch].get("learns", True)

    def dpid(self, switch: str) -> int:
        return int(self.graph.nodes[switch]["dpid"])

    @property
    def has_loop(self) -> bool:
        switches = self.graph.subgraph(self.switches)
        has_parallel_links = any(len(edge["links"]) > 1 for edge in switches.edges.values())
        return has_parallel_links or bool(switches and not nx.is_forest(switches))

    def addresses(self, host: str) -> list[str]:
        """A script's host may have none, or some on interfaces that are no link's."""
        ends = (link.end_at(host) for link in self.links_of(host))
        of_links = [str(end.address.ip) for end in ends if end.address]
        return list(self.graph.nodes[host].get("addresses", of_links))

    def _add(self, name: str, role: Role, **attributes: object) -> int:
        if not _NAME.fullmatch(name):
            rule = "use up to 40 letters, digits and underscores, with no underscore first"
            raise BadInput(f"{name!r} cannot name a node: {rule}")
        if name in self.graph:
            raise BadInput(f"two nodes are named {name}")
        number = self._counts[role] = self._counts.get(role, 0) + 1
        self.graph.add_node(name, role=role, number=number, **attributes)
        return number

    def _switch_end(self, switch: str) -> End:
        # As in Mininet, a host's ports count from 0 and a switch's from 1.
        if switch not in self.graph or self.role(switch) not in ("switch", "plain-switch"):
            switches = self.named("switch", "plain-switch")
            raise BadInput(f"no switch is named {switch!r}; {suggestion(switch, switches)}")
        return End(switch, max(self._ports[switch], default=0) + 1)

    def _claim(self, end: End) -> None:
        """Take an end's port number and its interface's name."""
        if end.port in self._ports[end.node] or not (end.host or 0 < end.port <= _MAX_PORT):
            raise BadInput(f"port {end.port} of {end.node} is taken, or not from 1 to {_MAX_PORT}")
        if not _INTERFACE.fullmatch(end.interface) or end.interface in self._interfaces[end.host]:
            raise BadInput(
                f"{end.interface!r} cannot name an interface of {end.node}: it is taken, or is not "
                f"up to {_MAX_INTERFACE_NAME} letters, digits, dots and dashes"
            )
        self._ports[end.node].add(end.port)
        self._interfaces[end.host].add(end.interface)

    def _join_once(self, near: End, switch: str) -> None:
        if near.node == switch or self.graph.has_edge(near.node, switch):
            raise BadInput(f"{near.node}-{switch}: two different nodes share one link at most")
        self.join(near, self._switch_end(switch))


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
