"""All that the planner knows at one position in the feed."""

from dataclasses import dataclass, field

from brokerlab.listeners.mqtt.operations import Message
from brokerlab.listeners.mqtt.sessions import Session
from brokerlab.listeners.mqtt.wills import Wills
from brokerlab.protocols.mqtt.codec import Connect
from brokerlab.protocols.mqtt.connection_state import ConnectionState


@dataclass
class Connection:
    heard_at: float
    """When its client last sent anything."""
    decoder: ConnectionState = field(default_factory=ConnectionState)
    connect: Connect | None = None
    """From its CONNACK on. The will is removed once it is no longer to be published."""
    session: Session | None = None
    """Until a newer connection takes it."""
    unanswered: dict[int, Message] = field(default_factory=dict)
    """Its client's publishes, by packet id."""
    unreadable: str = ""
    """Why its client's bytes can no longer be decoded."""
    unreadable_at: float = 0
    is_reset: bool = False


@dataclass
class State:
    connections: dict[int, Connection] = field(default_factory=dict)
    sessions: dict[bytes, Session] = field(default_factory=dict)
    wills: Wills = field(default_factory=Wills)
    dollar_roots: set[bytes] = field(default_factory=set)
    """The first levels, with a `$`, of retained topics. No wildcard finds those."""
    serial: int = 0
    """That of the newest message."""
    last_broker: int = 0
    """The address of the broker that took the newest login."""
    now: float = 0
    """The planner's clock, which a snapshot carries from host to host."""
