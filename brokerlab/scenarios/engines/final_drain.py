"""What the brokers are asked once the load is over: their queues' contents, and their counts."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import NamedTuple
from urllib.parse import quote

from brokerlab.brokers import definitions
from brokerlab.formats.events import amqp
from brokerlab.formats.events.clients import ClientStarted
from brokerlab.formats.events.controller import BrokerJoinFailed, BrokerJoining, BrokerServing
from brokerlab.formats.events.log import EventReader, header
from brokerlab.formats.events.run import BrokerCount, FaultInjected
from brokerlab.formats.operations import Recorder
from brokerlab.scenarios.checkers.fates.amqp.account import needs_routing, topology_of
from brokerlab.scenarios.checkers.reach import isolated, named_by
from brokerlab.scenarios.clients.drain import Drain, DrainedQueue
from brokerlab.scenarios.engines import mqtt_sessions
from brokerlab.scenarios.history import History
from brokerlab.scenarios.tap.amqp_arguments import from_definitions
from brokerlab.scenarios.workloads.base import Stage
from brokerlab.testbed.components.brokers import Brokers

_LINGER_S = 30
"""A broker that was cut off learns of its dead clients only when TCP next retransmits, and a
RabbitMQ cluster counts a lost node's consumers until it gives that node up."""
_CLOSING_S = 2
"""Any other has only to finish closing the connections of the programs that were stopped."""
_PUT_BACK_S = 2.0
"""For a donor to return the messages that it held for a rejoin that failed."""


def is_needed(stage: Stage) -> bool:
    """Whether any client may have left a message with the brokers."""
    clients = stage.lab.journal.events(ClientStarted)
    return bool(stage.queues) or any(each.wire or each.exchange for each in clients)


def prepare(stage: Stage) -> None:
    """Before time zero: make the places where messages wait, if clients do not."""
    if (make := _STORES[stage.lab.cluster.kind.protocol].make) and stage.queues:
        make(stage, _fit_host(stage))


def drain(stage: Stage) -> None:
    _STORES[stage.lab.cluster.kind.protocol].drain(stage, _fit_host(stage))


def _fit_host(stage: Stage) -> str:
    lab, topology = stage.lab, stage.topology
    cuts = [
        each for each in lab.journal.events(FaultInjected) if not lab.faults[each.number].healed
    ]
    unfit = isolated(topology.graph, topology.brokers, cuts)
    unfit |= {name for fault in lab.faults for name in fault.stops}
    unfit |= {name for fault in cuts if fault.apart for name in named_by(fault)}
    hosts = topology.named("client", "gateway")
    return next((host for host in hosts if host not in unfit), hosts[0])


def _drain_queues(stage: Stage, host: str) -> None:
    lab, cluster = stage.lab, stage.lab.cluster
    brokers = max(len(lab.serving()), 1) if cluster.has_separate_queues else 1
    may_linger = any(fault.healed or cluster.is_clustered for fault in lab.faults)
    _record_definitions(stage)
    history = _declarations(stage)
    for vhost, queues in _queues(stage, history).items():
        job = Drain(
            url=lab.url.replace("/%2F", f"/{quote(vhost, safe='')}"),
            ca=lab.tls.ca if lab.tls else None,
            host=host,
            queues=queues,
            numbers=stage.client_numbers(brokers),
            recorder=Recorder(stage.events),
            records_routes=needs_routing(history),
            linger_s=_LINGER_S if may_linger else _CLOSING_S,
            was_rejoining=partial(_was_rejoining, stage),
        )
        with lab.inside(host):
            asyncio.run(job.run())


def _was_rejoining(stage: Stage, since: float) -> bool:
    journal = stage.lab.journal
    ends = [(end.broker, end.t, 0.0) for end in journal.events(BrokerServing)]
    ends += [(end.broker, end.t, _PUT_BACK_S) for end in journal.events(BrokerJoinFailed)]
    latest = {join.broker: join for join in journal.events(BrokerJoining) if join.donor}
    return not all(
        any(name == broker and join.t < t < (since - wait_s) * 1e9 for name, t, wait_s in ends)
        for broker, join in latest.items()
    )


def _record_definitions(stage: Stage) -> None:
    """Put into the history what the brokers held before any program connected."""
    cluster = stage.lab.cluster
    if cluster.definitions:
        for event in from_definitions(definitions.read(cluster.definitions)):
            stage.events.write(event, 0)
    if cluster.is_clustered:
        stage.events.write(amqp.DefaultQueueType(None, cluster.queue_type), 0)


def _declarations(stage: Stage) -> History:
    """The part of the history so far that says which queues there are."""
    tags = {amqp.DefaultQueueType.tag(), *(kind.tag() for kind in amqp.DECLARATIONS)}
    lines = EventReader(stage.lab.history).lines()
    return History(line for line in lines if b'"amqp-' in line and header(line).event in tags)


def _queues(stage: Stage, history: History) -> dict[str, list[DrainedQueue]]:
    """By vhost: every queue that was ever seen, since a broker may have missed its end."""
    topology = topology_of(history, history.last)
    for name in sorted(stage.queues):
        topology.queue("/", name)
    found: dict[str, list[DrainedQueue]] = {"/": []}
    for queue, label in zip(topology.queues.values(), topology.names(), strict=True):
        if queue.name and queue.name != amqp.DIRECT_REPLY:
            is_stream = queue.settings.queue_type == "stream"
            found.setdefault(queue.vhost, []).append(DrainedQueue(queue.name, label, is_stream))
    for vhost, name in _addressed(history):
        if name and name != amqp.DIRECT_REPLY and (vhost, name) not in topology.queues:
            found.setdefault(vhost, []).append(DrainedQueue(name, name, unseen_in=vhost))
    return found


def _addressed(history: History) -> list[tuple[str, str]]:
    """The names that were published to by the default exchange. Any may be a queue."""
    routes = (route for event in history.events(amqp.Routes) for route in event.routes)
    return sorted({(each.vhost, key) for each in routes if not each.exchange for key in each.keys})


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
            stage.events.write(BrokerCount(broker, count))
