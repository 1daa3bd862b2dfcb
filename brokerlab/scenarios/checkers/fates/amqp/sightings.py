"""What the deliveries of other messages show of one that never came."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from brokerlab.scenarios.checkers.fates.account import Rows
from brokerlab.scenarios.checkers.fates.amqp.copies import Copy
from brokerlab.scenarios.history import NEVER, Ints

_COLUMNS = ("queue", "entered", "delivered", "is_distinct")


class _OfQueue(NamedTuple):
    entered: Ints
    """In ascending order."""
    first_from: Ints
    """The first delivery of a distinct message that entered then or later."""
    last_until: Ints
    """The last delivery of any message that entered then or earlier."""


class Sightings:
    """Add every copy that was delivered before asking anything."""

    def __init__(self) -> None:
        self._rows = Rows(_COLUMNS)
        self._by_queue: dict[int, _OfQueue] = {}

    def add(self, copy: Copy) -> None:
        distinct = copy.publish.is_distinct
        self._rows.add((copy.queue.index, copy.entered.earliest, copy.first_delivered, distinct))

    def overtaken(self, copy: Copy) -> int:
        """When its queue first delivered a message that surely came after it, or NEVER."""
        own = self._of(copy.queue.index)
        place = np.searchsorted(own.entered, copy.entered.latest, side="right")
        return int(own.first_from[place]) if place < len(own.entered) else NEVER

    def survived(self, copy: Copy, start: int, end: int) -> bool:
        """Whether its queue held some message from before `start` until after `end`."""
        own = self._of(copy.queue.index)
        place = np.searchsorted(own.entered, start)
        return bool(place and own.last_until[place - 1] > end)

    def _of(self, index: int) -> _OfQueue:
        if index not in self._by_queue:
            self._by_queue[index] = self._of_queue(index)
        return self._by_queue[index]

    @cached_property
    def _sorted(self) -> list[Ints]:
        columns = self._rows.columns()
        order = np.lexsort((columns[1], columns[0]))
        return [column[order] for column in columns]

    def _of_queue(self, index: int) -> _OfQueue:
        queues, *columns = self._sorted
        own = slice(*np.searchsorted(queues, [index, index + 1]))
        entered, delivered, is_distinct = (column[own] for column in columns)
        firsts = np.minimum.accumulate(np.where(is_distinct, delivered, NEVER)[::-1])[::-1]
        return _OfQueue(entered, firsts, np.maximum.accumulate(delivered))
