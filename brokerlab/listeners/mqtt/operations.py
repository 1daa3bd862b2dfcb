"""What the ledger tells the replica to do on the local broker."""

from dataclasses import dataclass
from typing import NamedTuple

from brokerlab.protocols.mqtt.codec import Content, Login, Subscription


@dataclass(slots=True)
class Message:
    """As an operation: publish this."""

    content: Content
    sender: Login | None
    """None is the listener itself, for what was read from a broker."""
    serial: int = 0
    at: float = 0
    """By the ledger's clock."""
    accepted: bool | None = None
    """What its own broker said. None if it cannot say, or has not yet."""
    awaited: bool = False
    """Its own broker is about to say."""


class Attach(NamedTuple):
    """A client is on another broker from now on, and we stand in for it."""

    login: Login
    expiry_s: int
    wipe: bool
    at_once: bool
    """Otherwise there is nothing to take over or to keep, and its first publish will connect."""
    with_properties: bool = False
    shared: tuple[bytes, ...] = ()
    """Filters to give up meanwhile, or we would take messages from their groups' real members."""
    unreleased: tuple[int, ...] = ()
    """QoS 2 publishes that it left half done on this broker."""


class Detach(NamedTuple):
    """A client is gone. Leave its session as it would have."""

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


class Unsubscribe(NamedTuple):
    login: Login
    filters: list[bytes]


class Settle(NamedTuple):
    """The real client has acknowledged messages with these keys."""

    login: Login
    keys: list[int]


Operation = Message | Attach | Detach | Arrive | Subscribe | Unsubscribe | Settle
