"""A sensor's side of the readings: numbering them, and sending each until it is acknowledged."""

import math
from typing import NamedTuple

WINDOW = 64
"""Readings in flight. Later ones wait, as a count."""
RESEND_S = 0.25
"""The wait for an acknowledgement. It doubles up to the time between readings, if that is longer,
or the repeats of many slow sensors would swamp a field that has just lost a leader."""
EAGER_RESEND_S = 0.01
"""The first wait on a new path, which a switch's cache may take a moment to follow."""


class Sending(NamedTuple):
    seq: int
    first: bool


class Readings:
    """Reading number n is taken at `start + n / rate`, whether or not the sensor has a leader."""

    def __init__(self, start: float, rate: float, now: float) -> None:
        self._start, self._rate = start, rate
        # A sensor that is started again goes on from the present, and so reuses no number.
        self._next = max(0, math.ceil((now - start) * rate))
        self.end = math.inf
        """No reading is taken from this time on."""
        self.in_flight: dict[int, float] = {}
        """When each was last sent."""
        self._patience = RESEND_S
        self.longest_wait = max(RESEND_S, 1 / rate)

    def taken_at(self, seq: int) -> float:
        return self._start + seq / self._rate

    @property
    def finished(self) -> bool:
        return not self.in_flight and self.taken_at(self._next) >= self.end

    @property
    def unanswered(self) -> int:
        """How many were taken before the `end` and never acknowledged, sent or not."""
        taken = math.ceil((self.end - self._start) * self._rate)
        return len(self.in_flight) + max(0, taken - self._next)

    @property
    def due(self) -> float:
        fresh = self.taken_at(self._next)
        if len(self.in_flight) >= WINDOW or fresh >= self.end:
            fresh = math.inf
        return min(fresh, min(self.in_flight.values(), default=math.inf) + self._patience)

    def path_changed(self) -> None:
        self.in_flight = dict.fromkeys(self.in_flight, -math.inf)
        self._patience = EAGER_RESEND_S / 2

    def to_send(self, now: float) -> list[Sending]:
        """What should go out now, oldest first. Call it only while there is a path."""
        late = [seq for seq, sent in self.in_flight.items() if sent + self._patience <= now]
        sendings = [Sending(seq, first=False) for seq in late]
        if late:
            self._patience = min(2 * self._patience, self.longest_wait)
        room = WINDOW - len(self.in_flight)
        while room and (taken := self.taken_at(self._next)) <= now and taken < self.end:
            sendings.append(Sending(self._next, first=True))
            self._next, room = self._next + 1, room - 1
        self.in_flight.update((sending.seq, now) for sending in sendings)
        return sendings

    def acknowledge(self, seq: int) -> bool:
        """Whether it was still in flight."""
        if self.in_flight.pop(seq, None) is None:
            return False
        if not self.in_flight:
            self._patience = RESEND_S
        return True
