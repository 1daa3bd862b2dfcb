"""The events of a listener."""

from brokerlab.formats.events.log import Event


class ListenerState(Event, tag="listener-state"):
    broker: str
    state: str
    reason: str


class ListenerApplied(Event, tag="listener-applied"):
    """It has applied all that the clients of the brokers evicted up to this epoch did."""

    broker: str
    epoch: int


class ListenerJoinFailed(Event, tag="listener-join-failed"):
    broker: str
    reason: str


class ListenerMerged(Event, tag="listener-merged"):
    """It took in what only another broker had."""

    broker: str
    origin: str
    operations: int


class ListenerStatus(Event, tag="listener-status"):
    broker: str
    idle: bool
    lag_ms: float
    spooled_bytes: int
    gaps: int
    dropped_packets: int
