"""The key that matches an MQTT delivery with its publish: a 63-bit hash of topic and body."""

from functools import lru_cache
from typing import Any, TypeVar

from brokerlab.formats.operations import digest, identify

Number = TypeVar("Number", int, Any)
"""An integer, or an array of them."""

_MASK_31 = (1 << 31) - 1


@lru_cache(maxsize=4096)
def topic_hash(topic: bytes) -> int:
    # Salted, or a body that spells its own topic would cancel it out of the key.
    return digest(b"topic " + topic)


def built_in_key(topic: Number, publisher: Number, seq: Number) -> Number:
    """The key of a built-in publisher's message, whose body is recorded only by its name."""
    return topic ^ ((publisher & _MASK_31) << 32 | seq)


def key(topic: bytes, body: bytes) -> int:
    if name := identify(body):
        return int(built_in_key(topic_hash(topic), *name))
    return topic_hash(topic) ^ digest(body)
