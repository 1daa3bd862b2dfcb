"""The events of publishers and consumers: the built-in ones, and those that the tap sees."""

from brokerlab.formats.events.log import Event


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


class Connected(ClientEvent, tag="connected"):
    server: str


class ConnectFailed(ClientEvent, tag="connect-failed"):
    cause: str


class Disconnected(ClientEvent, tag="disconnected"):
    """It lost its connection."""

    cause: str
    wire_bytes: int = 0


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
