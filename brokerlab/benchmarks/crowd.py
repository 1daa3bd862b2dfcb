"""Thousands of AMQP clients on one host, which connect, lose their broker together and leave."""

import asyncio
import gc
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from brokerlab.brokers import rabbitmq
from brokerlab.controller_apps.openflow.tables import Tables
from brokerlab.formats.controller_config import ControllerConfig
from brokerlab.formats.events.controller import BrokerEvicted
from brokerlab.scenarios.clients.amqp import AmqpConnection
from brokerlab.scenarios.clients.roles import RETRY_S
from brokerlab.testbed.lab import Lab
from brokerlab.topologies.kinds import star

AT_ONCE = 50
LOGIN_TIMEOUT_S = 30
GIVE_UP_S = 120
RULES_WAIT_S = 45
"""Longer than the controller takes to check on connections whose end it may have missed."""


@dataclass(frozen=True)
class Figures:
    greetings_per_s: float
    logins_per_s: float
    told_s: float
    back_s: float
    rules_open: int | None
    rules_left: int | None
    evictions: int | None


def measure(settings: Mapping[str, Any], count: int) -> Figures:
    """Takes over its process, as any lab does."""
    with Lab(star(clients=1, brokers=3), **settings) as lab, lab.inside("h1"):
        gc.freeze()
        return asyncio.run(asyncio.wait_for(_crowd(lab, count), GIVE_UP_S + RULES_WAIT_S))


async def _per_second(count: int, task: Callable[[], Awaitable[None]]) -> float:
    turns, start = iter(range(count)), time.monotonic()

    async def work() -> None:
        for _ in turns:
            await task()

    await asyncio.gather(*(work() for _ in range(AT_ONCE)))
    return count / (time.monotonic() - start)


async def _log_in(url: str) -> AmqpConnection:
    while True:
        connection = AmqpConnection(LOGIN_TIMEOUT_S)
        try:
            await connection.open(url)
            return connection
        except OSError:
            connection.abort("gave up")
            await asyncio.sleep(RETRY_S)


def _rules(lab: Lab) -> int:
    table = Tables.starting_at(ControllerConfig().first_table).lookup
    return len(lab.network.ovs.ofctl("dump-flows", "s1", f"table={table}").splitlines()[1:])


async def _crowd(lab: Lab, count: int) -> Figures:
    connections: list[AmqpConnection] = []
    ours = lab.cluster.behaviour.has_virtual_ip

    async def greet() -> None:
        reader, writer = await asyncio.open_connection(lab.address, rabbitmq.PORT)
        writer.write(rabbitmq.GREETING)
        await reader.readexactly(1)
        writer.transport.abort()

    async def join() -> None:
        connections.append(await _log_in(lab.url))

    async def fail_over(connection: AmqpConnection) -> tuple[float, AmqpConnection, float]:
        await connection.ended
        return time.monotonic(), await _log_in(lab.url), time.monotonic()

    greetings_per_s = await _per_second(count, greet)
    await asyncio.sleep(2)
    logins_per_s = await _per_second(count, join)
    await asyncio.sleep(2)
    rules_open = _rules(lab) if ours else None
    with lab.inside(None):
        start = lab.inject("link-down", "broker-of:h1").t / 1e9
    told, again, back = zip(*await asyncio.gather(*map(fail_over, connections)), strict=True)
    await asyncio.gather(*(connection.close() for connection in again))
    deadline = time.monotonic() + RULES_WAIT_S
    while ours and _rules(lab) and time.monotonic() < deadline:
        await asyncio.sleep(0.5)
    return Figures(
        greetings_per_s,
        logins_per_s,
        max(told) - start,
        max(back) - start,
        rules_open,
        _rules(lab) if ours else None,
        len(lab.journal.events(BrokerEvicted)) if ours else None,
    )
