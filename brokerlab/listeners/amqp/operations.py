"""What the ledger asks of the local copy, besides the events Published, Commit and Defined."""

from dataclasses import dataclass
from typing import Literal

from brokerlab.protocols.amqp.events import Commit, Defined, Published, Queue, Source

Claim = tuple[Source, int]
"""A delivery at another broker: its channel and tag."""


@dataclass(slots=True)
class Take:
    """Hold the copy of a message that another broker has delivered."""

    claim: Claim
    queue: Queue
    fingerprint: int
    place: int
    """The delivery's place in the feed."""
    limited: bool
    """The queue has a length limit, so later publishes must wait."""
    expires: bool
    contested: bool
    """Consumers at several brokers read the queue, so the copy may have been taken for another."""
    delayed: bool
    """It came by dead-lettering or a requeue, which the copy may not have done yet."""
    redelivered: bool


@dataclass(slots=True)
class Settle:
    claims: list[Claim]
    outcome: Literal["ack", "reject", "requeue"]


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


Operation = Published | Commit | Defined | Take | Settle | Drop | Restore | Renew | Changed
