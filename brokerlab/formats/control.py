"""What listeners and controllers tell each other, and what both remember of the copies.

All messages state the whole present, not a change, so a lost connection or a restarted process
needs no replay: the newest message is enough.
"""

from typing import Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Struct

VERSION = 2
"""Of the messages. A controller and a listener that differ in it do not talk."""
MAX_MESSAGE_BYTES = 1 << 25
"""Room for two lists of as many clients as five brokers can have."""

END_MARKER_FLAGS = 0x20
"""Of a made-up TCP segment that follows the last packets of an evicted broker's connections, with
`Member.ended` as its sequence number. The view itself takes another way, and may overtake them."""
TRUSTED_DSCP = 0b101011
"""In a SYN-ACK: the listener vouches for the broker that sent it. The value is for local use."""

Standing = Literal["serving", "joining", "out"]
CopyState = Literal["new", "in-sync", "catching-up", "stale"]


class Holders(Struct, frozen=True, kw_only=True):
    """Which brokers hold the confirmed messages. The switches and every listener's disk keep it."""

    epoch: int
    """In which it last changed."""
    origins: frozenset[str] = frozenset()
    """Those whose own data, taken together, has every confirmed message. A broker is among them,
    on its own disk, before it gets a client, and until another has applied all that it did."""
    in_sync: frozenset[str] = frozenset()
    """Those whose hosts every packet passes through."""
    reserves: frozenset[str] = frozenset()
    """Those that were in sync, and may hold what an origin lost in a restart."""
    origin_restarted: bool = False
    """That restart is certain, so the reserves are to be merged."""
    successors: dict[str, str] = {}
    """For each former origin, the broker that took over its messages."""
    overridden: frozenset[str] = frozenset()
    """Those that an operator gave up on. Their messages are saved before they are wiped."""
    processes: dict[str, int] = {}
    """Each broker's `Status.process` when it last joined."""
    unused: bool = False
    """No client has been served yet, so a new broker has missed nothing."""

    @property
    def members(self) -> frozenset[str]:
        """Any newer record that matters is on the disk of one of these."""
        return self.origins | self.in_sync


class Evidence(Struct, frozen=True, kw_only=True):
    """What a listener has synced to its disk."""

    is_member: bool = False
    """Its broker has held a copy at some time."""
    holders: Holders | None = None
    origin_among: frozenset[str] = frozenset()
    """The members when its broker was last an origin. Empty once that data has been replaced."""


class Join(Struct, frozen=True, kw_only=True):
    """An order to a listener to start following the cluster."""

    epoch: int
    run: int
    """The `Status.run` that it is meant for."""
    donor: str | None = None
    """Whose copy replaces the broker's own. With None it keeps its own."""
    merge: tuple[str, ...] = ()
    """The brokers whose messages it adds to its own."""
    volatile_only: tuple[str, ...] = ()
    """Those of them that can only give back what a restart took."""


class Member(Struct, frozen=True, kw_only=True):
    """The controller's word on one broker."""

    standing: Standing = "out"
    ended: int = 0
    """The newest epoch in which all of its client connections were ended."""
    chained: int = 0
    """Since which epoch every packet passes through its host. 0 while none has to."""
    join: Join | None = None


class View(Struct, frozen=True, kw_only=True, tag=True):
    """Controller to listener, on connecting and on every change. Epochs only grow."""

    version: int = VERSION
    epoch: int
    members: dict[str, Member]
    holders: Holders | None = None
    """None while the controller does not know."""


class Status(Struct, frozen=True, kw_only=True, tag=True):
    """Listener to every controller: on connecting, on every change, and ten times a second."""

    version: int = VERSION
    broker: str
    copy_state: CopyState
    """`new` has never been a member. `stale` has, and may have missed something since."""
    reason: str = ""
    """Why it is stale, for the operator."""
    run: int = 0
    """Differs each time that the listener starts."""
    process: int = 0
    """Differs each time that the broker starts. 0 while it does not listen."""
    syncs_confirms: bool = False
    """The broker has a persistent message on its disk when it confirms it."""
    evidence: Evidence = Evidence()
    epoch: int = 0
    """The newest that it has heard of."""
    joined: int = 0
    """The epoch of the newest `Join` that it has carried out."""
    had_messages: bool = False
    """The broker held messages before it first joined."""
    verified: int = 0
    """The newest `Member.chained` after which its copy was compared with the origins'."""
    applied: int = 0
    """The newest epoch for which it has applied, released and closed every ended connection."""
    obstacle: str = ""
    """Why it cannot apply anything now."""
    lag_ms: float = 0
    spooled_bytes: int = 0
    unfollowed: dict[int, str] = {}
    """The streams that must be reset, each with the reason."""
    unreplicated: tuple[str, ...] = ()
    """The queues whose type cannot be replicated."""


ANY_SWITCH = -1
"""Stands for the switch of a client that only a listener has seen."""


class Client(NamedTuple):
    """A client's end of a connection to the virtual IP."""

    mac: str
    ip: str
    port: int
    dpid: int
    """Its switch."""
    broker: str


class Clients(Struct, frozen=True, kw_only=True, tag=True):
    """Controller to listener, when its clients have changed; and back to the next master."""

    version: int = VERSION
    master: int
    """The first epoch of the master that made the list, and one more each time that it asks for the
    earlier lists back."""
    clients: tuple[Client, ...] = ()


class OtherVersion(ValueError):
    """A message is from another release of brokerlab."""


class _Versioned(Struct):
    version: int = 1


M = TypeVar("M", View, Status)


def encode(message: View | Status | Clients) -> bytes:
    return msgspec.json.encode(message) + b"\n"


def decode(line: bytes, kind: type[M]) -> M | Clients:
    """A message of that kind, or the one that goes both ways. Raises ValueError."""
    if msgspec.json.decode(line, type=_Versioned).version != VERSION:
        raise OtherVersion("runs another release of brokerlab; upgrade all parts of the cluster")
    message: M | Clients = msgspec.json.decode(line, type=kind | Clients)
    return message
