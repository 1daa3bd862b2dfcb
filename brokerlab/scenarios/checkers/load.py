"""Where the load went: over which links, to which brokers, and whether the cluster kept up."""

from collections import Counter
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from brokerlab.scenarios.checkers.ledger import Ledger
from brokerlab.scenarios.history import NEVER, History

_MIN_COMPLETED = 0.99
_MAX_LAG_MS = 1000
_MAX_LAG_GROWTH_MS = 100


def _mbit(size: float, seconds: float) -> float:
    return round(float(size * 8 / seconds / 1e6), 4)


def links(history: History) -> list[dict[str, Any]]:
    """From time zero to the end of the load, both directions summed."""
    samples = history.events("link-bytes")
    if len(samples) < 2:
        return []
    steps_s = np.diff([sample["t"] for sample in samples]) / 1e9
    found = []
    for name in samples[0]["bytes"]:
        growth = np.diff([sample["bytes"][name] for sample in samples]).clip(0)
        found.append(
            {
                "name": name,
                "bytes": int(growth.sum()),
                "mean_mbit": _mbit(growth.sum(), steps_s.sum()),
                "peak_mbit": _mbit((growth / steps_s).max(), 1),
            }
        )
    return found


def _connections(history: History) -> Counter[str]:
    """By broker, those that were open at some time during the load, as the controller saw them."""
    ended = {
        (event["client"], event["port"]): event["t"]
        for event in history.events("connection-closed")
        if event["t"] < history.zero
    }
    return Counter(
        event["broker"]
        for event in history.events("connection-opened")
        if ended.get((event["client"], event["port"]), -1) < event["t"] <= history.stop
    )


def brokers(history: History) -> list[dict[str, Any]]:
    """Each broker's clients and their traffic; the rest of its links' traffic is replication."""
    opened = _connections(history)
    # An MQTT broker gives no name, so its clients give their own end.
    behind: dict[str, str] = {
        f"{e['client']}:{e['port']}": e["broker"] for e in history.events("connection-opened")
    }
    reached, client_bytes = Counter[str](), Counter[str]()
    for client in (each for each in history.clients.values() if not each.wire):
        servers = [behind.get(name, name) for name in (e.server for e in client.connected)]
        reached.update(servers)
        for server, end in zip(servers, client.ended, strict=False):
            client_bytes[server] += end.wire_bytes
    # Only built-in clients report their traffic, and only an unclustered broker gives its name.
    kinds = {workload["kind"] for workload in history.scenario["workloads"]}
    named = bool(reached) and set(reached) <= set(history.brokers)
    accounted = named and history.complete and kinds <= {"publisher", "consumer", "factory"}
    link_bytes = {link["name"]: link["bytes"] for link in links(history)}
    own_counts = {event["broker"]: event["published"] for event in history.events("broker-count")}
    found = []
    for name in history.brokers:
        entry: dict[str, Any] = dict.fromkeys(
            ["name", "connections", "client_mbit", "replica_mbit"]
        )
        entry |= {"name": name, "published": own_counts.get(name)}
        if accounted or opened or named:
            entry["connections"] = (opened if opened and not accounted else reached)[name]
        if accounted and history.duration_s:
            total = sum(
                link_bytes.get(f"{name}-{peer}", 0) + link_bytes.get(f"{peer}-{name}", 0)
                for peer in history.network[name]
            )
            entry["client_mbit"] = _mbit(client_bytes[name], history.duration_s)
            entry["replica_mbit"] = _mbit(max(total - client_bytes[name], 0), history.duration_s)
        found.append(entry)
    return found


def imbalance(per_broker: list[dict[str, Any]]) -> float | None:
    """The busiest broker's client load over the mean: 1 is even."""
    loads = [broker["client_mbit"] for broker in per_broker]
    return round(max(loads) * len(loads) / sum(loads), 3) if any(loads) and len(loads) > 1 else None


def keeping_up(history: History, ledger: Ledger) -> dict[str, Any]:
    """Whether the offered rate was sustained, for as long as this run lasted."""
    offered = sum(event["count"] for event in history.events("offered"))
    paced = {event["client"] for event in history.events("offered")}
    completed = None
    if offered and history.with_role("consumer"):
        done = (ledger.confirmed < NEVER) & (ledger.consumed < NEVER)
        completed = sum(int(done[ledger.messages_of(number)].sum()) for number in paced) / offered

    listeners = replay(history, history.zero, history.stop)
    return {
        "offered": offered or None,
        "completed_share": None if completed is None else round(completed, 5),
        **listeners._asdict(),
        "sustained": None
        if completed is None
        else completed >= _MIN_COMPLETED and listeners.kept_up,
    }


class Replay(NamedTuple):
    max_lag_ms: float | None
    lag_growth_ms: float | None
    """From the first third of the time to the last."""
    max_spooled_bytes: int | None

    @property
    def kept_up(self) -> bool:
        lagged = (self.max_lag_ms or 0) >= _MAX_LAG_MS
        growing = (self.lag_growth_ms or 0) > _MAX_LAG_GROWTH_MS
        return not (lagged or growing or self.max_spooled_bytes)


def replay(history: History, start: int, end: int) -> Replay:
    """How the listeners fared between two times."""
    statuses = [e for e in history.events("listener-status") if start <= e["t"] <= end]
    lags = [event["lag_ms"] for event in statuses]
    third = len(lags) // 3
    return Replay(
        max(lags, default=None),
        round(float(np.median(lags[-third:]) - np.median(lags[:third])), 3) if third else None,
        max((event["spooled_bytes"] for event in statuses), default=None),
    )


def components(history: History) -> list[dict[str, Any]]:
    """The cores that each program kept busy on average, and the most memory that it held."""
    samples = history.events("usage")
    cpu_s, memory = Counter[str](), Counter[str]()
    for before, after in pairwise(samples):
        for name, (seconds, size) in after["processes"].items():
            earlier = before["processes"].get(name, (0, 0))[0]
            cpu_s[name] += seconds - earlier if seconds >= earlier else seconds  # restarted
            memory[name] = max(memory[name], size)
    span_s = (samples[-1]["t"] - samples[0]["t"]) / 1e9 if samples else 0
    return [
        {
            "name": name,
            "cores": round(cpu_s[name] / span_s, 3),
            "memory_mib": round(size / 2**20, 1),
        }
        for name, size in memory.items()
    ]
