"""Finds the repeats among equal messages whose routing keys or properties differ.

Those never choose which copy a delivery takes, since a broker or a plugin can change them. But once
every message that was sent with one mark has been acked, another delivery with it is a repeat,
whether or not the broker says so.
"""

from collections import Counter

from brokerlab.formats.events.amqp import without_key
from brokerlab.scenarios.checkers.fates.amqp.copies import Copy


class Marks:
    """Of one set of equal messages in one queue. A mark of 0 says nothing."""

    def __init__(self) -> None:
        self._unacked = Counter[int]()
        """At most how many with each mark the queue can still deliver."""
        self._acked: dict[int, Copy] = {}

    def entered(self, mark: int, copy: Copy) -> None:
        if mark:
            self._unacked[without_key(mark) if copy.parent else mark] += 1

    def acked(self, mark: int, copy: Copy) -> None:
        if mark in self._unacked:
            self._unacked[mark] -= 1
            self._acked[mark] = copy

    def is_new(self, mark: int) -> bool:
        """Whether it was sent, and no message with it has been acked."""
        return mark in self._unacked and mark not in self._acked

    def repeated(self, mark: int) -> Copy | None:
        """The copy that a delivery with this mark surely repeats."""
        # One that was dead-lettered and then published anew may show its routing key again.
        may_wait = self._unacked[mark] > 0 or self._unacked[without_key(mark)] > 0
        return None if may_wait else self._acked.get(mark)
