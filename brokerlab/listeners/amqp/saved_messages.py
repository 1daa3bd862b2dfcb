"""A file of a broker's waiting messages: writing it, and publishing it again.

Each line is a JSON object. A queue's line comes before its messages, and bytes are in base64.
"""

import asyncio
from collections.abc import Iterable
from typing import IO, Literal
from urllib.parse import unquote, urlsplit

import msgspec

from brokerlab.formats.errors import BadInput, CannotRun
from brokerlab.listeners.amqp.connection import Address
from brokerlab.listeners.amqp.held_messages import CHANNEL_LOAD, HeldMessages, as_published
from brokerlab.listeners.amqp.local_broker import LocalBroker
from brokerlab.listeners.amqp.local_copy import LocalCopy
from brokerlab.listeners.amqp.queue_writer import QueueWriter
from brokerlab.listeners.replica import Diverged
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.codec import M
from brokerlab.protocols.amqp.events import Queue
from brokerlab.protocols.amqp.message import SERVER_NAMED, Message

EXCHANGE = b"brokerlab.republish"
RENAMED = b"brokerlab."
"""Put before the name of a server-named queue that is gone, since no client may declare that."""
_PORTS = {"amqp": 5672, "amqps": 5671}


class SavedQueue(msgspec.Struct, tag="amqp-queue", tag_field="kind"):
    version: Literal[1]
    vhost: str
    name: str
    flags: int
    arguments: bytes


class SavedMessage(msgspec.Struct, tag="amqp-message", tag_field="kind"):
    exchange: str
    routing_key: bytes
    properties: bytes
    body: bytes


async def save(copy: LocalCopy, file: IO[bytes]) -> int:
    saved = 0
    for queue, declared in list(copy.catalog.definitions.queues.items()):
        settings, held, count = await copy.settings(queue), HeldMessages(copy, queue), 0
        names, table = (queue.vhost.decode(), queue.name.decode()), declared.arguments
        heading = SavedQueue(1, *names, declared.flags, codec.pack_table(table))
        try:
            async for batch in held.read_ready():
                lines: list[msgspec.Struct] = [heading] if batch and not count else []
                for one in (as_published(got.message, settings) for _, got in batch):
                    exchange = one.exchange.decode(errors="replace")
                    lines.append(SavedMessage(exchange, one.routing_key, one.properties, one.body))
                file.write(msgspec.json.Encoder().encode_lines(lines))
                count += len(batch)
        finally:
            await copy.broker.finish(held.put_all_back())
        saved += count
    return saved


def republish(lines: Iterable[bytes | str], url: str) -> int:
    """Publish saved messages to their queues, with confirms, and return how many.

    A queue that is gone is declared. The URL's vhost is ignored: each queue names its own.
    Raises BadInput before anything is published, or CannotRun.
    """
    try:
        parts = urlsplit(url)
        usual_port = _PORTS[parts.scheme]
        port = parts.port or usual_port
        address = Address(parts.hostname or "localhost", port, parts.scheme == "amqps")
    except (KeyError, ValueError):
        raise BadInput("these are AMQP messages: give a URL as amqp://USER:PASSWORD@HOST") from None
    account = unquote(parts.username or "guest"), unquote(parts.password or "guest")
    return asyncio.run(_publish(_parse(lines), address, account))


def _parse(lines: Iterable[bytes | str]) -> list[tuple[SavedQueue, list[Message]]]:
    queues: list[tuple[SavedQueue, list[Message]]] = []
    decoder = msgspec.json.Decoder(SavedQueue | SavedMessage)
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            saved = decoder.decode(line)
        except msgspec.DecodeError as error:
            raise BadInput(f"line {number}: not a saved AMQP message or queue: {error}") from None
        if isinstance(saved, SavedQueue):
            queues.append((saved, []))
        elif not queues:
            raise BadInput(f"line {number}: a message comes before any queue")
        elif len(saved.properties) < 2 or len(saved.routing_key) > 255:
            raise BadInput(f"line {number}: the properties or the routing key are damaged")
        else:
            fields = saved.routing_key, saved.properties, saved.body
            queues[-1][1].append(Message(saved.exchange.encode(), *fields))
    return queues


async def _publish(
    queues: list[tuple[SavedQueue, list[Message]]], address: Address, account: tuple[str, str]
) -> int:
    broker, published = LocalBroker(address, account, blocked=lambda reason: None), 0
    writer = QueueWriter(broker, lambda *_: False, EXCHANGE)
    try:
        for saved, messages in queues:
            queue = await _ensure(broker, saved)
            for start in range(0, len(messages), CHANNEL_LOAD):
                batch = messages[start : start + CHANNEL_LOAD]
                refused = await writer.write(queue, batch)
                published += len(batch) - len(refused)
                if refused:
                    raise Diverged(f"queue {saved.name!r} refused {len(refused)} messages")
    except Diverged as error:
        raise CannotRun(f"republishing stopped after {published} messages: {error}") from None
    finally:
        await broker.closed()
    return published


async def _ensure(broker: LocalBroker, saved: SavedQueue) -> Queue:
    queue = Queue(saved.vhost.encode(), saved.name.encode())
    if await broker.count(queue) is None:
        if queue.name.startswith(SERVER_NAMED):
            queue = Queue(queue.vhost, RENAMED + queue.name)
        declare = codec.encode(M.QUEUE_DECLARE, 0, queue.name, saved.flags, saved.arguments)
        await broker.call(queue.vhost, declare)
    return queue
