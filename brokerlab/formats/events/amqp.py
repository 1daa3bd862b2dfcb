"""What the tap records of a program's AMQP: its topology, its publishes and its deliveries.

Bodies and headers appear only as hashes.
"""

import hashlib
from enum import IntEnum, IntFlag

import msgspec

from brokerlab.formats.events.clients import Batch
from brokerlab.formats.events.log import Event
from brokerlab.formats.events.messages import MessageBatch

DIRECT_REPLY = "amq.rabbitmq.reply-to"
HASH_DIGITS = 8
"""The length of the hash of a header's name, and of its value."""
UNRECORDED = "?" * HASH_DIGITS
"""Stands for the value of a header that has had too many values, as an id does."""


def queue_number(vhost: str, name: str) -> int:
    """The number by which a delivery names its queue."""
    return int.from_bytes(hashlib.sha256(f"{vhost}\0{name}".encode()).digest()[:8]) >> 16


class Route(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """All that decides which queues a message goes to, and how long it may stay."""

    vhost: str
    exchange: str
    keys: tuple[str, ...]
    """The routing key, and then those in `CC` and `BCC`."""
    headers: str = ""
    """For each header, the hashes of its name and of its value."""
    ttl_ms: int | None = None
    is_persistent: bool = False
    caller: int = 0
    """The address of a direct reply, as a hash."""


class Routes(Event, tag="amqp-routes"):
    first: int
    """The number of the first. The others follow."""
    routes: list[Route]


class Answer(IntEnum):
    CONFIRMED = 0
    NACKED = 1
    RETURNED = 2
    UNANSWERED = 3
    NOT_ASKED = 4
    """Its channel has neither confirms nor transactions."""


class Published(MessageBatch, tag="amqp-published"):
    """A row for each publish, so two for a message that was sent again."""

    channel: list[int]
    route: list[int]
    label: list[int]
    """A hash of its message id and correlation id, which tells equal bodies apart.

    A direct reply's address is part of it.
    """
    size: list[int]
    answer: list[int]
    answered_us: list[int]
    """How long after the publish its answer came, or its channel ended.

    Without confirms: by when the broker can be taken to have routed it.
    """
    mark: list[int] = msgspec.field(default_factory=list)
    """Hashes of its properties and of its routing key, or 0 if it has a message id."""


PROPERTY_BITS, KEY_BITS = 27, 16
"""The sizes of a mark's two hashes. The routing key's is the lower."""
MARK_SHIFT = 20
"""Where a delivery's mark begins in its flags."""


def without_key(mark: int) -> int:
    """A message's mark once it has been dead-lettered, which can change its routing key."""
    return mark >> KEY_BITS << KEY_BITS


class Outcome(IntEnum):
    ACKED = 0
    """Or taken without acks."""
    REJECTED = 1
    REQUEUED = 2
    """By a nack, a recover or an orderly close."""
    INTERRUPTED = 3
    """Its channel broke."""


class Flag(IntFlag):
    REDELIVERED = 1
    BROKERS_OWN = 2
    """A log line, trace or event that the broker published itself."""


TRAIT_FLAGS = 0x7F << 2
"""The further bits of a delivery's flags, in which equal messages can differ."""


def trait_flags(ttl_ms: int | None, was_moved_by_broker: bool) -> int:
    """Whether a TTL or a limit last dead-lettered a message, and the magnitude of its own TTL."""
    magnitude = 0 if ttl_ms is None else ttl_ms.bit_length() + 1
    return magnitude << 3 | was_moved_by_broker << 2


class Delivered(Batch, tag="amqp-delivered"):
    consumer: list[int]
    queue: list[int]
    checksum: list[int]
    label: list[int]
    flags: list[int]
    outcome: list[int]
    settled_us: list[int]
    """How long after the delivery its outcome came."""


class RequestSent(Batch, tag="amqp-request-sent"):
    """Publishes that ask for a direct reply."""

    channel: list[int]
    checksum: list[int]
    label: list[int]


class RequestDelivered(Batch, tag="amqp-request-delivered"):
    """Deliveries of those, each with the address that the broker gave for its reply."""

    address: list[int]
    checksum: list[int]
    label: list[int]


class Settings(msgspec.Struct, frozen=True, omit_defaults=True, rename="kebab"):
    """The arguments of a queue or exchange that bear on fates, named as in a policy."""

    queue_type: str | None = None
    message_ttl: int | None = None
    expires: int | None = None
    max_length: int | None = None
    max_length_bytes: int | None = None
    overflow: str | None = None
    delivery_limit: int | None = None
    max_priority: int | None = None
    dead_letter_exchange: str | None = None
    dead_letter_routing_key: str | None = None
    alternate_exchange: str | None = None


class Policy(Event, tag="amqp-policy"):
    vhost: str
    pattern: str
    apply_to: str
    priority: int
    is_operators: bool
    settings: Settings


class DefaultQueueType(Event, tag="amqp-default-queue-type"):
    vhost: str | None
    """None for all, whatever their own default."""
    queue_type: str


class Change(Event, kw_only=True):
    """A change to a vhost, which took effect between `t` and `done`.

    What the definitions file made has 0 for both.
    """

    vhost: str
    channel: int = 0
    done: int | None = 0
    """None if the connection broke first, so that it may never have taken effect."""


class ExchangeDeclared(Change, tag="amqp-exchange-declared"):
    exchange: str
    type: str
    auto_delete: bool
    settings: Settings


class ExchangeDeleted(Change, tag="amqp-exchange-deleted"):
    exchange: str


class Binding(msgspec.Struct, frozen=True):
    source: str
    destination: str
    to_queue: bool
    key: str
    arguments: str = ""
    """A hash of all of them."""
    match: str = "all"
    headers: tuple[str, ...] = ()
    """What a headers exchange compares: the hash of a name, and of its value unless any will do."""


class Bound(Change, tag="amqp-bound"):
    binding: Binding


class Unbound(Change, tag="amqp-unbound"):
    binding: Binding


class QueueChange(Change):
    queue: str


class QueueDeclared(QueueChange, tag="amqp-queue-declared"):
    auto_delete: bool
    settings: Settings


class QueuePurged(QueueChange, tag="amqp-queue-purged"):
    count: int | None
    """How many ready messages the broker says that it removed."""


class QueueDeleted(QueueChange, tag="amqp-queue-deleted"):
    count: int | None


class ConsumerEnd(msgspec.Struct, omit_defaults=True):
    """What shows whether the broker could have given a consumer more than it did."""

    wanted_until: int
    """When the program asked for its end, or else when that came."""
    heard: int = 0
    """When the broker last sent anything on its connection."""
    denied_until: int = 0
    """When its connection's buffer, or a prefetch that its channel shares, was last full."""
    was_cut: bool = False
    """The other side ended it, or had stopped answering."""
    host: str = ""
    address: int = 0
    last_reply: int = 0
    """Both are those of a caller that has had a direct reply."""


class QueueUsed(QueueChange, tag="amqp-queue-used"):
    consumers: int
    """How many it gained or lost. 0 for a get or a passive declare."""
    found_empty: bool = False
    """Whether a get found no message."""
    broken: bool = False
    """Whether a consumer went without the broker's word, which may have come sooner or later."""
    without_acks: bool = False
    """The consumer that ended took its messages without acks."""
    end: ConsumerEnd | None = None


class OwnerLeft(QueueChange, tag="amqp-owner-left"):
    """The connection that declared an exclusive queue has ended."""


CHANGES: tuple[type[Change], ...] = (
    *(ExchangeDeclared, QueueDeclared, Bound, Unbound, QueueUsed),
    *(QueuePurged, QueueDeleted, OwnerLeft, ExchangeDeleted),
)
DECLARATIONS: tuple[type[Event], ...] = (*CHANGES, Policy, Routes)
"""A history with none of these had only built-in clients and plain queues."""
