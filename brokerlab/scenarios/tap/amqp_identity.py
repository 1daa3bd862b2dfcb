"""What tells one AMQP message from another on the wire, for the tap and for built-in clients."""

from functools import lru_cache
from typing import Any, NamedTuple

from brokerlab.formats import operations
from brokerlab.formats.events import amqp
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.message import BROKER_WRITTEN, DIRECT_REPLY, Message, properties

_BROKERS_EXCHANGES = (b"amq.rabbitmq.log", b"amq.rabbitmq.trace", b"amq.rabbitmq.event")
_PERSISTENT = 2
_MARKED = ("content_type", "content_encoding", "priority", "timestamp", "type", "app_id")
_VALUE_START = 5
"""A string, array or table in a header follows its type and its length."""


class Properties(NamedTuple):
    message_id: bytes = b""
    label: int = 0
    ttl_ms: int | None = None
    headers: bytes = b""
    is_persistent: bool = False
    reply_to: bytes = b""
    mark: int = 0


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
        mark=0 if ids[0] else _mark_of_properties(found),
    )


def _mark_of_properties(found: dict[str, Any]) -> int:
    try:
        headers = codec.table(found.get("headers", b""))
    except (codec.Malformed, RecursionError, LookupError):
        return 0
    if b"timestamp_in_ms" in headers:
        return 0  # the broker sets timestamps, and may have given it another message's
    own = sorted(
        (name, value)
        for name, value in headers.items()
        if name != b"CC" and not name.startswith(BROKER_WRITTEN)
    )
    text = repr((own, [found.get(name) for name in _MARKED]))
    return _short_hash(text.encode(), amqp.PROPERTY_BITS)


def mark(message: Message) -> int:
    """What else can differ between equal messages: their properties and their routing keys."""
    found = read_properties(message.properties)
    if not found.mark:
        return 0
    key = 0 if b"x-death" in found.headers else _short_hash(message.routing_key, amqp.KEY_BITS)
    return found.mark << amqp.KEY_BITS | key


@lru_cache(maxsize=256)
def _short_hash(text: bytes, bits: int) -> int:
    """Never 0."""
    return 1 + operations.digest(text) % ((1 << bits) - 1)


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
    return bits | mark(message) << amqp.MARK_SHIFT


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
