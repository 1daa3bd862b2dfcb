"""The events of publishers and consumers: the built-in ones, and those that the tap sees."""

from brokerlab.formats.events.log import Event


class Batch(Event):
    """Many operations of one kind. A subclass adds a `list[int]` for each column."""

    age_us: list[int]
    """How long before `t` each operation happened."""

    @classmethod
    def column_names(cls) -> list[str]:
        return [name for name in cls.__struct_fields__ if name not in Batch.__struct_fields__]


class AttemptFailed(Event, tag="attempt-failed"):
    """A program's login, or a later request, ended with no answer. `t` is when it ended."""

    host: str
    started: int
    """When it sent its first SYN, or the request."""
    cause: str


class Answered(Event, tag="answered"):
    """A program has logged in, or had the answer to a request that kept it waiting."""

    host: str
    started: int
    """When it sent its first SYN, or the request."""


class ClientEvent(Event):
    client: int
    """Its number, which is unique in the run."""


class ClientStarted(ClientEvent, tag="client"):
    role: str
    host: str
    queue: str
    window: int | None = None
    """How many messages it can have in flight."""
    wire: bool = False
    """Whether it is a user's program, seen by the tap."""
    confirming: bool = True
    polling: bool = False
    """Whether it asks for each message, and has no subscription."""
    rate: float | None = None
    """A built-in publisher's messages a second. None is as fast as its window allows."""
    size: int = 0
    """The bytes of each of a built-in publisher's messages."""
    exchange: str = ""
    """The one that a built-in client uses. A publisher's `queue` is then its routing key."""


class Connected(ClientEvent, tag="connected"):
    server: str
    """The broker's name, or else the client's own end as `address:port`."""
    started: int | None = None
    """When it sent this connection's first SYN."""


class ConnectFailed(ClientEvent, tag="connect-failed"):
    """A built-in client's attempt failed. Of a run of equal causes, only the first is recorded."""

    cause: str
    started: int | None = None


class Disconnected(ClientEvent, tag="disconnected"):
    """It lost its connection."""

    cause: str
    wire_bytes: int = 0
    hung_up: bool = False
    """Whether a user's program ended the connection itself, with no goodbye."""


class Closed(ClientEvent, tag="closed"):
    """It closed its connection in good order."""

    wire_bytes: int = 0


class ClientLeft(ClientEvent, tag="client-left"):
    """It has finished its work."""


class ClientExcused(ClientEvent, tag="client-excused"):
    """Another of the program's connections took its work over."""


class Offered(ClientEvent, tag="offered"):
    count: int
    """How many messages were due, sent or not."""


class KitFinished(ClientEvent, tag="kit"):
    start: int
    motion_ms: float
    calls: int
