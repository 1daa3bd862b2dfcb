"""A result as tables of text, for the terminal and the pages alike."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from brokerlab.formats.spreadsheet import csv_text
from brokerlab.scenarios.result import Fault, Queue, Result, section

NOT_MEASURED = "-"
_MANY_CLIENTS = 5
_METRIC = "metrics."
_LEADING_METRICS = 12
_WORST_FATES = ("lost", "unknown", "vanished", "missed", "left", "settled")
_FATES_ALWAYS_SHOWN = ("settled", "left", "lost", "vanished", "missed")

HEADLINES = {
    "outage_ms": "worst outage (ms)",
    "messages.lost": "messages lost",
    "messages.vanished": "messages vanished",
    "messages.missed": "messages missed",
    "messages.duplicated": "messages duplicated",
    "throughput_per_s": "confirmed (1/s)",
    "latency_ms.confirm.p50": "median confirm (ms)",
    "imbalance": "broker imbalance (1 is even)",
    "factory.messaging_ms": "messaging in a kit (ms)",
}
"""The keys of `figures` that pages lead with, and their labels."""


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    labels: int = 1
    """How many of the first columns name a row; the rest are figures."""

    @property
    def cells(self) -> list[list[str]]:
        return [[spell(value) for value in row] for row in self.rows]

    def csv(self) -> str:
        return csv_text(self.header, self.rows)


class SystemTables(Protocol):
    """A system's section of a result, as tables and figures. The section is JSON data."""

    @property
    def key(self) -> str:
        """Where its section is in the result."""

    @property
    def headlines(self) -> Mapping[str, str]:
        """The keys of its figures that pages lead with, and their labels."""

    def tables(self, section: Any) -> Mapping[str, Table]:
        """By a name fit for a file. The terminal shows only the first."""

    def figures(self, section: Any) -> Mapping[str, float | None]:
        """Under names that begin with its key. What never ended is infinite."""


def headlines(systems: Iterable[SystemTables] = (), keys: Iterable[str] = ()) -> dict[str, str]:
    """The labels of the figures that pages lead with, the first metrics among `keys` included."""
    metrics = [key for key in dict.fromkeys(keys) if key.startswith(_METRIC)][:_LEADING_METRICS]
    own = {key: label for each in systems for key, label in each.headlines.items()}
    return HEADLINES | own | {key: key.removeprefix(_METRIC) for key in metrics}


def of_system(result: Result, system: SystemTables) -> dict[str, Table]:
    found = section(result, system.key)
    return {} if found is None else _measured(system.tables(found))


def spell(value: object) -> str:
    if value is None:
        return NOT_MEASURED
    if value == math.inf:
        return "endless"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def listing(
    title: str, entries: Iterable[Mapping[str, Any]], columns: Mapping[str, str], labels: int = 1
) -> Table:
    rows = [[entry[key] for key in columns] for entry in entries]
    return Table(title, list(columns.values()), rows, labels)


def record(title: str, entry: Mapping[str, Any], columns: Mapping[str, str]) -> Table:
    return listing(title, [entry], {k: name for k, name in columns.items() if k in entry}, 0)


def _aim(fault: Fault) -> str:
    """Such as `b1`, `to h1` or `b1 from b2,b3`."""
    if apart := fault["from"]:
        return f"{fault['target']} from {','.join(apart)}"
    return f"{fault['direction']} {fault['target']}" if fault["direction"] else fault["target"]


