"""The built-in `publisher` and `consumer`."""

import contextlib
import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, PlainValidator, model_validator

from brokerlab.brokers.kinds import Kind
from brokerlab.formats.documents import Misplaced
from brokerlab.formats.names import QueueName
from brokerlab.formats.operations import MIN_BODY_BYTES
from brokerlab.formats.units import Bytes, Seconds
from brokerlab.scenarios.clients.plan import Backoff, ClientPlan, Plan
from brokerlab.scenarios.workloads import exchanges
from brokerlab.scenarios.workloads.base import (
    Activity,
    NodeName,
    Offset,
    Period,
    Stage,
    Workload,
    check_host,
)
from brokerlab.scenarios.workloads.exchanges import Routed
from brokerlab.scenarios.workloads.workers import Workers
from brokerlab.testbed.cluster import Cluster
from brokerlab.topologies.topology import Topology

MAX_CONNECTIONS = 20_000
MAX_RATE = 1_000_000
MAX_BODY_BYTES = 16 << 20  # RabbitMQ 4's own limit

DEFAULT_QUEUE = "readings"
_MAX_BACKOFF_S = 120
_TIMEOUT_PER_CLIENT_S = 0.01

_Pause = Annotated[Seconds, Field(ge=0.001, le=_MAX_BACKOFF_S)]


def _whole_seconds(seconds: float) -> float:
    if seconds % 1 or not 0 <= seconds <= 0xFFFF:
        raise ValueError("write whole seconds, up to 65,535; 0 turns it off")
    return seconds


def _rate(value: object) -> float | str:
    text = str(value).lower().strip()
    if text == "max":
        return text
    with contextlib.suppress(ValueError):
        if 0.001 <= (rate := float(text.removesuffix("/s"))) <= MAX_RATE:
            return rate
    raise ValueError(f"write a number of messages a second, from 0.001 to {MAX_RATE:,}, or `max`")


Rate = Annotated[float | str, PlainValidator(_rate, json_schema_input_type=float | str)]


class Clients(Routed):
    """Connections to the cluster's address: `connections` of them on each host."""

    host: NodeName | None = None
    hosts: list[NodeName] | None = Field(default=None, min_length=1)
    queue: QueueName = DEFAULT_QUEUE
    connections: int = Field(default=1, ge=1, le=MAX_CONNECTIONS)
    start: Offset = 0
    arrivals: float | None = Field(default=None, ge=0.001)
    """New connections a second, from `start` on. Without it they all open at once."""
    lifetime: Period | None = None
    qos: int = Field(default=1, ge=0, le=2)
    """Of MQTT."""
    tls: bool | None = None
    """Left out, it is as the cluster's."""
    keepalive: Annotated[Seconds, AfterValidator(_whole_seconds)] | None = None
    """MQTT's keep alive, or AMQP's heartbeat timeout."""
    backoff: _Pause | None = None
    """Its first pause before it connects again. Each further one is twice as long."""
    max_backoff: _Pause | None = None

    @model_validator(mode="after")
    def _has_hosts(self) -> Self:
        if self.host and self.hosts:
            raise Misplaced(("hosts",), "give `host` or `hosts`, not both")
        if not self.host_names:
            raise ValueError("`host` is required (or `hosts`, a list)")
        if len(set(self.host_names)) < len(self.host_names):
            raise Misplaced(("hosts",), "a host is listed twice; use `connections` for more")
        return self

    @model_validator(mode="after")
    def _backs_off(self) -> Self:
        if self.max_backoff and not 0 < (self.backoff or 0) <= self.max_backoff:
            raise Misplaced(("max_backoff",), "give a `backoff` too, and none longer than this")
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
        if self.exchange and not kind.has_exchanges:
            cause = f"{kind.title} has no exchanges: every consumer of a `queue` gets each message"
            raise Misplaced(("exchange",), cause)
        if self.qos not in kind.qos_levels:
            raise Misplaced(("qos",), f"{kind.title} has no QoS {self.qos}; it is MQTT's")
        if getattr(self, "window", 0) > kind.max_window:
            raise Misplaced(("window",), f"on {kind.title} the limit is {kind.max_window:,}")

    def check_company(self, cluster: Cluster, workloads: Sequence[Workload]) -> None:
        self.check_exchange(workloads)
        if self.tls is False and cluster.tls:
            raise Misplaced(("tls",), "with `cluster.tls: true` the brokers take only TLS")
        if self.tls and not cluster.tls:
            try:
                cluster.model_copy(update={"tls": True}).behaviour.check_settings()
            except Misplaced as refusal:
                raise Misplaced(("tls",), str(refusal)) from None
            raise Misplaced(("tls",), "the brokers take no TLS; set `cluster.tls: true`")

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
        queue, exchange = self.queue, self.planned_exchange(stage.workloads)
        if exchange:
            exchanges.record(exchange, stage.events)
            queue = self.bound_queue or self.key or ""
        if role == "consumer" or (self.qos and not exchange):  # No session keeps QoS 0.
            stage.queues.add(queue)
        backoff = None
        if self.backoff:
            backoff = Backoff(self.backoff, self.max_backoff or self.backoff, stage.seed)
        workers = Workers(stage)
        for index, host in enumerate(self.host_names):
            plan = Plan(
                role,
                host,
                queue,
                clients[index :: len(self.host_names)],
                window,
                size,
                # Where the queue is known to exist, a declare could only hang or fail for want
                # of a leader, and add to the outage of a rival that is otherwise ready.
                redeclare=not stage.shared_queues,
                timeout_s=1 + _TIMEOUT_PER_CLIENT_S * self.count,
                qos=self.qos,
                exchange=exchange,
                keepalive_s=int(self.keepalive or 0),
                backoff=backoff,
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
        if self.exchange and self.queue != DEFAULT_QUEUE:
            raise Misplaced(("queue",), "the `exchange` chooses the queues; give a `key` instead")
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

    @property
    def bound_queue(self) -> str:
        return self.queue

    def prepare(self, stage: Stage) -> Activity:
        return self._launch(stage, "consumer", self._clients(stage), self.prefetch)
