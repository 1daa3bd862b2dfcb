"""What listeners and controllers tell each other.

Both messages state the whole present, not a change, so a lost connection or a restarted process
needs no replay: the newest message is enough.
"""

from typing import Literal

from pydantic import BaseModel

END_MARKER_FLAGS = 0x20
"""Of a made-up TCP segment that follows the last copies of an evicted broker's connections, with
`Member.ended` as its sequence number. The view itself takes another way, and may overtake them."""


class Member(BaseModel, frozen=True):
    """The controller's word on one broker."""

    standing: Literal["serving", "joining", "out"]
    since: int
    """The epoch in which it took this standing."""
    ended: int = 0
    """The newest epoch in which all of its client connections were ended."""
    donor: str | None = None
    """While joining: whom to copy. None says that its own copy is the truth (start, promote)."""


class View(BaseModel, frozen=True):
    """Controller to listener, on connecting and on every change. Epochs only grow."""

    epoch: int
    members: dict[str, Member]


class Status(BaseModel, frozen=True):
    """Listener to every controller: on connecting, on every change, and ten times a second."""

    broker: str
    copy_state: Literal["new", "in-sync", "catching-up", "stale"]
    """`new` has never been a member. `stale` has, and may have missed something since."""
    joined: int = 0
    """The `since` of the newest `joining` standing that it has completed."""
    applied: int = 0
    """The newest epoch for which it has applied, released and closed every ended connection."""
    lag_ms: float = 0
    spooled_bytes: int = 0
    reason: str = ""
    """Why it is stale, for the operator."""
