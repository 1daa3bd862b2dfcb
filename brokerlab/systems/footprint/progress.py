"""How far a running ledger has got, from either engine's events, and how its run winds down."""

import math
from collections.abc import Callable

from brokerlab.systems.footprint import events

PATIENCE_S = 20
"""How long the last activities are waited for while none is answered, besides ten timeouts."""

Wait = Callable[[Callable[[], bool], float], bool]
"""Lets the parties run until a condition holds or the seconds are up, and returns which."""


class Progress:
    def __init__(self, source: events.Events) -> None:
        self._source = source
        self.founded = source.events(events.LedgerFounded)[0]

    def heights(self) -> dict[str, int]:
        """Of each honest delegate's chain."""
        reached = {e.delegate: e.height for e in self._source.events(events.BlockAppended)}
        return {name: reached.get(name, 0) for name in self.founded.honest}

    def speaker(self) -> str:
        """That of the latest height and view that an honest delegate has reached."""
        height = max(self.heights().values(), default=0) + 1
        views = [
            event.view
            for event in self._source.events(events.ViewChanged)
            if event.height == height and event.delegate in self.founded.honest
        ]
        return self.founded.charter.speaker(height, max(views, default=0))

    def unanswered(self) -> set[str]:
        read = self._source.events
        answered = {event.id for event in read(events.ActivityAcknowledged)}
        answered |= {event.id for event in read(events.ActivityRefused)}
        return {event.id for event in read(events.ActivityReported)} - answered

    def wind_down(self, wait: Wait) -> None:
        """Wait for as long as answers still come, and then a little for delegates that lag."""
        timeout_s = self.founded.charter.timeout_s
        while left := self._left():
            if not wait(lambda: self._left() < left, PATIENCE_S + 10 * timeout_s):
                return
        wait(lambda: len(set(self.heights().values())) <= 1, 3 * timeout_s)

    def _left(self) -> float:
        return len(self.unanswered()) if self._source.events(events.TradeStopped) else math.inf
