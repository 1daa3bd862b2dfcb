"""The radio, made of flow rules: the switch passes a frame only between nodes in range.

Hosts of the field never ask ARP. Each has one route to the field, through a next hop that does not
exist, and the switch delivers by IP address. A broadcast is sent to an address of its own, and the
switch copies it to each receiver's.
"""

from collections.abc import Iterator

from brokerlab.controller_apps.handover.events import HandoverReady
from brokerlab.formats.handover_config import HandoverConfig
from brokerlab.systems.election.agents import addresses
from brokerlab.systems.election.algorithms.base import AUDIENCES
from brokerlab.testbed.components.component import Component
from brokerlab.testbed.host.processes import run_tool
from brokerlab.topologies.radio import Site
from brokerlab.topologies.sensor_field import SWITCH, Layout, layout_of
from brokerlab.topologies.topology import Topology

APP_TABLE, RADIO_TABLE = 10, 20
_COOKIE = 0xB1AD << 48
_NEXT_HOP, _NEXT_HOP_MAC = "10.0.0.200", "02:b1:ad:00:00:01"


def handover_config(topology: Topology) -> HandoverConfig | None:
    if not (layout := layout_of(topology)):
        return None
    links = {name: topology.uplink(name) for name in layout.named("gateway")}
    return HandoverConfig.model_validate(
        {
            "address": addresses.GATEWAY_ADDRESS,
            "gateways": {
                name: {
                    "address": topology.address(name),
                    "mac": link.near.mac,
                    "port": link.far.port,
                }
                for name, link in links.items()
            },
            "table": APP_TABLE,
            "next_table": RADIO_TABLE,
        }
    )


def sensor_ports(topology: Topology) -> list[str]:
    """The switch's ports that only the radio may use."""
    return [topology.uplink(host).far.interface for host in topology.named("sensor")]


def radio_rules(topology: Topology, layout: Layout) -> Iterator[str]:
    """Rules in ovs-ofctl's syntax. They come before every controller's rules, and outlast them."""
    radio, address = layout.radio, addresses.address_of
    links = {node: topology.uplink(host) for node, host in layout.host_of.items()}
    shared = len(layout.hosts) < len(links)

    def deliver(node: str) -> str:
        return f"set_field:{links[node].near.mac}->eth_dst,output:{links[node].far.port}"

    for name, site in radio.sites.items():
        own = f"ip,in_port={links[name].far.port},nw_src={address(name)}"
        own += f",nw_dst={addresses.FIELD_NETWORK}"
        yield f"priority=60001,{own},actions=resubmit(,{APP_TABLE})"
        if site.kind == "gateway":
            # The app has rewritten the source of an acknowledgement, so the port tells the sender.
            sender = f"table={RADIO_TABLE},ip,in_port={links[name].far.port}"
            wired = f"table={RADIO_TABLE},ip,nw_src=10.2.0.0/16,nw_dst={address(name)}"
            yield f"{wired},actions={deliver(name)}"
        else:
            sender = f"table={RADIO_TABLE},ip,nw_src={address(name)}"
            if name in layout.hosts:
                yield f"priority=60000,in_port={links[name].far.port},actions=drop"
        near = {kind: list(radio.around(name, kind)) for kind in ("gateway", "sensor")}
        if site.kind == "sensor" and shared:
            near["sensor"] = []
        # Between two gateways the wire's rule, above, delivers whatever the range.
        named = near["sensor"] if site.kind == "gateway" else near["sensor"] + near["gateway"]
        for other in named:
            yield f"{sender},nw_dst={address(other)},actions={deliver(other)}"
        for audience, kinds in AUDIENCES.items():
            copies = [
                f"set_field:{address(n)}->ip_dst,{deliver(n)}" for k in kinds for n in near[k]
            ]
            yield f"{sender},nw_dst={address(audience)},actions={','.join(copies) or 'drop'}"


class FieldRadio(Component):
    """Gives a lab on a sensor field its addresses, routes and range."""

    @property
    def layout(self) -> Layout:
        layout = layout_of(self.context.topology)
        assert layout
        return layout

    def attach(self) -> None:
        self.context.progress("laying out the field")
        for host, nodes in self.layout.hosts.items():
            device = f"dev {self.context.topology.uplink(host).near.interface}"
            lines = [f"address add {addresses.address_of(node)}/32 {device}" for node in nodes[1:]]
            lines += [
                f"neighbour add {_NEXT_HOP} lladdr {_NEXT_HOP_MAC} nud permanent {device}",
                f"route add {addresses.FIELD_NETWORK} via {_NEXT_HOP} {device}",
            ]
            with self.context.inside(host):
                run_tool("ip", "-batch", "-", stdin="\n".join(lines))
        self.move([])

    def wait(self) -> None:
        self.context.wait_for(HandoverReady)

    def move(self, sites: list[Site]) -> None:
        """Put nodes at new sites. The switch changes all of its rules in one step."""
        for site in sites:
            self.layout.radio.place(site)
        rules = radio_rules(self.context.topology, self.layout)
        self.context.network.ovs.pin(SWITCH, _COOKIE, list(rules))
