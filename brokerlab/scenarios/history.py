"""A run's history: its typed events, and its batches of operations as arrays."""

import contextlib
from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar, cast

import networkx as nx
import numpy as np
from numpy.typing import NDArray

from brokerlab.formats.errors import BadInput
from brokerlab.formats.events.clients import (
    Batch,
    ClientExcused,
    ClientLeft,
    ClientStarted,
    Closed,
    Connected,
    ConnectFailed,
    Disconnected,
)
from brokerlab.formats.events.controller import ConnectionOpened
from brokerlab.formats.events.log import E, EventReader, decode, header
from brokerlab.formats.events.mqtt import MqttConnected, MqttEnded
from brokerlab.formats.events.run import (
    FaultHealed,
    FaultInjected,
    LoadStopped,
    RunAborted,
    RunEnded,
    RunStarted,
    TimeZero,
)

Ints = NDArray[np.int64]
T = TypeVar("T")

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
    """Whether it is a user's program, seen by the tap."""
    confirming: bool = True
    polling: bool = False
    exchange: str = ""
    """The one that a built-in client uses. A publisher's `queue` is then its routing key."""
    command: str = ""
    """The command whose lines in $BROKERLAB_OPS it stands for, if it is known only from those."""
    left: int = NEVER
    excused: bool = False
    connected: list[Connected] = field(default_factory=list)
    ended: list[Disconnected | Closed] = field(default_factory=list)
    """One for each of `connected` that is over."""
    failed_connects: list[ConnectFailed] = field(default_factory=list)

    @property
    def disconnected(self) -> list[Disconnected]:
        return [event for event in self.ended if isinstance(event, Disconnected)]

    def __str__(self) -> str:
        if self.command:
            return f"the {self.role} in {self.command}"
        return ("a program's" if self.wire else "the") + f" {self.role} on {self.host}"


