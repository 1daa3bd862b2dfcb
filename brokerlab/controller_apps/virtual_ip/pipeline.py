"""The rules of the virtual IP.

A connection is rewritten, and chained, at its broker's switch. If the client is on another, a
rule there steers it to the broker's MAC address, and the switches between forward by that alone.

A connection's own rules only load registers, which is all that a rule learned by the switch can
do. So the controller's and the switch's are alike, and either can be read back from a dump:

    reg0      TO_BROKER, TO_CLIENT or STEERED; 0 when the connection is unknown
    reg1      the port to write: the mapped one, or the client's
    reg2      the client's IP address
    metadata  the client's MAC address

A port that the switch chose also has a rule in `taken`. It loads the last three, and:

    reg3      1
    reg4      the port of the virtual IP
    reg5      the broker's IP address
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from brokerlab.controller_apps.fabric.paths import Paths
from brokerlab.controller_apps.openflow.rules import (
    CONNECTION,
    CONTROLLER,
    IN_PORT,
    TAG,
    Action,
    Copy,
    Output,
    Resubmit,
    Rule,
    Set,
    SwitchPort,
    rule,
)
from brokerlab.controller_apps.openflow.tables import ENTRY, ENTRY_PRIORITY, Tables
from brokerlab.formats.control import END_MARKER_FLAGS
from brokerlab.protocols import chain, packets
from brokerlab.protocols.packets import ETH_ARP, ETH_IP, FIN, RST, SYN, End, Segment

TO_BROKER, TO_CLIENT, STEERED = 1, 2, 3

PROBE_PORTS = range(1, 1024)
CONTROLLER_PORTS = range(1024, 32768)
SWITCH_PORTS = range(32768, 65536)

COPY_MACS = ("02:b1:ab:01:00:00", "ff:ff:ff:ff:00:00")
TCP: dict[str, Any] = {"eth_type": ETH_IP, "ip_proto": packets.IP_TCP}
LOOKUP_PRIORITY = 2
REPORT = Output(CONTROLLER)
# A switch never outputs to the port that a packet came by, and a rewritten one may need to.
FORGET_IN_PORT = Set("in_port_nxm", 0)


@dataclass(frozen=True)
class BrokerLocation:
    """A broker, and where it was found."""

    name: str
    number: int
    """Its bit in the chain's tags, below 16."""
    address: str
    mac: str
    place: SwitchPort

    @property
    def cookie(self) -> int:
        return TAG | CONNECTION | packets.ip_number(self.address)

    @property
    def copy_mac(self) -> str:
        """Where plain copies for this broker's listener are sent. Its IP stack ignores them."""
        return packets.mac_text(packets.mac_number(COPY_MACS[0]) | 0x100 | self.number)

    @property
    def fan_out_mac(self) -> str:
        """Inside its switch: copy this frame to the brokers outside the chain."""
        return packets.mac_text(packets.mac_number(COPY_MACS[0]) | 0x200 | self.number)


