"""Prometheus metrics: counts of the controller's events, and what `brokerlab status` shows."""

import asyncio
from collections.abc import Callable, Iterator
from datetime import UTC, datetime

from prometheus_client import CollectorRegistry, Counter, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from brokerlab.controller_apps.admin.requests import TIMEOUT_S, BrokerStatus, Reply
from brokerlab.formats.events.controller import BrokerEvicted, ControllerEvent
from brokerlab.formats.events.log import EventLog

_BROKER_GAUGES: dict[str, tuple[str, Callable[[BrokerStatus], float | None]]] = {
    "serving": ("1 while it takes new clients", lambda b: b.standing == "serving"),
    "in_sync": ("1 while its copy is complete", lambda b: b.in_sync),
    "connections": ("Open connections", lambda b: b.connections),
    "lag_seconds": ("Replay lag", lambda b: None if b.lag_ms is None else b.lag_ms / 1000),
    "spooled_bytes": ("Feed waiting on its listener's disk", lambda b: b.spooled_bytes),
}


class Metrics(Collector):
    def __init__(self, events: EventLog) -> None:
        self._events = events
        self._loop = asyncio.get_running_loop()
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self._counts = Counter("brokerlab_events", "Events", ["event"], registry=self.registry)
        self._evictions = Counter(
            "brokerlab_evictions", "Evictions", ["broker", "cause"], registry=self.registry
        )

    def emit(self, event: ControllerEvent) -> None:
        """Log an event and count it."""
        event.time = datetime.now(UTC).isoformat(timespec="milliseconds")
        self._events.write(event)
        self._counts.labels(event.tag()).inc()
        if isinstance(event, BrokerEvicted):
            self._evictions.labels(event.broker, event.cause).inc()

    def watch(self, status: Callable[[], Reply]) -> None:
        self._status = status
        self.registry.register(self)

    async def _snapshot(self) -> Reply:
        return self._status()

    def collect(self) -> Iterator[Metric]:
        """Runs in the HTTP server's thread."""
        now = asyncio.run_coroutine_threadsafe(self._snapshot(), self._loop).result(TIMEOUT_S)
        yield GaugeMetricFamily("brokerlab_active", "1 on the master", now.active)
        yield GaugeMetricFamily("brokerlab_switches", "Switches mastered", now.switches)
        yield GaugeMetricFamily("brokerlab_links", "Working links between switches", now.links)
        yield GaugeMetricFamily(
            "brokerlab_unreplicated_queues", "Streams and plugins' queues", len(now.unreplicated)
        )
        for name, (text, read) in _BROKER_GAUGES.items():
            gauge = GaugeMetricFamily(f"brokerlab_broker_{name}", text, labels=["broker"])
            for broker in now.brokers:
                if (value := read(broker)) is not None:
                    gauge.add_metric([broker.name], value)
            yield gauge
        traffic = CounterMetricFamily("brokerlab_broker_bytes", "Client traffic", labels=["broker"])
        for broker in now.brokers:
            traffic.add_metric([broker.name], broker.bytes)
        yield traffic
