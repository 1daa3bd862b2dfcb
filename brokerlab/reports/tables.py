"""A result as tables of text, for the terminal and the pages alike."""

import csv
import io
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from brokerlab.scenarios.result import Result

NOT_MEASURED = "-"

HEADLINES = {
    "outage_ms": "worst outage (ms)",
    "messages.lost": "messages lost",
    "messages.duplicated": "messages duplicated",
    "throughput_per_s": "confirmed (1/s)",
    "latency_ms.confirm.p50": "median confirm (ms)",
    "imbalance": "broker imbalance (1 is even)",
    "factory.messaging_ms": "messaging in a kit (ms)",
    "election.duration_ms": "election (ms)",
    "election.gateways_awake": "gateways awake",
    "election.orphans": "orphans",
    "election.handover_ms": "slowest handover (ms)",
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
        text = io.StringIO()
        csv.writer(text).writerows([map(_inert, row) for row in (self.header, *self.rows)])
        return text.getvalue()


def spell(value: object) -> str:
    if value is None:
        return NOT_MEASURED
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def _inert(value: object) -> object:
    """Text that a spreadsheet would run as a formula gets the quote that keeps it text."""
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return value


def _listing(
    title: str, entries: Iterable[Mapping[str, Any]], columns: Mapping[str, str], labels: int = 1
) -> Table:
    rows = [[entry[key] for key in columns] for entry in entries]
    return Table(title, list(columns.values()), rows, labels)


def _record(title: str, entry: Mapping[str, Any], columns: Mapping[str, str]) -> Table:
    return _listing(title, [entry], {k: name for k, name in columns.items() if k in entry}, 0)


def of_result(result: Result) -> dict[str, Table]:
    """By a name fit for a file. Tables with nothing measured in them are left out."""
    faults = [
        fault | {"outage_ms": "never recovered"} if fault["never_recovered"] else fault
        for fault in result["faults"]
    ]
    commands = [
        command | {"exit_code": "stopped"} if command["exit_code"] is None else command
        for command in result["commands"]
    ]
    latencies = [
        {"name": name.replace("_", " "), **ranks} for name, ranks in result["latency_ms"].items()
    ]
    election = result["election"] or {}
    phases = election.get("phases_ms") or {}
    tables = {
        "faults": _listing(
            "Faults",
            faults,
            {"do": "fault", "target": "target", "at_ms": "at (ms)", "outage_ms": "outage (ms)"},
            labels=2,
        ),
        "messages": _record("Messages", result["messages"], {k: k for k in result["messages"]}),
        "latency": _listing(
            "Latency (ms)", latencies, {"name": "until", "p50": "p50", "p99": "p99", "max": "max"}
        ),
        "election": _record(
            "Election",
            election | {"slowest_ms": max(election.get("handover_ms") or [], default=None)},
            {
                "duration_ms": "took (ms)",
                "messages": "messages",
                "messages_per_node": "per node",
                "gateways_awake": "gateways awake",
                "orphans": "orphans",
                "unreachable": "unreachable",
                "slowest_ms": "slowest handover (ms)",
            },
        ),
        "phases": Table("Election, by phase", ["phase", "took (ms)"], [*phases.items()]),
        "handovers": _listing(
            "Handovers",
            election.get("handovers", ()),
            {
                "gateway": "from",
                "at_ms": "at (ms)",
                "ms": "took (ms)",
                "acknowledged_ms": "to an acknowledged reading (ms)",
                "handed_over": "sensors handed over",
                "stranded": "stranded",
                "messages": "messages meanwhile",
            },
        ),
        "factory": _record(
            "Factory, median kit",
            result["factory"] or {},
            {
                "finished": "kits",
                "total_ms": "total (ms)",
                "motion_ms": "motion (ms)",
                "messaging_ms": "messaging (ms)",
            },
        ),
        "commands": _listing("Commands", commands, {"name": "command", "exit_code": "exit code"}),
        "links": _listing(
            "Links, both directions",
            result["links"],
            {
                "name": "link",
                "bytes": "bytes",
                "mean_mbit": "mean (Mbit/s)",
                "peak_mbit": "peak (Mbit/s)",
            },
        ),
        "brokers": _listing(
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
        "load": _record(
            "Load",
            result["load"] | {"throughput": result["throughput_per_s"]},
            {
                "throughput": "confirmed a second",
                "offered": "offered",
                "completed_share": "share completed",
                "max_lag_ms": "worst replay lag (ms)",
                "sustained": "sustained",
            },
        ),
        "components": _listing(
            "Programs",
            result["components"],
            {"name": "program", "cores": "cores busy", "memory_mib": "memory (MiB)"},
        ),
    }
    return {
        name: table
        for name, table in tables.items()
        if any(value is not None for row in table.rows for value in row[table.labels :])
    }


def figures(result: Result) -> dict[str, float | None]:
    """A run's headline numbers under flat names, such as `messages.lost`."""
    faults = result["faults"]
    outages = [fault["outage_ms"] for fault in faults]
    election = result["election"] or {}
    nested = {
        "outage_ms": max(outages) if outages and None not in outages else None,
        "never_recovered": sum(fault["never_recovered"] for fault in faults) if faults else None,
        **{key: result[key] for key in ("messages", "throughput_per_s", "latency_ms", "load")},
        "imbalance": result["imbalance"],
        "factory": result["factory"],
        "busiest_link_mbit": max((link["mean_mbit"] for link in result["links"]), default=None),
        "election": election
        and election | {"handover_ms": max(election["handover_ms"] or [], default=None)},
    }
    return dict(_flat(nested, ""))


def ranked(found: Mapping[str, float | None], key: str) -> float | None:
    """A figure for comparing runs by: an outage that never ended is longer than any other."""
    return math.inf if key == "outage_ms" and found.get("never_recovered") else found.get(key)


def _flat(data: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, float | None]]:
    for key, value in data.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        elif value is None or isinstance(value, int | float):
            yield prefix + key, int(value) if isinstance(value, bool) else value
