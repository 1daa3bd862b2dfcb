"""When a queue's length limit can have dropped a message, from the order of arrivals.

A queue hands out its oldest message first. So a message that is still there when enough later
ones have arrived to fill the queue is dropped then, whatever the consumers did.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from itertools import accumulate
from typing import NamedTuple

from brokerlab.scenarios.checkers.fates.amqp.copies import Copy, drops_head
from brokerlab.scenarios.checkers.fates.amqp.topology import Queue
from brokerlab.scenarios.history import NEVER

_LONGEST_RACE = 1000
"""How many earlier arrivals are searched for ones that may in truth have come later."""


class _Arrival(NamedTuple):
    earliest: int
    row: int
    latest: int
    channel: int
    size: int
    was_delivered: bool


class Arrivals:
    """Of the queues that have a length limit. Add them all, and then call `close`."""

    def __init__(self) -> None:
        self._arrivals = defaultdict[Queue, list[_Arrival]](list)
        self._bytes_before: dict[Queue, list[int]] = {}

    def add(self, copy: Copy) -> None:
        (earliest, latest, channel), publish = copy.entered, copy.publish
        arrival = earliest, publish.row, latest, channel, publish.size, copy.deliveries > 0
        self._arrivals[copy.queue].append(_Arrival(*arrival))

    def close(self) -> None:
        for queue, arrivals in self._arrivals.items():
            arrivals.sort()
            self._bytes_before[queue] = [0, *accumulate(each.size for each in arrivals)]

    def overflow(self, copy: Copy, *, allow_for_races: bool = False) -> tuple[int, int]:
        """The span of time in which the limit can first have pushed it out, or NEVER."""
        if copy.queue not in self._bytes_before:
            return NEVER, NEVER
        arrivals, settings = self._arrivals[copy.queue], copy.settings
        place = bisect_left(arrivals, (copy.entered.earliest, copy.publish.row))
        if not drops_head(settings):
            return copy.entered[:2] if self._may_be_full(copy, place) else (NEVER, NEVER)
        if settings.max_priority:
            place = 0  # the head is the message of the highest priority, however young
        rivals = self._rivals(copy, place) if allow_for_races else []
        last = len(arrivals)
        if settings.max_length is not None:
            last = min(last, place + settings.max_length - len(rivals))
        if settings.max_length_bytes is not None:
            before = self._bytes_before[copy.queue]
            room = settings.max_length_bytes - sum(rival.size for rival in rivals)
            last = min(last, bisect_right(before, before[place] + room) - 1)
        if last >= len(arrivals):
            return NEVER, NEVER
        cause = arrivals[max(last, 0)]
        return max(cause.earliest, copy.ready), max(cause.latest, copy.entered.latest, copy.ready)

    def _rivals(self, copy: Copy, place: int) -> list[_Arrival]:
        """Arrivals that began before it, may have ended after it, and were not dropped."""
        earliest, _, channel = copy.entered
        return [
            each
            for each in self._arrivals[copy.queue][max(place - _LONGEST_RACE, 0) : place]
            if each.was_delivered and each.latest > earliest
            if not channel or each.channel != channel
        ]

    def _may_be_full(self, copy: Copy, place: int) -> bool:
        """For a queue that refuses what is published while it is full."""
        arrivals, settings = self._arrivals[copy.queue], copy.settings
        place = max(place, bisect_left(arrivals, (copy.entered.latest,)) - 1)
        if settings.max_length is not None and place >= settings.max_length:
            return True
        size = self._bytes_before[copy.queue][place] + copy.publish.size
        return settings.max_length_bytes is not None and size > settings.max_length_bytes