class Pipeline:
    def __init__(self, tables: Tables, address: str, ports: Sequence[int], mirror: bool) -> None:
        self.tables = tables
        self.address = address
        self.mac = packets.mac_text(0x06B1 << 32 | packets.ip_number(address))
        self.ports = ports
        self.mirror = mirror

    def end(self, port: int) -> End:
        return End(self.mac, self.address, port)

    def end_marker(self, address: str, epoch: int) -> Segment:
        """The segment that follows the last packets of a broker that was evicted in this epoch."""
        broker = End(COPY_MACS[0], address, self.ports[0])
        return Segment(self.end(CONTROLLER_PORTS[0]), broker, END_MARKER_FLAGS, epoch % 2**32)

    def to_broker(self, site: BrokerLocation, mapped: int) -> tuple[Action, ...]:
        return Set("reg0", TO_BROKER), Set("reg1", mapped), Set("eth_dst", site.mac)

    def to_client(self, client: End) -> tuple[Action, ...]:
        return (
            Set("reg0", TO_CLIENT),
            Set("reg1", client.port),
            Set("reg2", packets.ip_number(client.ip)),
            Set("metadata", packets.mac_number(client.mac)),
        )

    def connection_rules(
        self, client: End, entry: int, service: int, site: BrokerLocation, mapped: int
    ) -> Iterator[tuple[int, Rule]]:
        """Each rule of one connection, with the switch that holds it."""

        def lookup(source: str, port: int, target_port: int, *loads: Action) -> Rule:
            ends: dict[str, Any] = {"ipv4_src": source, "tcp_src": port, "tcp_dst": target_port}
            return rule(self.tables.lookup, LOOKUP_PRIORITY, *loads, **TCP | ends)

        home = site.place.dpid
        yield home, lookup(site.address, service, mapped, *self.to_client(client))
        yield home, lookup(client.ip, client.port, service, *self.to_broker(site, mapped))
        if entry != home:
            steer = Set("reg0", STEERED), Set("eth_dst", site.mac)
            yield entry, lookup(client.ip, client.port, service, *steer)
        if mapped in SWITCH_PORTS:
            owner = Set("reg4", service), Set("reg5", packets.ip_number(site.address))
            yield home, self.taken(mapped, *self.to_client(client)[1:], *owner)

    def taken(self, port: int, *loads: Action) -> Rule:
        return rule(self.tables.taken, 1, Set("reg3", 1), *loads, reg1=port)

    def rules(self, dpid: int, sites: Sequence[BrokerLocation], paths: Paths) -> Iterator[Rule]:
        """What a switch holds whatever the connections."""
        tables = self.tables
        yield from self._entrance()
        yield from self._flag_rules()
        yield rule(tables.rewrite, 0, REPORT)
        yield rule(tables.rewrite, 1, Resubmit(tables.forward), reg0=STEERED)
        for site in sites:
            if (way := paths.toward(dpid, site.place)) is not None:
                yield rule(tables.forward, 4, Output(way), eth_dst=site.mac)
            if site.place.dpid == dpid:
                yield from self._rewrites(site)

    def _entrance(self) -> Iterator[Rule]:
        tables, admit = self.tables, Resubmit(self.tables.admit)
        arp: dict[str, Any] = {"eth_type": ETH_ARP, "arp_tpa": self.address}
        ours: dict[str, Any] = {"eth_type": ETH_IP, "ipv4_dst": self.address}
        for match in (arp, ours, {"eth_src": self.mac}):
            yield rule(ENTRY, ENTRY_PRIORITY + 1, admit, **match)
        # Above the edge ports' rules and below the trunks': no host may forge our frames.
        yield rule(tables.admit, 3, eth_src=self.mac)
        yield rule(tables.admit, 3, eth_dst=COPY_MACS)
        turn_around = Copy("eth_src", "eth_dst", 48), Set("eth_src", self.mac)
        arp_reply = (
            *(Copy("arp_sha", "arp_tha", 48), Copy("arp_spa", "arp_tpa", 32)),
            *(Set("arp_sha", self.mac), Set("arp_spa", self.address), Set("arp_op", 2)),
        )
        answer = REPORT, *turn_around, *arp_reply, Output(IN_PORT)
        yield rule(tables.sort, 2, *answer, **arp, arp_op=1)
        yield rule(tables.sort, 2, REPORT, **arp, arp_op=2)
        announced: dict[str, Any] = {"eth_type": ETH_ARP, "eth_dst": packets.BROADCAST}
        yield rule(tables.sort, 1, REPORT, Resubmit(tables.forward), **announced)
        ours["eth_dst"] = self.mac
        yield rule(tables.sort, 1, eth_dst=self.mac, eth_type=ETH_IP)
        pong = Copy("ipv4_src", "ipv4_dst", 32), Set("ipv4_src", self.address)
        yield rule(
            tables.sort,
            2,
            *(*turn_around, *pong, Set("icmpv4_type", 0), Output(IN_PORT)),
            **ours | {"ip_proto": packets.IP_ICMP, "icmpv4_type": 8},
        )
        yield rule(tables.sort, 2, Set("reg0", 0), Resubmit(tables.flags), **TCP | ours)

    def _flag_rules(self) -> Iterator[Rule]:
        """A handshake goes to the controller, unless `switch_placement` has higher rules."""
        tables = self.tables
        onward = Resubmit(tables.lookup), Resubmit(tables.rewrite)
        yield rule(tables.flags, 0, *onward)
        for flag in (FIN, RST):
            yield rule(tables.flags, 1, REPORT, *onward, **TCP, tcp_flags=(flag, flag))
        yield rule(tables.flags, 2, Resubmit(tables.rewrite), **TCP, tcp_flags=(SYN, SYN))

    def deliver_to_broker(self, site: BrokerLocation) -> tuple[Action, ...]:
        return Set("eth_src", self.mac), Set("eth_dst", site.mac), Output(site.place.port)

    def deliver_to_client(self) -> tuple[Action, ...]:
        return (
            *(Set("eth_src", self.mac), Set("ipv4_src", self.address)),
            *(Copy("metadata", "eth_dst", 48), Copy("reg2", "ipv4_dst", 32)),
            *(Copy("reg1", "tcp_dst", 16), Resubmit(self.tables.forward)),
        )

    def _rewrites(self, site: BrokerLocation) -> Iterator[Rule]:
        """A packet is copied and chained with the addresses that its broker sees."""
        tables, forward = self.tables, Resubmit(self.tables.forward)
        steered: dict[str, Any] = TCP | {"ipv4_dst": self.address, "eth_dst": site.mac}
        yield rule(tables.sort, 2, Set("reg0", 0), Resubmit(tables.flags), **steered)
        probe: dict[str, Any] = TCP | {"ipv4_src": site.address, "tcp_src": self.ports[0]}
        below_1024 = 0, -PROBE_PORTS.stop % 2**16
        yield rule(tables.flags, 5, Resubmit(tables.rewrite), **probe, tcp_dst=below_1024)
        to_broker, to_client = self.deliver_to_broker(site), self.deliver_to_client()
        if self.mirror:
            copy = Set("eth_dst", site.fan_out_mac), forward
            to_broker = to_client = *copy, Set("eth_dst", chain.tag(site.number)), forward
        yield rule(
            tables.rewrite,
            1,
            *(FORGET_IN_PORT, Set("ipv4_src", self.address), Set("ipv4_dst", site.address)),
            *(Copy("reg1", "tcp_src", 16), *to_broker),
            **TCP,
            reg0=TO_BROKER,
            eth_dst=site.mac,
        )
        yield rule(
            tables.rewrite,
            1,
            *(FORGET_IN_PORT, *to_client),
            **TCP,
            reg0=TO_CLIENT,
            ipv4_src=site.address,
            in_port=site.place.port,
        )

    def sign_of_life(self, site: BrokerLocation) -> Rule:
        """Reports what a broker sends to its clients, for as long as it takes to see one."""
        match: dict[str, Any] = TCP | {"in_port": site.place.port, "ipv4_src": site.address}
        match |= {"ipv4_dst": self.address}
        return rule(
            self.tables.sort, 3, REPORT, Set("reg0", 0), Resubmit(self.tables.flags), **match
        )
