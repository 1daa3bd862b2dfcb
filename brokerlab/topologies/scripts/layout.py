"""Makes a topology of what a script was seen to build, and finds the brokers a place in it."""

import re
from dataclasses import replace
from ipaddress import IPv4Interface
from itertools import count, cycle
from typing import Any

import networkx as nx
from pydantic import ValidationError

from brokerlab.formats.documents import Misplaced, blaming, explain, suggestion
from brokerlab.topologies.commands import Command, Neighbour, Script
from brokerlab.topologies.scripts import shell
from brokerlab.topologies.scripts.recording import MADE_UP_MAC, Port, Recording, Switch
from brokerlab.topologies.topology import (
    DATA_PREFIX,
    VIRTUAL_IP,
    End,
    Shaping,
    Topology,
    numbered_mac,
)

_MININETS_BASE = 10 << 24
_MAC = re.compile(r"(?:[0-9a-f]{1,2}:){5}[0-9a-f]{1,2}", re.IGNORECASE)
_TC_OPTIONS = {
    "bw": ("bandwidth", "Mbit"),
    "loss": ("loss", "%"),
    "delay": ("delay", "us"),
    "jitter": ("jitter", "us"),
    "max_queue_size": ("queue", ""),
}
"""TCLink's arguments: the key of each here, and the unit of a bare number."""


def lay_out(topology: Topology, recording: Recording, brokers: int | tuple[str, ...]) -> None:
    """Fill an empty topology. `brokers` names the hosts that are brokers, or adds that many."""
    _Layout(topology, recording, brokers).fill()


def _lab_name(name: str) -> str:
    return re.sub(r"[^a-z0-9_]", "_", name.lower())


