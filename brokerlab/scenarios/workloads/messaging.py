"""The built-in `publisher` and `consumer`."""

import contextlib
import random
from dataclasses import replace
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, PlainValidator, model_validator

from brokerlab.brokers.kinds import Kind
from brokerlab.formats.documents import Misplaced
from brokerlab.formats.names import QueueName
from brokerlab.formats.operations import MIN_BODY_BYTES
from brokerlab.formats.units import Bytes
from brokerlab.scenarios.clients.plan import ClientPlan, Plan
from brokerlab.scenarios.workloads.base import (
    Activity,
    NodeName,
    Offset,
    Period,
    Stage,
    Workload,
    check_host,
)
from brokerlab.scenarios.workloads.workers import Workers
from brokerlab.topologies.topology import Topology

MAX_CONNECTIONS = 20_000
MAX_RATE = 1_000_000
MAX_BODY_BYTES = 16 << 20  # RabbitMQ 4's own limit

_TIMEOUT_PER_CLIENT_S = 0.01


def _rate(value: object) -> float | str:
    text = str(value).lower().strip()
    if text == "max":
        return text
    with contextlib.suppress(ValueError):
        if 0.001 <= (rate := float(text.removesuffix("/s"))) <= MAX_RATE:
            return rate
    raise ValueError(f"write a number of messages a second, from 0.001 to {MAX_RATE:,}, or `max`")


Rate = Annotated[float | str, PlainValidator(_rate, json_schema_input_type=float | str)]


class Clients(Workload):
    """Connections to the cluster's address: `connections` of them on each host."""

    host: NodeName | None = None
    hosts: list[NodeName] | None = Field(default=None, min_length=1)
    queue: QueueName = "readings"
    connections: int = Field(default=1, ge=1, le=MAX_CONNECTIONS)
    start: Offset = 0
    arrivals: float | None = Field(default=None, ge=0.001)
    """New connections a second, from `start` on. Without it they all open at once."""
    lifetime: Period | None = None
    qos: int = Field(default=1, ge=1, le=2)
    """Of MQTT."""

    @model_validator(mode="after")
    def _has_hosts(self) -> Self:
        if self.host and self.hosts:
            raise Misplaced(("hosts",), "give `host` or `hosts`, not both")
        if not self.host_names:
            raise ValueError("`host` is required (or `hosts`, a list)")
        if len(set(self.host_names)) < len(self.host_names):
            raise Misplaced(("hosts",), "a host is listed twice; use `connections` for more")
        return self

    @property
    def host_names(self) -> list[str]:
        return [self.host] if self.host else self.hosts or []

    @property
    def count(self) -> int:
        return len(self.host_names) * self.connections

    @property
    def start_s(self) -> float:
        return self._arrival_s(self.count - 1)

    def check(self, topology: Topology) -> None:
        for index, host in enumerate(self.host_names):
            check_host(
                ("host",) if self.host else ("hosts", index), host, topology.clients, topology
            )

    def check_broker(self, kind: Kind) -> None:
        super().check_broker(kind)
        if self.qos > kind.max_qos:
            raise Misplaced(("qos",), f"{kind.title} has no QoS {self.qos}; it is MQTT's")
        if getattr(self, "window", 0) > kind.max_window:
            raise Misplaced(("window",), f"on {kind.title} the limit is {kind.max_window:,}")

    def _arrival_s(self, index: int) -> float:
        return self.start + (index / self.arrivals if self.arrivals else 0)

    def _clients(self, stage: Stage) -> list[ClientPlan]:
        starts = map(self._arrival_s, range(self.count))
        return [
            ClientPlan(number, start, start + self.lifetime if self.lifetime else None)
            for number, start in zip(stage.client_numbers(self.count), starts, strict=True)
        ]

    def _launch(
        self,
        stage: Stage,
        role: Literal["publisher", "consumer"],
        clients: list[ClientPlan],
        window: int,
        size: int = 0,
    ) -> Activity:
        stage.queues.add(self.queue)
        workers = Workers(stage)
        for index, host in enumerate(self.host_names):
            plan = Plan(
                role,
                host,
                self.queue,
                clients[index :: len(self.host_names)],
                window,
                size,
                # Where the queue is known to exist, a declare could only hang or fail for want
                # of a leader, and add to the outage of a rival that is otherwise ready.
                redeclare=not stage.shared_queues,
                timeout_s=1 + _TIMEOUT_PER_CLIENT_S * self.count,
                qos=self.qos,
            )
            workers.launch(role, [plan])
        return workers


class Publisher(Clients):
    kind: Literal["publisher"]
    rate: Rate = 100
    """Messages a second on each connection, on average; or `max`."""
    spread: float = Field(default=1, ge=1, le=1e6)
    """Each connection's rate is drawn, by the seed, from a range whose ends have this ratio."""
    size: Bytes = 256
    window: int = Field(default=100, ge=1, le=100_000)

    measures: ClassVar = frozenset({"lost", "unexpected", "outage"})

    @model_validator(mode="after")
    def _sendable(self) -> Self:
        if not MIN_BODY_BYTES <= self.size <= MAX_BODY_BYTES:
            raise Misplaced(
                ("size",),
                f"a message is from {MIN_BODY_BYTES} bytes (its id and checksum) "
                f"to {MAX_BODY_BYTES >> 20} MiB",
            )
        if self.rate == "max" and self.spread > 1:
            raise Misplaced(("spread",), "`rate: max` has no rate to spread")
        return self

    def rates(self, rng: random.Random) -> list[float]:
        """Log-uniform, and scaled so that their mean is `rate` whatever the seed."""
        weights = [self.spread ** rng.random() for _ in range(self.count)]
        scale = float(self.rate) * self.count / sum(weights)
        return [weight * scale for weight in weights]

    def prepare(self, stage: Stage) -> Activity:
        clients = self._clients(stage)
        rng = random.Random(f"rates {stage.seed} {clients[0].number}")
        if self.rate != "max":
            clients = [
                replace(client, rate=rate, phase=rng.random() if self.count > 1 else 0)
                for client, rate in zip(clients, self.rates(rng), strict=True)
            ]
        if end_s := stage.duration_s:
            clients = [
                replace(client, end_s=min(client.end_s or end_s, end_s)) for client in clients
            ]
        return self._launch(stage, "publisher", clients, self.window, self.size)


class Consumer(Clients):
    kind: Literal["consumer"]
    prefetch: int = Field(default=100, ge=1, le=65_535)

    measures: ClassVar = frozenset({"unexpected", "duplicated", "reordered", "outage"})

    def prepare(self, stage: Stage) -> Activity:
        return self._launch(stage, "consumer", self._clients(stage), self.prefetch)
