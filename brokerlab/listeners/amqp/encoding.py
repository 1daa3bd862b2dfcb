"""What AMQP replicas send each other: typed structures, and their bytes."""

from typing import TypeVar

import msgspec

from brokerlab.listeners.amqp.definitions import Definitions, Step
from brokerlab.listeners.replica import Diverged
from brokerlab.protocols.amqp.connection_state import ConnectionState
from brokerlab.protocols.amqp.events import Defined, Published, Queue
from brokerlab.protocols.amqp.message import Message

T = TypeVar("T")


class SnapshotState(msgspec.Struct):
    """The definitions and the open connections at a snapshot's position in the feed."""

    steps: list[Step]
    connections: list[ConnectionState]

    def definitions(self) -> Definitions:
        definitions = Definitions()
        for step in self.steps:
            definitions.apply(*step)
        return definitions


class Part(msgspec.Struct):
    """A portion of a snapshot's messages."""

    messages: list[tuple[Queue, Message]] = []
    gone_queues: list[Queue] = []
    gone_exchanges: list[Queue] = []


class Promise(msgspec.Struct):
    """A publish or a declaration that a broker has confirmed to its client."""

    published: Published | None = None
    defined: Defined | None = None


def encode(value: msgspec.Struct) -> bytes:
    if isinstance(value, Part):
        return msgspec.msgpack.encode(value)
    return msgspec.json.encode(value)  # a stream's id is too long for MessagePack


def decode(data: bytes, kind: type[T]) -> T:
    try:
        if kind is Part:
            return msgspec.msgpack.decode(data, type=kind)
        return msgspec.json.decode(data, type=kind)
    except msgspec.DecodeError as error:
        raise Diverged(f"a peer's {kind.__name__} is unreadable: {error}") from None
