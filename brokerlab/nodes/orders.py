"""What a lab tells its agents: one JSON file, which they read at start and again on a signal.

The file holds the whole current state, so an agent that was killed or frozen needs only the newest.
Times are `time.monotonic()`, which all hosts of a lab share.
"""

import signal

import msgspec

NEW_ORDERS = getattr(signal, "SIGURG", 0)  # Windows has none, and still validates and simulates.
"""Ignored by default, so it cannot end an agent that is still starting."""
DRAIN = signal.SIGINT
"""The agent hands its work over, and ends."""


class Orders(msgspec.Struct, frozen=True, kw_only=True):
    """A system adds its own fields in a subclass."""

    history: str
    seed: int
    user_file: str | None = None
    """The file of a user's algorithm, whose lines an error should name."""
    start_at: float | None = None
    """When every node starts afresh. None until the first time."""
