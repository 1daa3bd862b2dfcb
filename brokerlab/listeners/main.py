"""`brokerlab listener`: check the config, then run until a signal says to stop."""

import asyncio
import gc
import signal
from contextlib import closing, suppress
from pathlib import Path

from brokerlab.formats import documents
from brokerlab.formats.channel import tls_context
from brokerlab.formats.errors import BadInput, CannotRun
from brokerlab.formats.events.log import EventLog
from brokerlab.formats.listener_config import ListenerConfig
from brokerlab.listeners.amqp.replica import amqp_replicas
from brokerlab.listeners.capture import admission, forwarding
from brokerlab.listeners.capture.placed_clients import PlacedClients
from brokerlab.listeners.capture.ring import Ring
from brokerlab.listeners.evidence_file import EvidenceFile
from brokerlab.listeners.listener import Listener
from brokerlab.listeners.mqtt.replica import mqtt_replicas
from brokerlab.listeners.peers.connection import READ_BUFFER_BYTES

_REPLICAS = {"amqp": amqp_replicas, "mqtt": mqtt_replicas}


def serve(path: Path) -> None:
    config = documents.load(path, ListenerConfig)
    try:
        config.state.mkdir(mode=0o700, parents=True, exist_ok=True)
        evidence_file = EvidenceFile(config.state)
        events = EventLog(config.events, f"listener-{config.broker}")
    except OSError as error:
        raise BadInput(f"{path}: {error.filename}: {error.strerror}") from None
    # Replication makes many short-lived objects and no cycles.
    gc.freeze()
    gc.set_threshold(50_000)
    with closing(events), suppress(asyncio.CancelledError):
        asyncio.run(_run(config, evidence_file, events))


async def _run(config: ListenerConfig, evidence_file: EvidenceFile, events: EventLog) -> None:
    task = asyncio.current_task()
    assert task
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    tls, tasks = tls_context(config.credentials, server=True), asyncio.TaskGroup()
    new_replica, address = (
        _REPLICAS[config.protocol](config),
        config.brokers[config.broker].listener,
    )
    with (
        closing(Ring(config.interface, config.virtual_ip, config.port)) as capture,
        closing(PlacedClients(config)) as placed,
        admission.installed(config),
        forwarding.installed(config),
    ):
        listener = Listener(config, new_replica, capture, placed, evidence_file, events, tasks)
        try:
            server = await asyncio.start_server(
                listener.peer_server.attend, *address, ssl=tls, limit=READ_BUFFER_BYTES
            )
        except OSError as error:
            raise CannotRun(f"cannot listen on {address}: {error.strerror}") from None
        with closing(server):
            async with tasks:
                listener.start()
