"""Skipping, on a busy standby, the messages that are settled before it would have stored them.

A message waits for a moment if only sessions that are connected elsewhere would get it. Once all of
them have settled it, the local broker would have nothing left of it.

It waits longer while the subscribers are working their way up to it. Load slows them, and a standby
that then took on all the messages would slow them further.
"""

import math

from brokerlab.listeners.mqtt.operations import Message
from brokerlab.listeners.mqtt.routes import Route
from brokerlab.protocols.mqtt.codec import QOS_BITS

BUSY_PER_S = 200
"""Below this many publishes a second, replay is immediate."""
MAX_STRETCH = 5
"""Of the configured delay."""
_MEASURE_S = 0.1


class Elision:
    def __init__(self, delay_s: float) -> None:
        self.knows_all_sessions = False
        """Whether the ledger has been corrected by the local broker's database."""
        self.local_streams: set[int] = set()
        """Any local client may want any message, and at once."""
        self._delay_s = delay_s
        self._is_busy = False
        self._counted, self._counted_since = 0, 0.0
        self._unsettled: dict[int, int] = {}
        """By a waiting message's serial, how many of its copies are yet to be settled."""
        self._reached = -math.inf
        """When the last message was published that was settled by all while it waited."""

    def published(self, message: Message, routes: list[Route]) -> None:
        """Take a publish of another broker's client, with the subscriptions that it matches."""
        self._counted += 1
        if (span_s := message.at - self._counted_since) >= _MEASURE_S:
            self._is_busy = self._counted >= BUSY_PER_S * span_s and self._delay_s > 0
            self._counted, self._counted_since = 0, message.at
        if not (self._is_busy and self.knows_all_sessions) or self.local_streams:
            return
        if not message.awaited or message.content.retain:
            return
        for session, via in routes:
            if session.holder is None or session.groups or not via.options & QOS_BITS:
                return
        self._unsettled[message.serial] = len(routes)

    def settled(self, message: Message) -> None:
        if (left := self._unsettled.get(message.serial)) is not None:
            self._unsettled[message.serial] = left - 1
            if left == 1:
                self._reached = message.at

    def keep_all(self) -> None:
        """Someone may want the waiting messages who did not when they were published."""
        self._unsettled.clear()

    def should_wait(self, message: Message, now: float) -> bool:
        is_next = 0 <= message.at - self._reached < MAX_STRETCH * self._delay_s
        wait_s = self._delay_s * (MAX_STRETCH if is_next else 1)
        return self._unsettled.get(message.serial, 0) > 0 and now < message.at + wait_s

    def skips(self, message: Message) -> bool:
        """Whether a message whose wait is over can be left out. Ask once."""
        return self._unsettled.pop(message.serial, -1) == 0 and not message.awaited
