"""`brokerlab controller CONFIG`."""

import asyncio
import contextlib
import gc
import logging
import signal
import socket
import ssl
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from prometheus_client import start_http_server

from brokerlab.controller_apps import app
from brokerlab.controller_apps.admin.commands import Admin
from brokerlab.controller_apps.admin.listeners import Listeners
from brokerlab.controller_apps.admin.metrics import Metrics
from brokerlab.controller_apps.handover.app import HandoverApp
from brokerlab.controller_apps.openflow.datapaths import HANDSHAKE_S, SwitchConnection
from brokerlab.controller_apps.ryu_apps import loader
from brokerlab.controller_apps.switch_connections import SwitchConnections
from brokerlab.controller_apps.virtual_ip import policies
from brokerlab.formats import channel, documents
from brokerlab.formats.control import MAX_MESSAGE_BYTES
from brokerlab.formats.controller_config import ControllerConfig
from brokerlab.formats.errors import BadInput, CannotRun
from brokerlab.formats.events.controller import ControllerReady
from brokerlab.formats.events.log import EventLog

_BACKLOG = 1024


def check(path: Path) -> None:
    """Raise what `serve` would of the file and of those that it names, and start nothing."""
    _prepare(documents.load(path, ControllerConfig))


def serve(path: Path) -> None:
    """Run until SIGINT or SIGTERM. The switches keep their rules, and their open connections."""
    config = documents.load(path, ControllerConfig)
    try:
        events = EventLog(config.events, config.name)
    except OSError as error:
        raise BadInput(f"{path}: events: {config.events}: {error.strerror}") from None
    # What apps log goes where ryu-manager's users look for it, and apart from our events.
    logging.basicConfig(stream=sys.stdout, level=logging.INFO, format="%(message)s")
    # While another app's thread computes, ours would otherwise wait 5 ms for each turn.
    sys.setswitchinterval(0.0005)
    asyncio.run(_run(config, events))


@contextlib.contextmanager
def _listening(key: str, address: channel.Endpoint) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise CannotRun(f"cannot listen on {address} ({cause}); change `{key}`") from None


def _listen(key: str, address: channel.Endpoint) -> socket.socket:
    with _listening(key, address):
        return socket.create_server(address, backlog=_BACKLOG)


class _Prepared(NamedTuple):
    policy: policies.Policy
    apps: list[tuple[type, dict[str, object]]]
    switch_context: ssl.SSLContext | None
    cluster_context: ssl.SSLContext | None


def _prepare(config: ControllerConfig) -> _Prepared:
    cluster, credentials = config.cluster, config.credentials
    return _Prepared(
        policies.load(cluster.policy, cluster.options) if cluster else policies.Primary(),
        loader.load(config.apps),
        app.switch_context(config.tls) if config.tls else None,
        channel.tls_context(credentials, server=True) if credentials else None,
    )


async def _run(config: ControllerConfig, events: EventLog) -> None:
    loop, cluster = asyncio.get_running_loop(), config.cluster
    ended: asyncio.Future[None] = loop.create_future()

    def end(failure: dict[str, Any] | None = None) -> None:
        # Logic that has raised may hold half a decision. A new process starts from the switches.
        if failure and not ended.done():
            ended.set_exception(failure.get("exception") or RuntimeError(failure["message"]))
        elif not ended.done():
            ended.set_result(None)

    def failed(_: object, failure: dict[str, Any]) -> None:
        if not isinstance(failure.get("exception"), OSError):  # a peer that went away
            end(failure)

    loop.set_exception_handler(failed)
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, end)
    policy, others, switch_context, context = _prepare(config)
    metrics = Metrics(events)
    if config.handover:
        others.append((HandoverApp, {"config": config.handover, "emit": events.write}))
    sessions = SwitchConnections(config, policy, metrics.emit)
    admin = Admin(config.name, sessions, metrics.emit)
    metrics.watch(admin.status)
    async with contextlib.AsyncExitStack() as stack:
        if context:
            services = [("admin", config.admin, admin.serve)]
            if cluster and cluster.has_listeners:
                services.append(
                    ("listeners", config.listeners, Listeners(sessions, metrics.emit).serve)
                )
            for key, address, talk in services:
                server = await asyncio.start_server(
                    talk, sock=_listen(key, address), ssl=context, limit=MAX_MESSAGE_BYTES
                )
                stack.callback(server.close)
        with _listening("metrics", config.metrics):
            start_http_server(config.metrics.port, config.metrics.host, metrics.registry)
        app.start(sessions, others)
        if rest := loader.rest_interface():
            rest.serve(_listen("rest", config.rest))
        server = await loop.create_server(
            SwitchConnection,
            sock=_listen("openflow", config.openflow),
            backlog=_BACKLOG,
            ssl=switch_context,
            ssl_handshake_timeout=HANDSHAKE_S if switch_context else None,
        )
        stack.callback(server.close)
        gc.freeze()  # or each full collection walks every module, in the middle of a failover
        stack.callback(sessions.stop)
        metrics.emit(ControllerReady())
        await ended
