"""Decides when a gateway has lost its brokers, and should leave its sensors to another.

Silence alone is no reason: in a failover every gateway waits, and a handover would gain nothing.
So a waiting gateway asks the others, and resigns only if one of them gets an answer from a broker
while it still gets none.
"""

import math
from collections.abc import Sequence
from itertools import cycle, islice
from typing import Protocol

ASKED_AT_A_TIME = 4


class Actions(Protocol):
    def probe(self) -> None:
        """Send the broker something that it must answer."""

    def ask(self, gateway: str) -> None:
        """Ask another gateway whether its broker answers."""

    def vouch(self, gateway: str) -> None:
        """Tell a gateway that asked that ours does."""

    def resign(self, since: float) -> None: ...

    def rejoin(self) -> None: ...


class BrokerWatch:
    """It asks after half of `patience_s`, and resigns another half after the first yes."""

    def __init__(self, others: Sequence[str], patience_s: float, actions: Actions) -> None:
        self._others, self._batch = cycle(others), min(len(others), ASKED_AT_A_TIME)
        self._patience_s, self._actions = patience_s, actions
        self._askers: set[str] = set()
        self.reset()

    def reset(self) -> None:
        self._waiting_since: float | None = None
        self._ask_at = self._resign_at = math.inf
        self._resigned = False

    @property
    def due(self) -> float:
        return min(self._ask_at, self._resign_at)

    def reading_taken(self, now: float) -> None:
        """There is a reading for a broker to confirm."""
        if self._waiting_since is None:
            self._waiting_since, self._ask_at = now, now + self._patience_s / 2

    def broker_answered(self) -> None:
        """A confirm, a login or the answer to a probe has come."""
        while self._askers:
            self._actions.vouch(self._askers.pop())
        resigned = self._resigned
        self.reset()
        if resigned:
            self._actions.rejoin()

    def asked(self, gateway: str) -> None:
        self._askers.add(gateway)
        self._actions.probe()

    def vouched(self, now: float) -> None:
        if self._waiting_since is None or self._resigned:
            return
        # An earlier yes answers a question from an earlier wait.
        if now >= self._waiting_since + self._patience_s / 2:
            self._resign_at = min(self._resign_at, now + self._patience_s / 2)

    def advance(self, now: float) -> None:
        if self._resign_at <= now and self._waiting_since is not None:
            self._resign_at, self._resigned = math.inf, True
            self._actions.resign(self._waiting_since)
        if self._ask_at <= now:
            self._ask_at = now + self._patience_s / 4
            self._actions.probe()
            if not self._resigned:
                for gateway in islice(self._others, self._batch):
                    self._actions.ask(gateway)
