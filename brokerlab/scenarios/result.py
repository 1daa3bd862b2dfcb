"""The shape of result.json. docs/results.md defines each figure; None is "not measured"."""

import json
from pathlib import Path
from typing import Any, Literal, TypedDict, cast

from brokerlab.formats.errors import BadInput
from brokerlab.formats.events.source import Source

VERSION = 2

Verdict = Literal["pass", "fail", "unknown"]


class Check(TypedDict):
    name: str
    verdict: Verdict
    reasons: list[str]


class Messages(TypedDict):
    sent: int | None
    confirmed: int | None
    refused: int | None
    indeterminate: int | None
    received: int | None
    lost: int | None
    vanished: int | None
    missed: int | None
    duplicated: int | None
    reordered: int | None
    unexpected: int | None


class Queue(TypedDict):
    """How many of a queue's messages met each fate."""

    name: str
    settled: int
    left: int | None
    dead_lettered: int
    expired: int
    dropped: int
    purged: int
    unroutable: int
    lost: int | None
    unknown: int
    vanished: int | None
    missed: int | None


class LossGroup(TypedDict):
    """The messages that one broker confirmed and one fault took."""

    fault: str | None
    broker: str | None
    messages: int
    queues: dict[str, int]
    first_confirmed_ms: float
    last_confirmed_ms: float


class Percentiles(TypedDict):
    p50: float | None
    p99: float | None
    max: float | None


class ClientOutages(TypedDict):
    """One fault's outage over all the clients. A rank that never recovered is None."""

    clients: int
    stalled: int
    p50: float | None
    p90: float | None
    p99: float | None
    max: float | None


_From = TypedDict("_From", {"from": list[str] | None})
"""The nodes that a partition cut its target from. A class could not name this key."""


class Fault(_From):
    at_ms: float
    do: str
    target: str
    direction: str | None
    outage_ms: float | None
    client_outage_ms: ClientOutages | None
    apply_ms: float
    healed_ms: float | None
    worst_client: str | None
    never_recovered: int
    lost: int | None
    duplicated: int | None
    in_flight: int | None


class Link(TypedDict):
    name: str
    bytes: int
    mean_mbit: float
    peak_mbit: float


class Broker(TypedDict):
    name: str
    connections: int | None
    client_mbit: float | None
    replica_mbit: float | None
    published: int | None


class Load(TypedDict):
    offered: int | None
    completed_share: float | None
    max_lag_ms: float | None
    lag_growth_ms: float | None
    max_spooled_bytes: int | None
    sustained: bool | None


class Component(TypedDict):
    name: str
    cores: float
    memory_mib: float


class Command(TypedDict):
    name: str
    host: str
    exit_code: int | None


class Kit(TypedDict):
    total_ms: float
    motion_ms: float
    messaging_ms: float


class Factory(Kit):
    """The median kit, and all of them."""

    finished: int
    kits: list[Kit]


class Measurements(TypedDict):
    environment: dict[str, Any]
    source: Source | None
    name: str
    seed: int
    complete: bool
    duration_s: float
    messages: Messages
    queues: list[Queue] | None
    losses: list[LossGroup] | None
    throughput_per_s: float | None
    latency_ms: dict[str, Percentiles]
    faults: list[Fault]
    links: list[Link]
    brokers: list[Broker]
    imbalance: float | None
    load: Load
    components: list[Component]
    commands: list[Command]
    factory: Factory | None
    metrics: dict[str, int | float]


class Result(Measurements):
    """Each system adds one more key, which `section` reads."""

    version: int
    verdict: Verdict
    exit_code: int
    reasons: list[str]
    warnings: list[str]
    checks: list[Check] | None


def count(measured: Measurements, name: str) -> int | None:
    """One of the figures under `messages`."""
    return cast(int | None, measured["messages"].get(name))


def section(result: Result, key: str) -> Any:
    """A system's part of a result, as JSON data. None if the system did not run."""
    return cast(dict[str, Any], result).get(key)


def read_result(path: Path) -> Result:
    """A stored result.json, of this version or an earlier one."""
    try:
        stored = json.loads(path.read_bytes())
        if stored["version"] > VERSION:
            raise BadInput(f"{path}: is of version {stored['version']}; upgrade brokerlab")
        if stored["version"] == 1:
            _upgrade_version_1(stored)
        stored.setdefault("metrics", {})
        for fault in stored["faults"]:
            fault |= {key: fault.get(key) for key in ("from", "direction")}
        if missing := Result.__required_keys__ - stored.keys():
            raise KeyError(min(missing))
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    except (ValueError, TypeError, KeyError) as error:
        raise BadInput(f"{path}: not the result of a run ({error!r})") from None
    return cast(Result, stored)


def _upgrade_version_1(stored: dict[str, Any]) -> None:
    stored |= {"version": VERSION, "checks": None, "queues": None, "losses": None, "source": None}
    stored["messages"] |= {"vanished": None, "missed": None}
    for fault in stored["faults"]:
        fault |= {"client_outage_ms": None, "lost": None}
