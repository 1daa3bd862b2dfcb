"""MessagePack, in which MQTT listeners send each other snapshots and summaries."""

from typing import Final, Literal, TypeVar

import msgspec

from brokerlab.compiled import decoding
from brokerlab.listeners.replica import Diverged

T = TypeVar("T")

Version = Literal[1]
VERSION: Final = 1

encode = msgspec.msgpack.encode


def decode(data: bytes, kind: type[T]) -> T:
    try:
        return decoding.decode(msgspec.msgpack.decode, data, kind)
    except msgspec.DecodeError as error:
        raise Diverged(f"it cannot read what a peer sent: {error}") from None