class _Layout:
    def __init__(
        self, topology: Topology, recording: Recording, brokers: int | tuple[str, ...]
    ) -> None:
        self._topology, self._recording, self._notes = topology, recording, recording.notes
        self._hosts = [_lab_name(host.name) for host in recording.hosts]
        self._wants_brokers = bool(brokers)
        if isinstance(brokers, int):
            self._brokers = [
                host for host in self._hosts if brokers and re.fullmatch(r"b\d+", host)
            ]
            self._added_brokers = 0 if self._brokers else brokers
        else:
            self._brokers, self._added_brokers = list(map(_lab_name, brokers)), 0
        self._ports: dict[str, list[Port]] = {host.name: [] for host in recording.hosts}
        for port in (port for cable in recording.cables for port in cable.ports):
            self._ports.get(port.node, []).append(port)
        self._has_commands = not all(map(shell.is_plumbing, recording.commands))
        self._keeps_addresses = not brokers or self._has_commands or not self._is_flat()

    def _is_flat(self) -> bool:
        """Whether each host has one link, to a switch."""
        ends = ([port.node for port in cable.ports] for cable in self._recording.cables)
        joins_hosts = any(self._ports.keys() >= set(pair) for pair in ends)
        return not joins_hosts and all(len(ports) == 1 for ports in self._ports.values())

    def fill(self) -> None:
        topology, recording = self._topology, self._recording
        for host in self._brokers:
            if host not in self._hosts:
                hint = suggestion(host, self._hosts)
                raise Misplaced(("brokers",), f"the Topo has no host {host!r}; {hint}")
        self._number_macs()
        self._add_switches()
        addresses = {host.name: self._add_host(host.name, host.cpu) for host in recording.hosts}
        for cable in recording.cables:
            link = topology.join(*(self._end(port, addresses) for port in cable.ports))
            try:
                topology.shape_link(link, _shaping(cable.options))
            except ValidationError as failure:
                (key, *_), cause = explain(failure.errors()[0])
                raise ValueError(f"{link.name}: {key}: {cause}") from None
        if self._keeps_addresses:
            has_ipv6 = shell.uses_ipv6(recording.commands)
            topology.script = Script(recording.folder, self._hosts, self._commands(), has_ipv6)
        if self._wants_brokers:
            with blaming("brokers"):
                self._place_brokers()
        if recording.unused_options:
            options = ", ".join(f"`{key}`" for key in sorted(recording.unused_options))
            self._notes.add(f"these options of the Topo are not used: {options}")
        topology.warnings += self._notes.warnings()

    def _named(self, name: str) -> str:
        if _lab_name(name) != name.lower():
            self._notes.add("in a node's name, `_` stands for anything but a letter or digit")
        return _lab_name(name)

    def _number_macs(self) -> None:
        """As `mn --mac`: the N-th host's first interface gets N, unless the script chose."""
        commands = self._recording.commands
        ports = [port for cable in self._recording.cables for port in cable.ports]
        for port in (port for port in ports if port.mac):
            written = str(port.mac)
            if re.fullmatch(r"[0-9a-f]{12}", written, re.IGNORECASE):
                written = bytes.fromhex(written).hex(":")
            if not _MAC.fullmatch(written):
                raise ValueError(f"{port.node}: {port.mac!r} is not a MAC address")
            port.mac = ":".join(part.zfill(2) for part in written.lower().split(":"))
        setting = [c.text for c in commands if re.search(r"\bhw ether\b|\bip link\b", c.text)]
        taken = {port.mac for port in ports} | set(_MAC.findall(" ".join(setting).lower()))
        for number, own in enumerate(self._ports.values(), 1):
            first, mac = min(own, key=lambda port: port.number, default=None), numbered_mac(number)
            if first and mac not in taken and (first.mac or MADE_UP_MAC).startswith(MADE_UP_MAC):
                for command in commands if first.mac else ():
                    command.text = command.text.replace(str(first.mac), mac)
                first.mac = mac

    def _add_switches(self) -> None:
        recording = self._recording
        script = "\n".join(command.text for command in recording.commands)
        has_flows = bool(re.search(r"\badd-flows?\b", script))
        has_stp = "stp_enable" in script or any(each.has_stp for each in recording.switches)
        wires: nx.MultiGraph[str] = nx.MultiGraph(
            [[port.node for port in cable.ports] for cable in recording.cables]
        )
        wires.remove_nodes_from(self._ports)
        would_flood = bool(wires) and not nx.is_forest(wires) and not has_stp
        for switch in recording.switches:
            is_alone = not switch.has_controller and (switch.is_standalone or has_flows)
            if is_alone and self._wants_brokers:
                self._notes.add("switches with no controller get the lab's, which brokers need")
                is_alone = False
            elif is_alone and switch.is_standalone and would_flood:
                self._notes.add("switches with no controller get the lab's, as they form a loop")
                is_alone = False
            self._add_switch(switch, is_alone)

    def _add_switch(self, switch: Switch, is_alone: bool) -> None:
        name = self._named(switch.name)
        self._topology.add_switch(name, plain=is_alone, dpid=switch.dpid)
        if is_alone and not switch.is_standalone:
            self._topology.graph.nodes[name]["learns"] = False
        if is_alone and switch.has_stp:
            text = f"ovs-vsctl set bridge {name} stp_enable=true"
            self._recording.commands.insert(0, Command(None, text, "", is_mininets=True))
            self._has_commands = True

    def _add_host(self, written: str, cpu: float | None) -> dict[str, list[IPv4Interface]]:
        """Returns its addresses, by interface."""
        topology, name = self._topology, self._named(written)
        topology.add_unlinked_host(name, "broker" if name in self._brokers else "client")
        if cpu and cpu > 0:
            if not 0.001 <= cpu <= 1:
                raise ValueError(f"{written}: `cpu` is a share of the machine, from 0.001 to 1")
            topology.cpu_limits[name] = cpu
        held = shell.addresses(c for c in self._recording.commands if c.host == written)
        if self._keeps_addresses:
            first = [port.interface for port in sorted(self._ports[written], key=_number)]
            own = (each for interface in (*first, *held) for each in held.get(interface, ()))
            topology.graph.nodes[name]["addresses"] = [str(each.ip) for each in dict.fromkeys(own)]
            return held
        if [*held.values()] != [[IPv4Interface((_MININETS_BASE + len(topology.hosts), 8))]]:
            self._recording.unused_options.add("ip")
        return {self._ports[written][0].interface: [topology.usual_address(name)]}

    def _end(self, port: Port, addresses: dict[str, dict[str, list[IPv4Interface]]]) -> End:
        end = End(_lab_name(port.node), port.number, own_mac=port.mac)
        # Mininet's own name may be too long, or in capitals that only commands rely on.
        is_usual = port.interface == f"{port.node}-eth{port.number}"
        if not is_usual or (self._has_commands and len(port.interface) <= 15):
            end = replace(end, own_interface=port.interface)
        if port.node not in addresses:
            return end
        address = next(iter(addresses[port.node].get(port.interface, ())), None)
        return replace(end, address=address, is_hosts=True)

    def _commands(self) -> list[Command]:
        """The script's commands, with the lab's names for its switches and interfaces."""
        if not self._has_commands:
            return []
        recording = self._recording
        names = {switch.name: _lab_name(switch.name) for switch in recording.switches}
        interfaces = {
            port.interface: self._end(port, {}).interface
            for cable in recording.cables
            for port in cable.ports
        }

        def renamed(command: Command) -> Command:
            known = interfaces if command.host else interfaces | names
            text = re.sub(r"[\w.-]+", lambda word: known.get(word[0], word[0]), command.text)
            return replace(command, text=text, host=command.host and _lab_name(command.host))

        return [renamed(each) for each in recording.commands if each.host or names]

    def _place_brokers(self) -> None:
        topology = self._topology
        for broker in self._brokers:
            links = list(topology.links_of(broker))
            if len(links) != 1 or links[0].far.host or not links[0].near.address:
                raise ValueError(f"{broker}: a broker has one link, to a switch, and an address")
        if not topology.switches:
            raise ValueError("brokers need a switch; add one, or use `cluster: none`")
        first = (
            topology.uplink(self._brokers[0]).far.node if self._brokers else topology.switches[0]
        )
        switches = topology.switches_joined_to(first)
        taken = {address for host in topology.hosts for address in topology.addresses(host)}
        free = (VIRTUAL_IP + n for n in count(1) if str(VIRTUAL_IP + n) not in taken)
        for number, switch in zip(range(1, self._added_brokers + 1), cycle(switches)):
            address = IPv4Interface((next(free), DATA_PREFIX)) if topology.script else None
            topology.add_host(f"b{number}", "broker", switch, address=address)
        if topology.script:
            if str(VIRTUAL_IP) in taken:
                raise ValueError(f"a host has the address {VIRTUAL_IP}, which the cluster needs")
            self._face_brokers(topology.script, switches)

    def _face_brokers(self, script: Script, switches: list[str]) -> None:
        """Choose the host whose routes lead to the brokers, and each client's link to them."""
        topology = self._topology
        for broker in self._brokers:
            if topology.uplink(broker).far.node not in switches:
                raise ValueError(f"a router stands between {self._brokers[0]} and {broker}")
        ends = [link.near for switch in switches for link in topology.links_of(switch)]
        ends = [end for end in ends if end.address and end.node in self._hosts]
        if not ends:
            raise ValueError(f"no host on {switches[0]} has an address; name the brokers' hosts")
        end = min(ends, key=lambda end: end.node not in self._brokers)
        assert end.address
        script.neighbour = Neighbour(end.node, end.interface, str(end.address.ip))
        paths = nx.multi_source_dijkstra_path(topology.graph, set(switches))
        for client in topology.clients:
            if client in paths:
                topology.set_uplink(client, paths[client][-2])
            if not topology.addresses(client):
                raise ValueError(
                    f"{client} has no address, which a cluster's client needs; give it one in the "
                    "script, or use `cluster: none`"
                )


def _number(port: Port) -> int:
    return port.number


def _shaping(options: dict[str, Any]) -> Shaping:
    settings = {}
    for option, value in options.items():
        key, unit = _TC_OPTIONS[option]
        settings[key] = f"{value}{unit if str(value)[-1].isdigit() else ''}"
    return Shaping.model_validate(settings)
