"""What a broker's definitions file creates, in the form in which clients would have declared it."""

from pathlib import Path
from typing import Any

from pika.data import encode_table
from pika.exceptions import AMQPError

from brokerlab.brokers import definitions as files
from brokerlab.listeners.amqp.definitions import Binding, Definitions
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.codec import M


def _arguments(entry: dict[str, Any]) -> bytes:
    pieces: list[bytes] = []
    encode_table(pieces, dict(sorted((entry.get("arguments") or {}).items())))
    return b"".join(pieces)[4:]


def _bits(entry: dict[str, Any], **bits: int) -> int:
    return sum(bit for key, bit in bits.items() if entry.get(key))


def seeds(path: Path) -> Definitions:
    """Raises ValueError with the file, the place and the cause."""
    found, file = Definitions(), files.read(path).model_dump()
    for section in ("exchanges", "queues", "bindings"):
        for number, entry in enumerate(file[section]):
            try:
                _add(found, section, entry)
            except KeyError as error:
                raise ValueError(f"{path}: {section}.{number}: {error} is missing") from None
            except (AMQPError, AttributeError, OverflowError) as error:
                raise ValueError(f"{path}: {section}.{number}: {error!r}") from None
    return found


def _add(found: Definitions, section: str, entry: dict[str, Any]) -> None:
    vhost, arguments = entry["vhost"].encode(), _arguments(entry)
    if section == "bindings":
        source, destination = entry["source"].encode(), entry["destination"].encode()
        key, to_queue = entry.get("routing_key", "").encode(), entry["destination_type"] == "queue"
        if source:
            found.bind(Binding(vhost, source, destination, to_queue, key, arguments))
        return
    name = entry["name"].encode()
    if section == "queues":
        flags = _bits(entry, durable=2, auto_delete=8)
        found.apply(vhost, codec.encode(M.QUEUE_DECLARE, 0, name, flags, arguments))
    elif name:
        kind, flags = entry["type"].encode(), _bits(entry, durable=2, auto_delete=4, internal=8)
        found.apply(vhost, codec.encode(M.EXCHANGE_DECLARE, 0, name, kind, flags, arguments))
