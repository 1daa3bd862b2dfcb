"""A message, and what makes two of them the same."""

import struct
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Final, NamedTuple

from brokerlab.protocols.amqp import codec

DIRECT_REPLY: Final = b"amq.rabbitmq.reply-to"
DEAD_LETTERED: Final = b"\x07x-death"
"""A header's name, as it stands in encoded properties."""
SERVER_NAMED: Final = b"amq.gen-"

_PROPERTIES = {
    "content_type": "s",
    "content_encoding": "s",
    "headers": "S",
    "delivery_mode": "B",
    "priority": "B",
    "correlation_id": "s",
    "reply_to": "s",
    "expiration": "s",
    "message_id": "s",
    "timestamp": "Q",
    "type": "s",
    "user_id": "s",
    "app_id": "s",
    "cluster_id": "s",
}
_HEADERS_FLAG = 0x2000
_PERSISTENT = 2
_SIZED = 5
"""The type and the length, before a string, an array or a table."""
BROKER_WRITTEN = (
    *(b"BCC", b"x-death", b"x-first-death-", b"x-last-death-", b"x-delivery-count"),
    *(b"x-acquired-count", b"timestamp_in_ms", b"x-routed-by", b"x-opt-rabbitmq-"),
)


@lru_cache(maxsize=256)
def _present(flags: int) -> tuple[list[str], str]:
    names = [name for bit, name in enumerate(_PROPERTIES) if flags & 0x8000 >> bit]
    return names, "".join(_PROPERTIES[name] for name in names)


def properties(encoded: bytes) -> dict[str, Any]:
    names, layout = _present(int.from_bytes(encoded[:2]))
    values, end = codec.unpack(layout, encoded, 2)
    if end != len(encoded):
        raise codec.Malformed("bytes follow a message's properties")
    return dict(zip(names, values, strict=True))


def without_header(encoded: bytes, name: bytes) -> bytes:
    """Encoded properties without one of their headers."""
    if name not in encoded:
        return encoded
    found, flags = properties(encoded), int.from_bytes(encoded[:2])
    headers = codec.table(found.get("headers", b""))
    if headers.pop(name, None) is None:
        return encoded
    found["headers"] = codec.pack_table(headers)
    if not headers:
        del found["headers"]
        flags &= ~_HEADERS_FLAG
    return flags.to_bytes(2) + codec.pack(_present(flags)[1], *found.values())


def times_returned(encoded: bytes) -> int:
    """How often a quorum queue has had this delivery's message back."""
    headers = codec.table(properties(encoded).get("headers", b""))
    count = codec.comparable(headers.get(b"x-delivery-count", b"V"))
    return count if isinstance(count, int) else 0


def dropped_from(encoded: bytes) -> list[tuple[bytes, bytes]]:
    """By `x-death`: each queue that a TTL or a length limit made it leave, with its routing key."""
    found = []
    with suppress(codec.Malformed, struct.error, LookupError):
        deaths = codec.table(properties(encoded)["headers"])[b"x-death"]
        for entry in codec.array(deaths[_SIZED:]):
            death = {name: value[_SIZED:] for name, value in codec.table(entry[_SIZED:]).items()}
            if death[b"reason"] in (b"expired", b"maxlen"):
                found.append((death[b"queue"], codec.array(death[b"routing-keys"])[0][_SIZED:]))
    return found


class Traits(NamedTuple):
    """What a listener needs to know of a message's properties."""

    digest: int
    """Of all that no broker changes. One may set the timestamp, and remove the expiration."""
    risk: tuple[object, ...]
    """Whatever a broker may refuse it for. Empty for most messages."""
    expires: bool
    copied: bool
    """It has CC or BCC headers, so it may reach more queues than its routing key names."""
    direct_reply: bool
    ttl_s: float | None = None
    """Its own `expiration`."""
    is_persistent: bool = False


@lru_cache(maxsize=64)
def traits(encoded: bytes) -> Traits:
    """Properties that cannot be read are opaque: whether they pass is for the broker to say."""
    try:
        found = properties(encoded)
        headers = codec.table(found.pop("headers", b""))
        own = frozenset(
            (name, codec.comparable(value))
            for name, value in headers.items()
            if not name.startswith(BROKER_WRITTEN)
        )
    except (codec.Malformed, struct.error, IndexError):
        return Traits(hash(encoded), (encoded,), False, False, False)
    direct_reply = found.get("reply_to", b"").startswith(DIRECT_REPLY)
    if direct_reply:
        found["reply_to"] = DIRECT_REPLY
    copies = [headers[name][:1] for name in (b"CC", b"BCC") if name in headers]
    found.pop("timestamp", None)
    expiration, ttl_s = found.pop("expiration", None), None
    risk: list[object] = [*copies]
    if expiration is not None and expiration.isdigit() and len(expiration) < 12:
        ttl_s = int(expiration) / 1000
    elif expiration is not None:
        risk.append(("expiration", expiration))
    if "user_id" in found:
        risk.append(("user_id", found["user_id"]))
    digest = hash((*found.items(), own))
    expires, is_persistent = expiration is not None, found.get("delivery_mode") == _PERSISTENT
    return Traits(digest, tuple(risk), expires, bool(copies), direct_reply, ttl_s, is_persistent)


@dataclass(init=False, slots=True)
class Message:
    exchange: bytes
    routing_key: bytes
    properties: bytes
    """As encoded in the content header, flags first."""
    body: bytes

    def __init__(self, exchange: bytes, routing_key: bytes, properties: bytes, body: bytes) -> None:
        self.exchange = exchange
        self.routing_key = routing_key
        self.properties = properties
        self.body = body

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Message) or self.body != other.body:
            return False
        is_routed_alike = self.exchange == other.exchange and self.routing_key == other.routing_key
        return is_routed_alike and self.properties == other.properties

    @property
    def expires(self) -> bool:
        """Whether it has an `expiration`. Only the flags are read."""
        return bool(self.properties[0] & 1)

    def fingerprint(self) -> int:
        """Equal for a message and its copies on every broker. Valid in this process only."""
        key = b"" if self.routing_key.startswith(SERVER_NAMED) else self.routing_key
        return hash((key, traits(self.properties).digest, self.body))
