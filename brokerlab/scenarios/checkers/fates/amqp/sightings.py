"""What the deliveries of other messages show of one that never came."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from brokerlab.scenarios.checkers.fates.account import Rows
from brokerlab.scenarios.checkers.fates.amqp.copies import Copy
from brokerlab.scenarios.history import NEVER, Ints

_COLUMNS = ("queue", "entered", "delivered", "is_distinct", "released", "channel")


class _OfQueue(NamedTuple):
    entered: Ints
    """In ascending order."""
    first_from: Ints
    """The first delivery of a distinct message that entered then or later."""
    last_until: Ints
    """The last delivery of any message that entered then or earlier."""
    cleared: Ints
    """When the delivered messages that entered then or earlier were all out of the way."""
    delivered: Ints
    """The first deliveries, in ascending order."""
    busy_until: Ints
    """When that message and all that were delivered before it had been settled."""
    newest: Ints
    """When the newest of those entered."""


class Sightings:
    """Add every copy that was delivered before asking anything."""

    def __init__(self) -> None:
        self._rows = Rows(_COLUMNS)
        self._by_queue: dict[int, _OfQueue] = {}
        self._by_channel: dict[tuple[int, int], _OfQueue] = {}

    def add(self, copy: Copy) -> None:
        times = copy.entered.earliest, copy.first_delivered
        details = copy.publish.is_distinct, copy.until, copy.entered.channel
        self._rows.add((copy.queue.index, *times, *details))

    def overtaken(self, copy: Copy) -> int:
        """When its queue first delivered a message that surely came after it, or NEVER."""
        own = self._of(copy.queue.index)
        place = np.searchsorted(own.entered, copy.entered.latest, side="right")
        return int(own.first_from[place]) if place < len(own.entered) else NEVER

    def overtaken_in_channel(self, copy: Copy) -> int:
        """When its queue first delivered a later message of its own channel, or NEVER."""
        key = copy.queue.index, copy.entered.channel
        if key not in self._by_channel:
            self._by_channel[key] = self._of_queue(*key)
        own = self._by_channel[key]
        place = np.searchsorted(own.entered, copy.entered.earliest, side="right")
        return int(own.first_from[place]) if place < len(own.entered) else NEVER

    def survived(self, copy: Copy, start: int, end: int) -> bool:
        """Whether its queue held some message from before `start` until after `end`."""
        own = self._of(copy.queue.index)
        place = np.searchsorted(own.entered, start)
        return bool(place and own.last_until[place - 1] > end)

    def cleared_ahead(self, copy: Copy) -> int:
        """When the delivered messages that entered before it last left the queue, or 0."""
        own = self._of(copy.queue.index)
        place = np.searchsorted(own.entered, copy.entered.earliest)
        return int(own.cleared[place - 1]) if place else 0

    def idle_from(self, copy: Copy, t: int) -> int:
        """When its queue's consumers had settled all that they were given before `t`."""
        own = self._of(copy.queue.index)
        place = np.searchsorted(own.delivered, t)
        return int(own.busy_until[place - 1]) if place else 0

    def newest_delivered(self, copy: Copy, t: int) -> int:
        """When the newest message entered that its queue had delivered by `t`, or 0."""
        own = self._of(copy.queue.index)
        place = np.searchsorted(own.delivered, t, side="right")
        return int(own.newest[place - 1]) if place else 0

    def _of(self, index: int) -> _OfQueue:
        if index not in self._by_queue:
            self._by_queue[index] = self._of_queue(index)
        return self._by_queue[index]

    @cached_property
    def _sorted(self) -> list[Ints]:
        columns = self._rows.columns()
        order = np.lexsort((columns[1], columns[0]))
        return [column[order] for column in columns]

    def _of_queue(self, index: int, channel: int | None = None) -> _OfQueue:
        queues, *columns, channels = self._sorted
        own = slice(*np.searchsorted(queues, [index, index + 1]))
        columns = [column[own] for column in columns]
        if channel is not None:
            columns = [column[channels[own] == channel] for column in columns]
        entered, delivered, is_distinct, released = columns
        firsts = np.minimum.accumulate(np.where(is_distinct, delivered, NEVER)[::-1])[::-1]
        order = np.argsort(delivered)
        so_far = (np.maximum.accumulate(times[order]) for times in (released, entered))
        cleared = np.maximum.accumulate(np.where(released < NEVER, released, delivered))
        last_until = np.maximum.accumulate(delivered)
        return _OfQueue(entered, firsts, last_until, cleared, delivered[order], *so_far)
