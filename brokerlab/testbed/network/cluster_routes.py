"""Routes between a cluster and the hosts of a script that has its own addresses and routers.

The script knows nothing of the cluster's addresses. So each host reaches them as it reaches one
of its own that is beside the brokers, and what the lab added answers as that neighbour would.
"""

import json
from typing import NamedTuple

from brokerlab.testbed.host.processes import run_tool
from brokerlab.testbed.network.network import Network
from brokerlab.topologies.commands import Neighbour, Script
from brokerlab.topologies.topology import VIRTUAL_IP


class _Way(NamedTuple):
    interface: str
    gateway: str | None = None

    def __str__(self) -> str:
        return f"dev {self.interface}" + (f" via {self.gateway} onlink" if self.gateway else "")


def add(network: Network, script: Script, neighbour: Neighbour) -> list[str]:
    """Returns a warning for each host that the script's routes keep from the cluster."""
    topology, warnings = network.topology, []
    added = [host for host in topology.hosts if host not in script.hosts]
    cluster = dict.fromkeys([str(VIRTUAL_IP), *map(topology.address, added)])
    switches = topology.switches_joined_to(topology.uplink(topology.brokers[0]).far.node)
    gateways: dict[str, str | None] = {}
    for host in filter(topology.graph.has_node, script.hosts):
        link, address = topology.uplink(host), topology.address(host)
        interface = link.end_at(host).interface
        if link.far.node in switches:
            there, gateways[address] = _Way(interface), None
        else:
            found, back = (
                _way(network, host, neighbour.address),
                _way(network, neighbour.host, address),
            )
            if not (found and back):
                warnings.append(f"the script gives {host} no route to the brokers' switch and back")
                continue
            if found.interface != interface:
                warnings.append(
                    f"{host} reaches the brokers by {found.interface}, and the lab watches its "
                    f"commands on {interface}"
                )
            is_behind_neighbour = back.interface != neighbour.interface
            there, gateways[address] = (
                found,
                neighbour.address if is_behind_neighbour else back.gateway,
            )
        _replace(network, host, [f"{each} {there} src {address}" for each in cluster])
    for host in added:
        own = topology.uplink(host).near.interface
        _replace(network, host, [f"{each} {_Way(own, via)}" for each, via in gateways.items()])
    return warnings


def _way(network: Network, host: str, address: str) -> _Way | None:
    done = network.run(host, ["ip", "-json", "route", "get", address])
    if done.returncode:
        return None
    route = json.loads(done.stdout)[0]
    return _Way(route["dev"], route.get("gateway"))


def _replace(network: Network, host: str, routes: list[str]) -> None:
    with network.inside(host):
        run_tool("ip", "-batch", "-", stdin="".join(f"route replace {each}\n" for each in routes))
