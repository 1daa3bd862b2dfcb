"""A run's history, read into memory: operations as arrays, and all other events as they are."""

from array import array
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
from numpy.typing import NDArray

from brokerlab.formats.errors import BadInput
from brokerlab.formats.events.log import EventReader, RawEvent
from brokerlab.formats.operations import COLUMNS

Ints = NDArray[np.int64]

NEVER = 2**62
"""The time of what did not happen. Later than all others, and safe to subtract from."""


@dataclass
class Client:
    """A publisher, a consumer or a drain, with what happened to its connections."""

    number: int
    role: str
    host: str
    queue: str
    window: int
    started: int
    wire: bool = False
    """Whether it is a user's program, seen on the wire."""
    confirming: bool = True
    left: int = NEVER
    excused: bool = False
    connected: list[RawEvent] = field(default_factory=list)
    ended: list[RawEvent] = field(default_factory=list)
    """`disconnected` or `closed`, one for each of `connected` that is over."""
    last_failure: str = ""

    @property
    def disconnected(self) -> list[RawEvent]:
        return [event for event in self.ended if event["event"] == "disconnected"]

    def __str__(self) -> str:
        return ("a program's" if self.wire else "the") + f" {self.role} on {self.host}"


class History:
    def __init__(self, events: Iterable[RawEvent]) -> None:
        self._events: defaultdict[str, list[RawEvent]] = defaultdict(list)
        columns = {
            kind: {name: array("q") for name in ("t", *names)} for kind, names in COLUMNS.items()
        }
        self.last = 0
        for event in events:
            kind = event["event"]
            self.last = max(self.last, event["t"])
            if kind not in COLUMNS:
                self._events[kind].append(event)
                continue
            columns[kind]["t"].extend([event["t"] - 1000 * age for age in event["age_us"]])
            for name in COLUMNS[kind]:
                columns[kind][name].extend(event[name])
        self.operations: dict[str, dict[str, Ints]] = {
            kind: {name: np.frombuffer(values, np.int64) for name, values in table.items()}
            for kind, table in columns.items()
        }
        """For each kind of operation, its columns, and its times under `t`."""

    @classmethod
    def read(cls, folder: Path) -> "History":
        path = folder / "history.jsonl"
        try:
            history = cls(EventReader(path).news())
        except OSError as error:
            raise BadInput(f"{path}: {error.strerror}; is {folder} a run folder?") from None
        except (ValueError, KeyError, TypeError) as error:
            raise BadInput(f"{path}: not a history of a run: {error}") from None
        if not history.events("run"):
            raise BadInput(f"{path}: not the history of a scenario: it has no `run` event")
        return history

    def events(self, kind: str) -> list[RawEvent]:
        """Events of one kind, in the order in which they were written."""
        return self._events.get(kind, [])

    def first(self, kind: str) -> RawEvent | None:
        return next(iter(self.events(kind)), None)

    @property
    def scenario(self) -> dict[str, Any]:
        """The scenario, resolved and redacted."""
        return dict(self.events("run")[0]["scenario"])

    @property
    def zero(self) -> int:
        """Time zero, or the last moment of a run that never got that far."""
        return int(event["t"]) if (event := self.first("zero")) else self.last

    @property
    def stop(self) -> int:
        """When the load ended."""
        event = self.first("stop") or self.first("aborted")
        return int(event["t"]) if event else self.last

    @property
    def duration_s(self) -> float:
        return max(self.stop - self.zero, 0) / 1e9

    @property
    def complete(self) -> bool:
        return bool(self.events("end"))

    def offset_ms(self, t: int) -> float:
        return milliseconds(t - self.zero)

    @cached_property
    def network(self) -> "nx.Graph[str]":
        """The topology: nodes have a `role`."""
        run = self.events("run")[0]
        graph: nx.Graph[str] = nx.Graph()
        graph.add_nodes_from((name, {"role": role}) for name, role in run["nodes"].items())
        graph.add_edges_from(run["links"])
        return graph

    @cached_property
    def brokers(self) -> list[str]:
        return [name for name, role in self.events("run")[0]["nodes"].items() if role == "broker"]

    @cached_property
    def clients(self) -> dict[int, Client]:
        clients = {
            e["client"]: Client(
                *(e["client"], e["role"], e["host"], e["queue"], e.get("window", NEVER), e["t"]),
                wire=e.get("wire", False),
                confirming=e.get("confirming", True),
            )
            for e in self.events("client")
        }
        for event in self.events("connected"):
            clients[event["client"]].connected.append(event)
        for event in self.events("disconnected") + self.events("closed"):
            clients[event["client"]].ended.append(event)
        for event in self.events("connect-failed"):
            clients[event["client"]].last_failure = event["cause"]
        for event in self.events("client-left"):
            clients[event["client"]].left = event["t"]
        for event in self.events("client-excused"):
            if client := clients.get(event["client"]):
                client.excused = True
        return clients

    def with_role(self, *roles: str) -> list[Client]:
        return [client for client in self.clients.values() if client.role in roles]


def milliseconds(nanoseconds: float) -> float:
    return round(float(nanoseconds) / 1e6, 3)
