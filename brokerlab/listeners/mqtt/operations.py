"""What the planner tells the applier to do on the local broker."""

from typing import NamedTuple

import msgspec

from brokerlab.protocols.mqtt.codec import Content, Login, Subscription


class Message(msgspec.Struct, array_like=True, eq=False, gc=False):
    """A published message. As an operation: publish it."""

    content: Content
    sender: Login | None
    """None for what was read from a broker, which the listener publishes in its own name."""
    serial: int = 0
    """Its place in the order of publishing."""
    at: float = 0
    """When its expiry began to count, by the planner's clock."""
    accepted: bool | None = None
    """Whether its own broker took it. None if unknown: before MQTT 5 a refusal is silent."""
    awaited: bool = False
    """Its own broker has yet to answer it."""
    is_replayed: bool = False
    """The local broker gets it only as this operation."""


class Attach(NamedTuple):
    """A client is on another broker from now on, so a stand-in takes its place here."""

    login: Login
    expiry_s: int
    wipe: bool
    at_once: bool = True
    """Otherwise there is no session to take over or keep, and its first publish connects."""
    unreleased: tuple[int, ...] = ()
    """QoS 2 publishes that it left half done on this broker."""
    is_new: bool = False
    """No listener knows of an older session with its id, so there should be none to wipe."""
    receives: bool = True
    """Otherwise the stand-in only changes subscriptions, and is spared the backlog."""


class Detach(NamedTuple):
    """A client is gone, so its stand-in leaves the session as the client did."""

    login: Login
    expiry_s: int
    shared: tuple[Subscription, ...] = ()
    as_version: int | None = None
    """Mosquitto queues for overlapping filters by the version of a session's last connection."""


class Arrive(NamedTuple):
    """A client is on the local broker from now on."""

    login: Login


class Subscribe(NamedTuple):
    login: Login
    subscriptions: list[Subscription]
    retained: bool = False
    """Whether the session is sent the retained messages, as its options ask."""


class Unsubscribe(NamedTuple):
    login: Login
    filters: list[bytes]


class Settle(NamedTuple):
    """A session is owed fewer messages with these keys."""

    login: Login
    keys: list[int]
    are_twins: bool = False
    """They are the second copies that a stand-in is sent through overlapping filters."""


class Barrier(NamedTuple):
    """Run a task that waits for all earlier operations, and hold the later ones meanwhile."""

    number: int


class Diverge(NamedTuple):
    """The local copy is incomplete."""

    reason: str


Operation = (
    Message | Attach | Detach | Arrive | Subscribe | Unsubscribe | Settle | Barrier | Diverge
)
