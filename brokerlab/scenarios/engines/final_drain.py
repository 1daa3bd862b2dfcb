"""What the brokers are asked once the load is over: their queues' contents, and their counts."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import quote

from brokerlab.brokers import definitions
from brokerlab.formats.operations import Recorder
from brokerlab.scenarios.checkers.reach import isolated
from brokerlab.scenarios.clients.drain import Drain
from brokerlab.scenarios.engines import mqtt_sessions
from brokerlab.scenarios.workloads.base import Stage
from brokerlab.testbed.components.brokers import Brokers

_LINGER_S = 30
"""A broker that was cut off learns of its dead clients only when TCP next retransmits."""


def programs_queues(stage: Stage) -> dict[str, set[str]]:
    """By vhost: where messages that a user's program sent or took may have been left."""
    lab = stage.lab
    if not any(event.get("wire") for event in lab.journal.seen("client")):
        return {}
    queues: dict[str, set[str]] = defaultdict(set, {"/": set()})
    for event in lab.journal.seen("queue-seen"):
        queues[event["vhost"]].add(event["queue"])
    if path := lab.cluster.definitions:
        for queue in definitions.read(path).queues:
            queues[queue.vhost].add(queue.name)
    return queues


def prepare(stage: Stage) -> None:
    """Before time zero: make the places where messages wait, if clients do not."""
    if (make := _STORES[stage.lab.cluster.kind.protocol].make) and stage.queues:
        make(stage, _fit_host(stage))


def drain(stage: Stage) -> None:
    _STORES[stage.lab.cluster.kind.protocol].drain(stage, _fit_host(stage))


def _fit_host(stage: Stage) -> str:
    lab, topology = stage.lab, stage.topology
    cuts = [(fault.do, fault.target) for fault in lab.faults if not fault.healed]
    unfit = isolated(topology.graph, topology.brokers, cuts)
    unfit |= {name for fault in lab.faults for name in fault.stops}
    hosts = topology.named("client", "gateway")
    return next((host for host in hosts if host not in unfit), hosts[0])


def _drain_queues(stage: Stage, host: str) -> None:
    lab, cluster = stage.lab, stage.lab.cluster
    brokers = max(len(lab.serving()), 1) if cluster.has_separate_queues else 1
    for vhost, theirs in (programs_queues(stage) or {"/": set()}).items():
        ours = stage.queues if vhost == "/" else set()
        job = Drain(
            lab.url.replace("/%2F", f"/{quote(vhost, safe='')}"),
            host,
            sorted(ours),
            brokers,
            stage.client_numbers(brokers),
            Recorder(stage.events),
            sorted(theirs - ours - {""}),
            _LINGER_S if any(fault.healed for fault in lab.faults) else 0,
        )
        with lab.inside(host):
            asyncio.run(job.run())


class _Store(NamedTuple):
    make: Callable[[Stage, str], None] | None
    drain: Callable[[Stage, str], None]


_STORES = {
    "amqp": _Store(None, _drain_queues),
    "mqtt": _Store(mqtt_sessions.subscribe, mqtt_sessions.drain),
}


def ask_for_counts(stage: Stage) -> None:
    """A broker that a fault hit may have started counting anew, and is not asked."""
    struck = {fault.target for fault in stage.lab.faults}
    for broker in stage.topology.brokers:
        count = None if broker in struck else stage.lab.component(Brokers).published(broker)
        if count is not None:
            stage.events.emit("broker-count", broker=broker, published=count)
