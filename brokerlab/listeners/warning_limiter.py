"""Warnings that every message could earn, said once in a while."""

import time

from brokerlab.formats.events.log import EventLog

REPEAT_S = 600.0
MOST = 100
"""Different texts in that time. They hold names that clients choose."""
MAY_BE_LOST = "confirmed messages may be lost"
"""A warning that ends so is never crowded out."""


class WarningLimiter:
    def __init__(self, events: EventLog) -> None:
        self._events = events
        self._said: dict[str, float] = {}

    def __call__(self, text: str) -> None:
        now = time.monotonic()
        self._said = {said: at for said, at in self._said.items() if now - at < REPEAT_S}
        if text not in self._said and (len(self._said) < MOST or text.endswith(MAY_BE_LOST)):
            self._said[text] = now
            self._events.warn(text)
