"""Which hosts the faults that were never healed have cut off from the brokers."""

from collections.abc import Iterable

import networkx as nx

from brokerlab.scenarios.history import History
from brokerlab.topologies.topology import crossing

_CUTS = ("link-down", "blackhole")


def cut_off(history: History) -> set[str]:
    healed = {event["number"] for event in history.events("heal")}
    faults = [(e["do"], e["target"]) for e in history.events("fault") if e["number"] not in healed]
    return isolated(history.network, history.brokers, faults)


def isolated(
    network: "nx.Graph[str]", brokers: list[str], faults: Iterable[tuple[str, str]]
) -> set[str]:
    """Nodes that had a path to a broker, and that faults on anything but brokers left with none.

    Cutting a broker off is what a cluster has to survive, so it excuses nobody.
    """
    left: nx.Graph[str] = nx.Graph(network.edges)
    faults = list(faults)
    targets = {target for do, target in faults if do in _CUTS}
    for group in (target.split(",") for do, target in faults if do == "partition"):
        targets |= {f"{a}-{b}" for a, b in crossing(network, group)}
    for a, b in network.edges:
        if not {a, b} & set(brokers) and targets & {a, b, f"{a}-{b}", f"{b}-{a}"}:
            left.remove_edge(a, b)
    return _reaching(network, brokers) - _reaching(left, brokers)


def _reaching(network: "nx.Graph[str]", brokers: list[str]) -> set[str]:
    parts = nx.connected_components(network)
    return {node for part in parts if not part.isdisjoint(brokers) for node in part}
