"""Where the load went: over which links, to which brokers, and whether the cluster kept up."""

from collections import Counter
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from brokerlab.formats.events.clients import Offered
from brokerlab.formats.events.controller import ConnectionClosed, ConnectionOpened
from brokerlab.formats.events.listener import ListenerStatus
from brokerlab.formats.events.run import BrokerCount, LinkBytes, Usage
from brokerlab.scenarios.checkers.ledger import Ledger
from brokerlab.scenarios.history import NEVER, History
from brokerlab.scenarios.result import Broker, Component, Link, Load

_MIN_COMPLETED = 0.99
_MAX_LAG_MS = 1000
_MAX_LAG_GROWTH_MS = 100


def _mbit(size: float, seconds: float) -> float:
    return round(float(size * 8 / seconds / 1e6), 4)


def links(history: History) -> list[Link]:
    """From time zero to the end of the load, both directions summed."""
    samples = history.events(LinkBytes)
    if len(samples) < 2:
        return []
    steps_s = np.diff([sample.t for sample in samples]) / 1e9
    found = []
    for name in samples[0].bytes:
        growth = np.diff([sample.bytes[name] for sample in samples]).clip(0)
        found.append(
            Link(
                name=name,
                bytes=int(growth.sum()),
                mean_mbit=_mbit(growth.sum(), steps_s.sum()),
                peak_mbit=_mbit((growth / steps_s).max(), 1),
            )
        )
    return found


def _connections(history: History) -> Counter[str]:
    """By broker, those that were open at some time during the load, as the controller saw them."""
    zero, stop = history.zero, history.stop
    ended = {
        (event.client, event.port): event.t
        for event in history.events(ConnectionClosed)
        if event.t < zero
    }
    return Counter(
        event.broker
        for event in history.events(ConnectionOpened)
        if ended.get((event.client, event.port), -1) < event.t <= stop
    )


def brokers(history: History) -> list[Broker]:
    """Each broker's clients and their traffic; the rest of its links' traffic is replication."""
    opened = _connections(history)
    reached, client_bytes = Counter[str | None](), Counter[str | None]()
    for client in history.clients.values():
        if not client.wire and client.role != "drain":
            servers = [history.broker_of(connection) for connection in client.connected]
            reached.update(servers)
            for server, end in zip(servers, client.ended, strict=False):
                client_bytes[server] += end.wire_bytes
    # Only built-in clients report their traffic, and only an unclustered broker gives its name.
    kinds = {workload["kind"] for workload in history.scenario["workloads"]}
    named = bool(reached) and None not in reached
    accounted = named and history.complete and kinds <= {"publisher", "consumer", "factory"}
    link_bytes = {link["name"]: link["bytes"] for link in links(history)}
    own_counts = {event.broker: event.published for event in history.events(BrokerCount)}
    found = []
    for name in history.brokers:
        entry = Broker(
            name=name,
            connections=None,
            client_mbit=None,
            replica_mbit=None,
            published=own_counts.get(name),
        )
        if opened and not accounted:
            entry["connections"] = opened[name]
        elif named:
            entry["connections"] = reached[name]
        if accounted and history.duration_s:
            total = sum(
                link_bytes.get(f"{name}-{peer}", 0) + link_bytes.get(f"{peer}-{name}", 0)
                for peer in history.network[name]
            )
            entry["client_mbit"] = _mbit(client_bytes[name], history.duration_s)
            entry["replica_mbit"] = _mbit(max(total - client_bytes[name], 0), history.duration_s)
        found.append(entry)
    return found


def imbalance(per_broker: list[Broker]) -> float | None:
    """The busiest broker's client load over the mean: 1 is even."""
    loads = [broker["client_mbit"] or 0 for broker in per_broker]
    return round(max(loads) * len(loads) / sum(loads), 3) if any(loads) and len(loads) > 1 else None


def keeping_up(history: History, ledger: Ledger) -> Load:
    """Whether the offered rate was sustained, for as long as this run lasted."""
    offered = sum(event.count for event in history.events(Offered))
    paced = {event.client for event in history.events(Offered)}
    completed = None
    if offered and history.with_role("consumer"):
        done = ledger.consumed < NEVER
        for client in history.with_role("publisher"):
            if client.confirming:
                own = ledger.messages_of(client.number)
                done[own] &= ledger.confirmed[own] < NEVER
        completed = sum(int(done[ledger.messages_of(number)].sum()) for number in paced) / offered

    listeners = replay(history, history.zero, history.stop)
    return Load(
        offered=offered or None,
        completed_share=None if completed is None else round(completed, 5),
        max_lag_ms=listeners.max_lag_ms,
        lag_growth_ms=listeners.lag_growth_ms,
        max_spooled_bytes=listeners.max_spooled_bytes,
        sustained=None if completed is None else completed >= _MIN_COMPLETED and listeners.kept_up,
    )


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
    statuses = [event for event in history.events(ListenerStatus) if start <= event.t <= end]
    lags = [event.lag_ms for event in statuses]
    third = len(lags) // 3
    return Replay(
        max(lags, default=None),
        round(float(np.median(lags[-third:]) - np.median(lags[:third])), 3) if third else None,
        max((event.spooled_bytes for event in statuses), default=None),
    )


def components(history: History) -> list[Component]:
    """The cores that each program kept busy on average, and the most memory that it held."""
    samples = history.events(Usage)
    cpu_s: dict[str, float] = {}
    memory: dict[str, float] = {}
    for before, after in pairwise(samples):
        for name, (seconds, size) in after.processes.items():
            earlier = before.processes.get(name, (0, 0))[0]
            restarted = seconds < earlier
            cpu_s[name] = cpu_s.get(name, 0) + (seconds if restarted else seconds - earlier)
            memory[name] = max(memory.get(name, 0), size)
    span_s = (samples[-1].t - samples[0].t) / 1e9 if samples else 0
    return [
        Component(
            name=name, cores=round(cpu_s[name] / span_s, 3), memory_mib=round(size / 2**20, 1)
        )
        for name, size in memory.items()
    ]
