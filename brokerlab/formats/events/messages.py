"""The events that say what became of messages, whatever the protocol.

A message's name is its publisher's client number and its sequence number. A publisher numbers its
messages from 0.
"""

from msgspec import field

from brokerlab.formats.events.clients import Batch
from brokerlab.formats.events.log import Event


class MessageBatch(Batch):
    publisher: list[int]
    seq: list[int]


class Sent(MessageBatch, tag="sent"):
    """Messages were sent for the first time."""

    late_us: list[int]
    """How long after each was due."""


class Confirmed(MessageBatch, tag="confirmed"):
    pass


class Refused(MessageBatch, tag="refused"):
    pass


class Digested(MessageBatch, tag="digested"):
    """The hashes of the bodies that a user's program sent."""

    checksum: list[int]


class Received(MessageBatch, tag="received"):
    """Deliveries of the built-in publishers' messages, whose bodies hold their names."""

    consumer: list[int]


class Foreign(Batch, tag="foreign"):
    """Deliveries of any other message, by the hash of its body."""

    checksum: list[int]
    consumer: list[int]
    label: list[int] = field(default_factory=list)
    flags: list[int] = field(default_factory=list)
    """Both as in AMQP's deliveries, and 0 in MQTT."""


class MessageIds(Event, tag="message-ids"):
    """The ids that a user's program gave to its messages."""

    publisher: list[int]
    seq: list[int]
    id: list[str]


class Drained(Event, tag="drained"):
    """The final drain is over, for one vhost or for all sessions."""

    emptied: list[str]
    """The brokers that it emptied."""
    wanted: int
    """How many brokers it had to empty."""
    failure: str | None = None


class QueuesNotDrained(Event, tag="drain-shared"):
    """The final drain went on without having emptied these queues."""

    queues: list[str]
    cause: str = "a broker still counts a consumer that may hold messages"


class BrokerBypassed(Event, tag="broker-bypassed"):
    """A program worked at a broker's own address, and each broker has queues of its own."""

    host: str
    broker: str
