"""The time since time zero in a lab, and the history's events at such times."""

import math
import time

from brokerlab.formats.events.log import Event, EventLog
from brokerlab.systems.scheduling.logic.recorder import microseconds


class LabClock:
    """It stands at 0 until `begin`."""

    def __init__(self, events: EventLog) -> None:
        self._events = events
        self._zero_ns: int | None = None
        self.now = 0.0

    @property
    def has_begun(self) -> bool:
        return self._zero_ns is not None

    def begin(self, zero_ns: int) -> None:
        self._zero_ns = zero_ns
        self.advance()

    def advance(self, due: float = -math.inf) -> None:
        """Read the time. A timer may fire a little before it is `due`, and must not notice."""
        if self._zero_ns is not None:
            self.now = max((time.monotonic_ns() - self._zero_ns) / 1e9, due, self.now)

    def monotonic(self, at_s: float) -> float:
        assert self._zero_ns is not None
        return self._zero_ns / 1e9 + at_s

    def write(self, event: Event, at_s: float) -> None:
        t = None if self._zero_ns is None else self._zero_ns + 1000 * microseconds(at_s)
        self._events.write(event, t)
