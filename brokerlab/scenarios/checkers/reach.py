"""What faults put out of reach: the brokers that they stop, and the hosts that they cut off."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import permutations

import networkx as nx

from brokerlab.formats.events.ops import OpsReported
from brokerlab.formats.events.run import CommandEnded, FaultInjected
from brokerlab.formats.units import SHARE
from brokerlab.scenarios.history import NEVER, History
from brokerlab.topologies.topology import crossing, hosts_apart

ENDING = ("kill", "restart", "power-off")
"""The faults that end programs."""
_CUTS = ("link-down", "blackhole", "power-off")
_LEAVE_IT_WORKING = ("degrade", "drain", "alarm", "reset")


def named_by(fault: FaultInjected) -> list[str]:
    """The nodes that a fault names, a link's two included. Of a command, that is its host."""
    if fault.host:
        return [fault.host]
    return re.split("[-,:]", f"{fault.target},{fault.apart}" if fault.apart else fault.target)


def stopped_brokers(history: History, fault: FaultInjected) -> list[str]:
    """The brokers that a fault stops, or whose link it cuts, or that it cuts from some nodes."""
    if fault.host or _effect(fault) in _LEAVE_IT_WORKING:
        return []
    for side in fault.target, fault.apart or "":
        if struck := [broker for broker in history.brokers if broker in re.split("[,-]", side)]:
            return struck
    return []


def spares(history: History, fault: FaultInjected, host: str) -> bool:
    """Whether a fault hit only another client, or its link or its command."""
    struck, roles = named_by(fault), history.run.nodes
    is_group = "," in fault.target and not fault.apart
    return not is_group and host not in struck and "client" in map(roles.get, struck)


def cut_off(history: History) -> dict[str, int]:
    """The hosts that were cut off for good, each with the time of the fault that did it."""
    since: dict[str, int] = {}
    lasting, servers = [], _servers(history)
    for fault in history.faults:
        if history.healed(fault) == NEVER:
            lasting.append(fault)
            for host in isolated(history.network, servers, lasting):
                since.setdefault(host, fault.t)
    return since


def _servers(history: History) -> list[str]:
    """The brokers. With no cluster, the hosts of background commands that report no messages."""
    if (history.scenario.get("cluster") or {}).get("mode") != "none":
        return history.brokers
    clients = {event.command for event in history.events(OpsReported)}
    ends = history.events(CommandEnded)
    hosts = {end.host for end in ends if end.background and end.name not in clients}
    return sorted(hosts) or history.brokers


def _effect(fault: FaultInjected) -> str:
    loses_all = fault.loss is not None and SHARE.parse(fault.loss) >= 1
    return "blackhole" if loses_all else fault.do


def isolated(
    network: "nx.Graph[str]", brokers: list[str], faults: Iterable[FaultInjected]
) -> set[str]:
    """Nodes that had a path to a broker, and that faults on anything but brokers left with none.

    Cutting a broker off is what a cluster has to survive, so it excuses nobody.
    """
    cut: set[str] = set()
    apart: defaultdict[str, set[str]] = defaultdict(set)
    for fault in faults:
        do, target = _effect(fault), fault.target
        is_switch = network.nodes.get(target, {}).get("role") in ("switch", "plain-switch")
        if do in _CUTS or (do in ENDING and is_switch):
            cut.add(target)
        elif fault.apart:
            sides = hosts_apart(network, target.split(","), fault.apart.split(","))
            for near, far in permutations(sides):
                for host in near:
                    apart[host].update(far)
        elif do == "partition":
            cut |= {f"{a}-{b}" for a, b in crossing(network, target.split(","))}
    left: nx.Graph[str] = nx.Graph(network.edges)
    for a, b in network.edges:
        if not {a, b} & set(brokers) and cut & {a, b, f"{a}-{b}", f"{b}-{a}"}:
            left.remove_edge(a, b)
    # A host is also out if it is partitioned from all that stands at the cluster's address.
    proxies = {node for node in network if network.nodes[node].get("role") == "proxy"}
    entries = proxies or set(brokers)
    parted = {host for host, others in apart.items() if entries and entries <= others}
    return (_reaching(network, brokers) - _reaching(left, brokers)) | (parted - set(brokers))


def _reaching(network: "nx.Graph[str]", brokers: list[str]) -> set[str]:
    parts = nx.connected_components(network)
    return {node for part in parts if not part.isdisjoint(brokers) for node in part}
