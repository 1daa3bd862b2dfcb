"""What a lab tells its agents: one JSON file, which they read at start and again on a signal.

It states the whole present, so an agent that was killed or frozen needs only the newest. Times are
`time.monotonic()`, which all hosts of a lab share.
"""

import signal
from typing import Any, NamedTuple

NEW_ORDERS = getattr(signal, "SIGURG", 0)  # Windows has none, and still checks and simulates.
"""Ignored by default, so it cannot end an agent that is still starting."""
RESIGN = signal.SIGINT
"""A gateway hands its sensors over, and ends. keepalived does the same on this signal."""


class Orders(NamedTuple):
    history: str
    seed: int
    profile: str
    options: dict[str, Any]
    vrrp: bool = False
    """Whether keepalived moves the gateway address, in place of the handover app."""
    elect_at: float | None = None
    """When every node starts afresh. None until the first election."""
    mapped: bool = False
    """Whether sensors keep the handover app told of their leaders. A first election need not."""
    rate: float | None = None
    """Readings a second from each sensor. None for an election alone."""
    queue: str = ""
    size: int = 0
    first_client: int = 0
    """The client number of n1. The other sensors follow."""
    read_from: float | None = None
    read_until: float | None = None
