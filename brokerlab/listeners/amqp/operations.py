"""What the planner asks of the local copy, besides the events Published, Commit and Defined."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

from brokerlab.listeners.amqp.activity import InFlight
from brokerlab.listeners.amqp.encoding import Summary
from brokerlab.protocols.amqp.events import Commit, Defined, Published, Queue, Source
from brokerlab.protocols.amqp.message import Message

DeliveryId = tuple[Source, int]
"""A delivery at another broker: its channel and tag."""
Outcome = Literal["ack", "reject", "requeue"]


@dataclass(slots=True)
class Accepted:
    """A publish that its broker has confirmed, to a queue that refuses messages when it is full."""

    publish: Published
    queues: list[Queue]
    """Those of its possible destinations that do."""


@dataclass(init=False, slots=True)
class Take:
    """Hold the copy of a message that another broker has delivered."""

    delivery_id: DeliveryId
    queue: Queue
    message: Message
    fingerprint: int
    position: int
    """The delivery's position in the feed."""
    limited: bool
    """The queue has a length limit, so later publishes must wait."""
    expires: bool
    contested: bool
    """Consumers at several brokers may get it, so the copy may have been taken for another."""
    delayed: bool
    """It came by dead-lettering or a requeue, which the copy may not have done yet."""
    redelivered: bool

    def __init__(
        self,
        delivery_id: DeliveryId,
        queue: Queue,
        message: Message,
        fingerprint: int,
        position: int,
        limited: bool,
        expires: bool,
        contested: bool,
        delayed: bool,
        redelivered: bool,
    ) -> None:
        self.delivery_id = delivery_id
        self.queue = queue
        self.message = message
        self.fingerprint = fingerprint
        self.position = position
        self.limited = limited
        self.expires = expires
        self.contested = contested
        self.delayed = delayed
        self.redelivered = redelivered


@dataclass(slots=True)
class Settle:
    delivery_ids: list[DeliveryId]
    outcome: Outcome


@dataclass(slots=True)
class Drop:
    """An exclusive or auto-delete queue has come to its end."""

    queue: Queue


@dataclass(slots=True)
class Restore:
    """The local broker deletes an auto-delete queue that has consumers elsewhere."""

    queue: Queue
    methods: list[bytes]


@dataclass(slots=True)
class Renew:
    """A queue that expires when idle is in use elsewhere."""

    queue: Queue


@dataclass(slots=True)
class Changed:
    """A local client has deleted, purged or unbound something."""

    queue: Queue | None


@dataclass(slots=True)
class Marker:
    """All that was decoded by this time comes before it."""

    time: float


@dataclass(slots=True)
class Compare:
    summary: Summary
    in_flight: InFlight
    planned: float
    counted_after: float
    """The peer counted no earlier than this, on the local clock."""
    skipped: Counter[Queue]
    """Messages that were ready at this point, and were acked before they reached the copy."""


Operation = (
    Published
    | Accepted
    | Commit
    | Defined
    | Take
    | Settle
    | Drop
    | Restore
    | Renew
    | Changed
    | Marker
    | Compare
)