class History:
    """Lines are decoded when their kind is first asked for, so any package can define events."""

    def __init__(self, lines: Iterable[bytes], source: str = "the history") -> None:
        self.folder: Path | None = None
        """The run folder that it was read from."""
        self._source = source
        self._lines: defaultdict[str, list[bytes]] = defaultdict(list)
        self._decoded: dict[type, list[Any]] = {}
        self._columns: dict[type, dict[str, Ints]] = {}
        self._derived: dict[object, object] = {}
        self.last = 0
        """The time of the latest event."""
        with self._decoding():
            for line in lines:
                found = header(line)
                self.last = max(self.last, found.t)
                self._lines[found.event].append(line)

    @classmethod
    def read(cls, folder: Path) -> "History":
        path = folder / "history.jsonl"
        try:
            history = cls(EventReader(path).lines(), str(path))
        except OSError as error:
            raise BadInput(f"{path}: {error.strerror}; is {folder} a run folder?") from None
        if not history.events(RunStarted):
            raise BadInput(f"{path}: not the history of a scenario: it has no `run` event")
        history.folder = folder
        return history

    @contextlib.contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, OverflowError) as error:
            raise BadInput(f"{self._source}: not a history of a run: {error}") from None

    def events(self, *kinds: type[E]) -> list[E]:
        """Events of one kind in the order of writing, or of several kinds in the order of time."""
        with self._decoding():
            for kind in kinds:
                if kind not in self._decoded:
                    self._decoded[kind] = [decode(line, kind) for line in self._lines[kind.tag()]]
        if len(kinds) == 1:
            return self._decoded[kinds[0]]
        return sorted((e for kind in kinds for e in self._decoded[kind]), key=lambda e: e.t)

    def first(self, kind: type[E]) -> E | None:
        return next(iter(self.events(kind)), None)

    def columns(self, kind: type[Batch]) -> dict[str, Ints]:
        """All batches of one kind joined: an array for each column, and the times under `t`."""
        if kind not in self._columns:
            self._columns[kind] = self.join(kind)
        return self._columns[kind]

    def join(self, kind: type[Batch]) -> dict[str, Ints]:
        """As `columns`, for a large table that is needed once: it is not kept."""
        with self._decoding():
            return self._join(kind)

    def _join(self, kind: type[Batch]) -> dict[str, Ints]:
        times, columns = array("q"), {name: array("q") for name in kind.column_names()}
        # Batches are most of a history, so each line is let go once it is in the columns.
        lines = self._lines.pop(kind.tag(), [])[::-1]
        while lines:
            batch = decode(lines.pop(), kind)
            times.extend([batch.t - 1000 * age for age in batch.age_us])
            for name, column in columns.items():
                # A column that a later release added is empty in older batches.
                column.extend(getattr(batch, name) or [0] * len(batch.age_us))
                if len(column) != len(times):
                    raise ValueError(f"a `{kind.tag()}` event has columns of unequal lengths")
        return {name: np.frombuffer(c, np.int64) for name, c in {"t": times, **columns}.items()}

    def derived(self, make: Callable[["History"], T]) -> T:
        """What a function makes of this history. It is made once, and lasts as long."""
        if make not in self._derived:
            self._derived[make] = make(self)
        return cast(T, self._derived[make])

    def count(self, tag: str) -> int:
        """How many events have this name, which need not be one that this release writes."""
        return len(self._lines.get(tag, ()))

    @property
    def run(self) -> RunStarted:
        return self.events(RunStarted)[0]

    @property
    def scenario(self) -> dict[str, Any]:
        """The scenario, with its defaults filled in and without secrets."""
        return dict(self.run.scenario)

    @property
    def zero(self) -> int:
        """Time zero, or the last moment of a run that never got that far."""
        return event.t if (event := self.first(TimeZero)) else self.last

    @property
    def stop(self) -> int:
        """When the load ended."""
        event = self.first(LoadStopped) or self.first(RunAborted)
        return event.t if event else self.last

    @property
    def duration_s(self) -> float:
        return max(self.stop - self.zero, 0) / 1e9

    @property
    def complete(self) -> bool:
        return bool(self.events(RunEnded))

    def offset_ms(self, t: int) -> float:
        return milliseconds(t - self.zero)

    @cached_property
    def faults(self) -> list[FaultInjected]:
        return sorted(self.events(FaultInjected), key=attrgetter("t"))

    def faults_between(self, first: int, last: int) -> list[FaultInjected]:
        """Those that came at these times or between them."""
        time = attrgetter("t")
        return self.faults[
            bisect_left(self.faults, first, key=time) : bisect_right(self.faults, last, key=time)
        ]

    def healed(self, fault: FaultInjected) -> int:
        """When a fault was healed, or NEVER."""
        return self._heals.get(fault.number, NEVER)

    @cached_property
    def _heals(self) -> dict[int, int]:
        return {event.number: event.t for event in self.events(FaultHealed)}

    @cached_property
    def network(self) -> "nx.Graph[str]":
        """The topology: nodes have a `role`."""
        graph: nx.Graph[str] = nx.Graph()
        graph.add_nodes_from((name, {"role": role}) for name, role in self.run.nodes.items())
        graph.add_edges_from((near, far) for near, far in self.run.links)
        return graph

    @cached_property
    def brokers(self) -> list[str]:
        return [name for name, role in self.run.nodes.items() if role == "broker"]

    @cached_property
    def clients(self) -> dict[int, Client]:
        clients = {
            event.client: Client(
                event.client,
                event.role,
                event.host,
                event.queue,
                window=NEVER if event.window is None else event.window,
                started=event.t,
                wire=event.wire,
                confirming=event.confirming,
                polling=event.polling,
                exchange=event.exchange,
            )
            for event in self.events(ClientStarted)
        }
        for connected in self.events(Connected):
            clients[connected.client].connected.append(connected)
        ends: list[Disconnected | Closed] = [*self.events(Disconnected), *self.events(Closed)]
        for end in sorted(ends, key=lambda event: event.t):
            clients[end.client].ended.append(end)
        for failure in self.events(ConnectFailed):
            clients[failure.client].failed_connects.append(failure)
        for left in self.events(ClientLeft):
            clients[left.client].left = left.t
        for excuse in self.events(ClientExcused):
            if client := clients.get(excuse.client):
                client.excused = True
        return clients

    def broker_of(self, connection: Connected) -> str | None:
        """The broker that a connection led to, if the broker or the controller says."""
        if connection.server in self.brokers:
            return connection.server
        # A client's port may be used again, so the latest connection up to then is the one.
        opened = self._opened.get(connection.server, [])
        earlier = [event for event in opened if event.t <= connection.t] or opened[:1]
        return earlier[-1].broker if earlier else None

    @cached_property
    def _opened(self) -> dict[str, list[ConnectionOpened]]:
        by_end = defaultdict(list)
        for event in self.events(ConnectionOpened):
            by_end[f"{event.client}:{event.port}"].append(event)
        return by_end

    @cached_property
    def takeovers(self) -> set[tuple[str, int]]:
        """The ends of MQTT connections that another replaced by choice, as their `by` and `t`.

        That is one from another host, or any before the first fault.
        """
        first_fault = self.faults[0].t if self.faults else NEVER
        ends = {end.connection: end for end in self.events(MqttEnded)}
        latest: dict[str, MqttConnected] = {}
        found = set()
        for login in sorted(self.events(MqttConnected), key=lambda event: event.t):
            earlier = latest.get(login.client_id)
            end = ends.get(earlier.connection) if earlier and login.client_id else None
            if end and login.started < end.t and (end.by != login.by or end.t < first_fault):
                found.add((end.by, end.t))
            latest[login.client_id] = login
        return found

    def with_role(self, *roles: str) -> list[Client]:
        return [client for client in self.clients.values() if client.role in roles]


def places(values: Ints) -> dict[int, Ints]:
    """For each value in a column, the places where it stands, in ascending order."""
    order = np.argsort(values, kind="stable")
    distinct, starts = np.unique(values[order], return_index=True)
    return dict(zip(distinct.tolist(), np.split(order, starts[1:]), strict=False))


def milliseconds(nanoseconds: float) -> float:
    return round(float(nanoseconds) / 1e6, 3)
