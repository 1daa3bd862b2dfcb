"""What an AMQP connection did, as far as its two directions show."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from brokerlab.protocols.amqp.message import Message


class Login(NamedTuple):
    vhost: bytes
    mechanism: bytes
    response: bytes

    def __repr__(self) -> str:
        return f"Login({self.vhost!r})"


class Source(NamedTuple):
    """One channel, from its opening to its close."""

    stream: int
    serial: int


class Queue(NamedTuple):
    vhost: bytes
    name: bytes


@dataclass(init=False, slots=True)
class Published:
    source: Source
    login: Login
    message: Message
    number: int
    """Counts the channel's publishes and `nowait` methods, from 1."""
    confirming: bool
    """Whether the client will be told of its fate, by a confirm or a commit."""

    def __init__(
        self, source: Source, login: Login, message: Message, number: int, confirming: bool
    ) -> None:
        self.source = source
        self.login = login
        self.message = message
        self.number = number
        self.confirming = confirming


@dataclass(slots=True)
class Commit:
    """A client asks for these to be published, all or none."""

    source: Source
    publishes: list[Published]


@dataclass(slots=True)
class Confirmed:
    source: Source
    publishes: list[Published]
    accepted: bool


@dataclass(slots=True)
class Returned:
    source: Source
    message: Message


@dataclass(init=False, slots=True)
class Delivered:
    source: Source
    tag: int
    queue: Queue
    message: Message
    redelivered: bool
    auto_ack: bool = False

    def __init__(
        self,
        source: Source,
        tag: int,
        queue: Queue,
        message: Message,
        redelivered: bool,
        auto_ack: bool = False,
    ) -> None:
        self.source = source
        self.tag = tag
        self.queue = queue
        self.message = message
        self.redelivered = redelivered
        self.auto_ack = auto_ack


@dataclass(slots=True)
class Replied:
    """A delivery by direct reply-to, which no queue holds."""

    source: Source
    queue: Queue
    message: Message


@dataclass(slots=True)
class Settled:
    source: Source
    deliveries: list[Delivered]
    outcome: Literal["ack", "reject", "requeue"]
    """`reject` dead-letters. `requeue` is also what a channel's end does."""


@dataclass(slots=True)
class Defined:
    """A declaration, binding, purge or deletion."""

    source: Source
    login: Login
    payload: bytes
    """The method, with names filled in, and without `nowait` or conditions."""
    answered: bool
    """False for `nowait`: the broker may yet refuse it."""
    number: int
    """Counted with the channel's publishes."""
    count: int | None = None
    """How many ready messages a purge or a deletion removed, if the broker said."""


@dataclass(slots=True)
class Used:
    """A queue is seen to exist, and gains or loses this many consumers."""

    source: Source
    queue: Queue
    consumers: int
    polled: bool = False
    """By a `basic.get`."""
    revoked: bool = False
    """The broker cancelled the consumer unasked."""


@dataclass(slots=True)
class ChannelEnded:
    source: Source
    accepted: int
    """How many of its publishes and `nowait` methods the broker is known not to have refused."""
    refused: int
    """The method for which the broker closed it, or 0."""


@dataclass(slots=True)
class Unreadable:
    """The rest of a connection cannot be followed."""

    source: Source
    cause: str
    by_broker: bool = False
    """The fault shows in what the broker sent. Otherwise the broker refuses those bytes too."""


Event = (
    Published
    | Commit
    | Confirmed
    | Returned
    | Delivered
    | Replied
    | Settled
    | Defined
    | Used
    | ChannelEnded
    | Unreadable
)
