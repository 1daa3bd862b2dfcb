"""How long a rejoin takes with a backlog, against publishing that backlog to one plain broker."""

import asyncio
import shutil
import time
import warnings
from pathlib import Path

import pika
from pydantic import Field

from brokerlab.benchmarks.shipped import say
from brokerlab.benchmarks.timed_rejoin import TARGET_RATIO, cut_off, ratios, time_rejoin
from brokerlab.formats.documents import Model
from brokerlab.formats.errors import CannotRun
from brokerlab.listeners.amqp.connection import Address
from brokerlab.listeners.amqp.local_broker import LocalBroker
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.channel_state import DURABLE
from brokerlab.protocols.amqp.codec import M
from brokerlab.protocols.amqp.events import Queue
from brokerlab.protocols.amqp.message import Message
from brokerlab.reports.page import Section
from brokerlab.testbed.host import requirements
from brokerlab.testbed.lab import Lab
from brokerlab.topologies.kinds import star

WINDOW = 2000
QUEUE = Queue(b"/", b"backlog")
_PERSISTENT = b"\x10\x00\x02"
METHOD = (
    "Persistent messages are published to a durable queue of a lone broker in two ways: by pika, "
    "with no confirms, until the queue holds them all; and as prepared frames with up to "
    f"{WINDOW:,} unconfirmed, which only the broker limits. As many are then published through the "
    "virtual IP while the second of two brokers is cut off. The rejoin lasts from that broker's "
    "`joining` to its `serving`, and its queue is then counted. The target is at most "
    f"{TARGET_RATIO} times the publishing."
)


class Settings(Model):
    messages: int | None = Field(default=None, ge=1)
    size: int = Field(default=256, ge=16)
    """Of a body, in bytes."""


def run(out: Path, quick: bool, settings: Settings) -> list[Section]:
    requirements.demand(requirements.NETWORK)
    count = settings.messages or (20_000 if quick else 200_000)
    for name in ("plain", "cluster"):
        shutil.rmtree(out / name, ignore_errors=True)
    say(f"publishing {count:,} messages to one plain broker")
    with Lab(star(clients=1, brokers=1), mode="single", folder=out / "plain") as lab:
        baselines = {"pika": _fill_with_pika(lab, count, settings.size)}
        baselines["prepared frames"] = _fill(lab, count, settings.size)
    say("rejoining with as many")
    with Lab(star(clients=1, brokers=2), folder=out / "cluster") as lab:
        rejoin_s, copied = _rejoin(lab, count, settings.size)
    if copied != count:
        raise CannotRun(f"the joiner holds {copied} of {count} messages")
    table = ratios("Backlog", count, baselines, rejoin_s)
    return [Section("Rejoin with a backlog", METHOD, tables=[table])]


def _rejoin(lab: Lab, count: int, size: int) -> tuple[float, int | None]:
    cut = cut_off(lab, "b2")
    _fill(lab, count, size)
    lab.settle()
    rejoin_s = time_rejoin(lab, cut)
    with lab.inside("b2"):
        copied = asyncio.run(_count(_broker(lab, "127.0.0.1")))
    return rejoin_s, copied


def _broker(lab: Lab, host: str) -> LocalBroker:
    return LocalBroker(Address(host, lab.port), (lab.login.user, lab.login.password), say)


def _body(number: int, size: int) -> bytes:
    return str(number).encode().ljust(size)


def _fill_with_pika(lab: Lab, count: int, size: int) -> float:
    """The queue is deleted afterwards."""
    with lab.inside("h1"), warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        connection = pika.BlockingConnection(pika.URLParameters(lab.url))
    with connection:
        channel, queue = connection.channel(), QUEUE.name.decode()
        persistent = pika.BasicProperties(delivery_mode=2)
        channel.queue_declare(queue, durable=True)
        started = time.monotonic()
        for number in range(count):
            channel.basic_publish("", queue, _body(number, size), persistent)
        while channel.queue_declare(queue, passive=True).method.message_count != count:
            connection.sleep(0.01)
        took_s = time.monotonic() - started
        channel.queue_delete(queue)
    return took_s


def _fill(lab: Lab, count: int, size: int) -> float:
    with lab.inside("h1"):
        return asyncio.run(_publish(_broker(lab, lab.address), count, size))


async def _publish(broker: LocalBroker, count: int, size: int) -> float:
    await broker.call(QUEUE.vhost, codec.encode(M.QUEUE_DECLARE, 0, QUEUE.name, DURABLE, b""))
    channel = await broker.confirming_channel(broker.admin(QUEUE.vhost))
    started = time.monotonic()
    for number in range(count):
        channel.publish(b"", QUEUE.name, Message(b"", QUEUE.name, _PERSISTENT, _body(number, size)))
        if len(channel.unconfirmed) >= WINDOW:
            await channel.confirmed(but=WINDOW // 2)
    await channel.confirmed()
    took_s = time.monotonic() - started
    await broker.closed()
    return took_s


async def _count(broker: LocalBroker) -> int | None:
    count = await broker.count(QUEUE)
    await broker.closed()
    return count.ready if count else None