def of_result(result: Result) -> dict[str, Table]:
    """By a name fit for a file. Tables with nothing measured in them are left out."""
    aimed: list[dict[str, Any]] = [{**fault, "target": _aim(fault)} for fault in result["faults"]]
    faults = [
        {**fault, "outage_ms": "never recovered"} if fault["never_recovered"] else fault
        for fault in aimed
    ]
    commands = [
        {**command, "exit_code": "stopped"} if command["exit_code"] is None else command
        for command in result["commands"]
    ]
    latencies = [
        {"name": name.replace("_", " "), **ranks} for name, ranks in result["latency_ms"].items()
    ]
    tables = {
        "faults": listing(
            "Faults",
            faults,
            {
                "do": "fault",
                "target": "target",
                "at_ms": "at (ms)",
                "outage_ms": "outage (ms)",
                "lost": "lost",
            },
            labels=2,
        ),
        "outages": listing(
            "Outage by client (ms)",
            [
                {**fault, **{key: math.inf if ms is None else ms for key, ms in ranks.items()}}
                for fault in aimed
                if (ranks := fault["client_outage_ms"]) and ranks["clients"] >= _MANY_CLIENTS
            ],
            {"do": "fault", "target": "target", "at_ms": "at (ms)"}
            | {key: key for key in ("clients", "stalled", "p50", "p90", "p99", "max")},
            labels=2,
        ),
        "queues": _queues(result["queues"] or []),
        "losses": listing(
            "Losses",
            result["losses"] or [],
            {
                "fault": "fell to",
                "broker": "broker",
                "messages": "messages",
                "first_confirmed_ms": "first confirmed (ms)",
                "last_confirmed_ms": "last confirmed (ms)",
            },
            labels=2,
        ),
        "messages": record("Messages", result["messages"], {k: k for k in result["messages"]}),
        "latency": listing(
            "Latency (ms)", latencies, {"name": "until", "p50": "p50", "p99": "p99", "max": "max"}
        ),
        "factory": record(
            "Factory, median kit",
            result["factory"] or {},
            {
                "finished": "kits",
                "total_ms": "total (ms)",
                "motion_ms": "motion (ms)",
                "messaging_ms": "messaging (ms)",
            },
        ),
        "metrics": Table("Metrics", ["metric", "value"], list(result["metrics"].items())),
        "commands": listing("Commands", commands, {"name": "command", "exit_code": "exit code"}),
        "links": listing(
            "Links, both directions",
            result["links"],
            {
                "name": "link",
                "bytes": "bytes",
                "mean_mbit": "mean (Mbit/s)",
                "peak_mbit": "peak (Mbit/s)",
            },
        ),
        "brokers": listing(
            "Brokers",
            result["brokers"],
            {
                "name": "broker",
                "connections": "connections",
                "published": "publishes, by its own count",
                "client_mbit": "clients (Mbit/s)",
                "replica_mbit": "replication (Mbit/s)",
            },
        ),
        "load": record(
            "Load",
            {**result["load"], "throughput": result["throughput_per_s"]},
            {
                "throughput": "confirmed a second",
                "offered": "offered",
                "completed_share": "share completed",
                "max_lag_ms": "worst replay lag (ms)",
                "sustained": "sustained",
            },
        ),
        "components": listing(
            "Programs",
            result["components"],
            {"name": "program", "cores": "cores busy", "memory_mib": "memory (MiB)"},
        ),
    }
    return _measured(tables)


def _queues(queues: Sequence[Queue]) -> Table:
    """Those that lost the most come first. A fate that no message met has no column."""
    entries: list[Mapping[str, Any]] = [*queues]
    entries.sort(key=lambda queue: [-(queue[key] or 0) for key in _WORST_FATES])
    shown = [
        key
        for key in Queue.__annotations__
        if key in _FATES_ALWAYS_SHOWN or (key != "name" and any(queue[key] for queue in entries))
    ]
    return listing("Queues", entries, {"name": "queue"} | {k: k.replace("_", "-") for k in shown})


def _measured(tables: Mapping[str, Table]) -> dict[str, Table]:
    return {
        name: table
        for name, table in tables.items()
        if any(value is not None for row in table.rows for value in row[table.labels :])
    }


def figures(result: Result, systems: Iterable[SystemTables] = ()) -> dict[str, float | None]:
    """A run's headline numbers under flat names, such as `messages.lost`."""
    faults = result["faults"]
    outages = [math.inf if fault["never_recovered"] else fault["outage_ms"] for fault in faults]
    nested = {
        "outage_ms": max((ms for ms in outages if ms is not None), default=None),
        "never_recovered": sum(fault["never_recovered"] for fault in faults) if faults else None,
        "messages": result["messages"],
        "throughput_per_s": result["throughput_per_s"],
        "latency_ms": result["latency_ms"],
        "load": result["load"],
        "imbalance": result["imbalance"],
        "factory": result["factory"],
        "metrics": result["metrics"],
        "busiest_link_mbit": max((link["mean_mbit"] for link in result["links"]), default=None),
    }
    flat = dict(flattened(nested, ""))
    for system in systems:
        if (found := section(result, system.key)) is not None:
            flat |= system.figures(found)
    return flat


def flattened(data: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, float | None]]:
    """The numbers in nested data, under names like `messages.lost`."""
    for key, value in data.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        elif value is None or isinstance(value, int | float):
            yield prefix + key, int(value) if isinstance(value, bool) else value
