"""When messages that the listener published anew are due to expire.

A broker counts a TTL from its own receipt of a message, so a copy that was loaded in a rejoin
would outlive the original. The listener keeps the original's deadline and acts on it itself.
"""

import math
from collections import deque
from dataclasses import dataclass, field

from brokerlab.listeners.amqp.concurrent_activity import Recent
from brokerlab.protocols.amqp.events import Queue
from brokerlab.protocols.amqp.message import DEAD_LETTERED, Message, traits

REMEMBERED_ARRIVALS = 200_000


@dataclass(slots=True)
class _Entry:
    fingerprint: int
    due: float
    """Infinite if the message's age is unknown."""
    expires_anyway: float
    is_waiting: bool = True


@dataclass(slots=True)
class _Entries:
    in_order: deque[_Entry] = field(default_factory=deque)
    by_fingerprint: dict[int, deque[_Entry]] = field(default_factory=dict)

    def remove(self, fingerprint: int) -> None:
        if twins := self.by_fingerprint.get(fingerprint):
            twins.popleft().is_waiting = False
            if not twins:
                del self.by_fingerprint[fingerprint]


class Expiry:
    def __init__(self) -> None:
        self._arrivals: Recent[float] = Recent(REMEMBERED_ARRIVALS)
        self.queues: dict[Queue, _Entries] = {}

    def arrived(self, message: Message, now: float) -> None:
        """Of identical messages the latest counts, so that none expires early."""
        self._arrivals.put(message.fingerprint(), now)

    def age_s(self, message: Message, now: float) -> float | None:
        """How long it has been in its queue at least, if that is known."""
        arrived = self._arrivals.get(message.fingerprint(), math.inf)
        if arrived > now or DEAD_LETTERED in message.properties:
            return None
        return now - arrived

    def republished(
        self, queue: Queue, ttl_s: float | None, message: Message, age_s: float | None, now: float
    ) -> None:
        """Call before a message is published anew to a queue whose own TTL is `ttl_s`."""
        limits = [one for one in (ttl_s, traits(message.properties).ttl_s) if one is not None]
        if not limits:
            return
        entry = _Entry(message.fingerprint(), math.inf, now + min(limits))
        if age_s is not None:
            entry.due = entry.expires_anyway - age_s
            arrived = max(now - age_s, self._arrivals.get(entry.fingerprint, -math.inf))
            self._arrivals.put(entry.fingerprint, arrived)
        entries = self.queues.setdefault(queue, _Entries())
        entries.in_order.append(entry)
        entries.by_fingerprint.setdefault(entry.fingerprint, deque()).append(entry)

    def left(self, queue: Queue, message: Message) -> None:
        """A message was delivered, and what looks like it from now on is another."""
        if entries := self.queues.get(queue):
            entries.remove(message.fingerprint())

    def forget(self, queue: Queue) -> None:
        self.queues.pop(queue, None)

    def due(self, queue: Queue, now: float, at_least: int = 0) -> list[int]:
        """The fingerprints that should have left the head of a queue by now.

        `at_least` says that so many have expired at another broker, whatever their age.
        """
        entries, found = self.queues.get(queue, _Entries()), list[int]()
        waiting = entries.in_order
        while waiting and (not waiting[0].is_waiting or waiting[0].expires_anyway <= now):
            if (gone := waiting.popleft()).is_waiting:
                entries.remove(gone.fingerprint)
        if not waiting:
            self.forget(queue)
        for entry in (entry for entry in waiting if entry.is_waiting):
            if entry.due > now and (entry.due < math.inf or len(found) >= at_least):
                break
            found.append(entry.fingerprint)
        return found

    def remove(self, queue: Queue, fingerprints: list[int]) -> None:
        for fingerprint in fingerprints:
            self.queues.get(queue, _Entries()).remove(fingerprint)
