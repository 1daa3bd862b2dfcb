"""A message, and what makes two of them the same."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from brokerlab.protocols.amqp import codec

DIRECT_REPLY = b"amq.rabbitmq.reply-to"
DEAD_LETTERED = b"\x07x-death"
"""A header's name, as it stands in encoded properties."""
SERVER_NAMED = b"amq.gen-"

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
_BROKER_WRITTEN = (
    *(b"BCC", b"x-death", b"x-first-death-", b"x-last-death-", b"x-delivery-count"),
    *(b"x-acquired-count", b"timestamp_in_ms", b"x-routed-by"),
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


class Traits(NamedTuple):
    """What a listener needs to know of a message's properties."""

    digest: int
    """Of all that the publisher wrote and no broker changes."""
    risk: tuple[object, ...]
    """Whatever a broker may refuse it for. Empty for most messages."""
    expires: bool
    copied: bool
    """It has CC or BCC headers, so it may reach more queues than its routing key names."""
    direct_reply: bool


@lru_cache(maxsize=64)
def traits(encoded: bytes) -> Traits:
    """Properties that cannot be read are opaque: whether they pass is for the broker to say."""
    try:
        found = properties(encoded)
        headers = codec.table(found.pop("headers", b""))
    except codec.Malformed:
        return Traits(hash(encoded), (encoded,), False, False, False)
    direct_reply = found.get("reply_to", b"").startswith(DIRECT_REPLY)
    if direct_reply:
        found["reply_to"] = DIRECT_REPLY
    own = [entry for entry in headers.items() if not entry[0].startswith(_BROKER_WRITTEN)]
    copies = [headers[name][:1] for name in (b"CC", b"BCC") if name in headers]
    expiration = found.get("expiration", b"0")
    odd = None if expiration.isdigit() and len(expiration) < 10 else [expiration]
    risk = (found.get("user_id"), repr(odd), *copies) if odd or copies or "user_id" in found else ()
    digest = hash((*found.items(), *sorted(own)))
    return Traits(digest, risk, "expiration" in found, bool(copies), direct_reply)


@dataclass(slots=True)
class Message:
    exchange: bytes
    routing_key: bytes
    properties: bytes
    """As encoded in the content header, flags first."""
    body: bytes

    def fingerprint(self) -> int:
        """Equal for a message and its copies on every broker. Valid in this process only."""
        key = b"" if self.routing_key.startswith(SERVER_NAMED) else self.routing_key
        return hash((key, traits(self.properties).digest, self.body))
