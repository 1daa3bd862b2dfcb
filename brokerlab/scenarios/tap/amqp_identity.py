"""What tells one AMQP message from another on the wire, for the tap and for built-in clients."""

from functools import lru_cache
from typing import NamedTuple

from brokerlab.formats import operations
from brokerlab.formats.events import amqp
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.message import DIRECT_REPLY, Message, properties

_BROKERS_EXCHANGES = (b"amq.rabbitmq.log", b"amq.rabbitmq.trace", b"amq.rabbitmq.event")
_PERSISTENT = 2
_VALUE_START = 5
"""A string, array or table in a header follows its type and its length."""


class Properties(NamedTuple):
    message_id: bytes = b""
    label: int = 0
    ttl_ms: int | None = None
    headers: bytes = b""
    is_persistent: bool = False
    reply_to: bytes = b""


@lru_cache(maxsize=256)
def read_properties(encoded: bytes) -> Properties:
    try:
        found = properties(encoded)
    except codec.Malformed:
        return Properties()  # the broker closes the connection, and routes nothing
    ids = found.get("message_id", b""), found.get("correlation_id", b"")
    expiration = found.get("expiration", b"").removeprefix(b"+")
    return Properties(
        message_id=ids[0],
        label=_hash(b"\0".join(ids)) if any(ids) else 0,
        ttl_ms=min(int(expiration), 1 << 40) if expiration.isdigit() else None,
        headers=found.get("headers", b""),
        is_persistent=found.get("delivery_mode") == _PERSISTENT,
        reply_to=found.get("reply_to", b""),
    )


def identity(message: Message) -> tuple[int, int]:
    """Its checksum and label, which stay the same wherever the broker moves it."""
    checksum = operations.checksum(message.body)
    if checksum < 0:
        return checksum, 0
    return checksum, read_properties(message.properties).label ^ addressee(message)


def addressee(message: Message) -> int:
    """The address that a direct reply is sent to, and 0 for any other message."""
    return 0 if message.exchange else reply_address(message.routing_key)


def reply_address(name: bytes) -> int:
    """A hash of the name by which a broker knows one caller, or 0 if this is no such name."""
    return _hash(name) if name.startswith(DIRECT_REPLY) else 0


def flags(message: Message, redelivered: bool) -> int:
    found = read_properties(message.properties)
    bits = amqp.trait_flags(found.ttl_ms, _was_moved_by_broker(found.headers))
    if redelivered:
        bits |= amqp.Flag.REDELIVERED.value
    if message.exchange in _BROKERS_EXCHANGES:
        bits |= amqp.Flag.BROKERS_OWN.value
    return bits


def _was_moved_by_broker(headers: bytes) -> bool:
    """Whether a TTL or a limit last dead-lettered it. The latest entry of `x-death` is first."""
    if b"x-death" not in headers:
        return False
    try:
        latest = codec.array(codec.table(headers)[b"x-death"][_VALUE_START:])[0]
        return codec.table(latest[_VALUE_START:])[b"reason"][_VALUE_START:] != b"rejected"
    except (codec.Malformed, RecursionError, LookupError):
        return False  # a header of the program's own


def _hash(text: bytes) -> int:
    return operations.digest(text) >> 15
