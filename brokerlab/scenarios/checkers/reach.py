"""What faults put out of reach: the brokers that they stop, and the hosts that they cut off."""

import re
from collections.abc import Iterable

import networkx as nx

from brokerlab.formats.events.run import FaultInjected
from brokerlab.formats.units import SHARE
from brokerlab.scenarios.history import NEVER, History
from brokerlab.topologies.topology import crossing

_CUTS = ("link-down", "blackhole")
_LEAVE_IT_WORKING = ("degrade", "drain", "alarm")


def stopped_brokers(history: History, fault: FaultInjected) -> list[str]:
    """The brokers that a fault stops, or whose link it cuts."""
    struck = [] if _effect(fault) in _LEAVE_IT_WORKING else re.split("[,-]", fault.target)
    return [broker for broker in history.brokers if broker in struck]


def spares(history: History, fault: FaultInjected, host: str) -> bool:
    """Whether a fault hit only another client, or the link of one."""
    struck = fault.target.split("-")
    return host not in struck and any(history.run.nodes.get(name) == "client" for name in struck)


def cut_off(history: History) -> dict[str, int]:
    """The hosts that were cut off for good, each with the time of the fault that did it."""
    since: dict[str, int] = {}
    lasting = []
    for fault in history.faults:
        if history.healed(fault) == NEVER:
            lasting.append((_effect(fault), fault.target))
            for host in isolated(history.network, history.brokers, lasting):
                since.setdefault(host, fault.t)
    return since


def _effect(fault: FaultInjected) -> str:
    loses_all = fault.loss is not None and SHARE.parse(fault.loss) >= 1
    return "blackhole" if loses_all else fault.do


def isolated(
    network: "nx.Graph[str]", brokers: list[str], faults: Iterable[tuple[str, str]]
) -> set[str]:
    """Nodes that had a path to a broker, and that faults on anything but brokers left with none.

    Cutting a broker off is what a cluster has to survive, so it excuses nobody.
    """
    cut: set[str] = set()
    for do, target in faults:
        is_switch = network.nodes.get(target, {}).get("role") in ("switch", "plain-switch")
        if do in _CUTS or (do == "kill" and is_switch):
            cut.add(target)
        elif do == "partition":
            cut |= {f"{a}-{b}" for a, b in crossing(network, target.split(","))}
    left: nx.Graph[str] = nx.Graph(network.edges)
    for a, b in network.edges:
        if not {a, b} & set(brokers) and cut & {a, b, f"{a}-{b}", f"{b}-{a}"}:
            left.remove_edge(a, b)
    return _reaching(network, brokers) - _reaching(left, brokers)


def _reaching(network: "nx.Graph[str]", brokers: list[str]) -> set[str]:
    parts = nx.connected_components(network)
    return {node for part in parts if not part.isdisjoint(brokers) for node in part}
