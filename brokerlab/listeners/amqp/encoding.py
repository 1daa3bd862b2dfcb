"""What AMQP replicas send each other: typed structures, and their bytes."""

from typing import Literal, TypeVar

import msgspec

from brokerlab.compiled import decoding
from brokerlab.listeners.amqp.definitions import Step
from brokerlab.listeners.amqp.listing import Policy
from brokerlab.listeners.replica import Diverged
from brokerlab.protocols.amqp.connection_state import ConnectionState
from brokerlab.protocols.amqp.events import Defined, Published, Queue
from brokerlab.protocols.amqp.message import Message

T = TypeVar("T")


class _Versioned(msgspec.Struct, kw_only=True):
    version: Literal[1] = 1


class SnapshotState(_Versioned):
    """The definitions and the open connections at a snapshot's position in the feed."""

    steps: list[Step]
    connections: list[ConnectionState]


class Preface(_Versioned):
    """A snapshot's first part: what the donor's broker knows and the feed did not show."""

    steps: list[Step]
    policies: list[Policy]


class Run(msgspec.Struct):
    """Messages of one queue, in their order."""

    queue: Queue
    messages: list[tuple[bytes, bytes, bytes, bytes]] = []
    ages_s: dict[int, float] = {}
    """By position, of those that expire and whose age is known."""
    doubtful: list[int] = []
    """The positions of those that replay may add a second time."""

    def add(self, message: Message) -> None:
        fields = message.exchange, message.routing_key, message.properties, message.body
        self.messages.append(fields)

    def decoded(self) -> list[Message]:
        return [Message(*fields) for fields in self.messages]


class Part(_Versioned):
    """A portion of a snapshot's messages."""

    runs: list[Run]


class Summary(_Versioned):
    """What one broker holds."""

    broker: str
    took_s: float
    positions: dict[int, int]
    """How many bytes of each open stream had been decoded when it began, by `short_id`."""
    steps: list[Step]
    """The definitions. An exclusive queue's owner is 1."""
    policies: list[Policy]
    depths: dict[Queue, int]
    """How many messages are ready, of each queue that says."""
    held_unseen: dict[Queue, int]
    """How many are unacknowledged with no delivery in the feed to show for it."""
    has_alarm: bool
    doubtful: dict[Queue, int] = {}
    """How many of the ready ones it may hold too many."""


class ConfirmedOperation(_Versioned):
    """A publish or a declaration that a broker has confirmed to its client."""

    published: Published | None = None
    defined: Defined | None = None


_WITH_STREAM_IDS = (SnapshotState, ConfirmedOperation)
"""These are JSON, since a stream's id is too long for MessagePack."""


def encode(value: msgspec.Struct) -> bytes:
    if isinstance(value, _WITH_STREAM_IDS):
        return msgspec.json.encode(value)
    return msgspec.msgpack.encode(value)


def decode(data: bytes, kind: type[T]) -> T:
    try:
        if kind in _WITH_STREAM_IDS:
            return decoding.decode(msgspec.json.decode, data, kind)
        return decoding.decode(msgspec.msgpack.decode, data, kind)
    except msgspec.DecodeError as error:
        raise Diverged(f"a peer's {kind.__name__} is unreadable: {error}") from None
