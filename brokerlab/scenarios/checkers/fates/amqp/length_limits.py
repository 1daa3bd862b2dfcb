"""When a queue's length limit can have dropped a message, from its arrivals and departures.

A queue hands out its oldest message first. So a message can be dropped only once enough later ones
have arrived to fill the queue, and only while they are still there.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from itertools import accumulate
from typing import NamedTuple

from brokerlab.formats.events.amqp import Settings
from brokerlab.scenarios.checkers.fates.amqp.copies import Copy, drops_head, exceeds
from brokerlab.scenarios.checkers.fates.amqp.topology import Queue
from brokerlab.scenarios.history import NEVER

_LONGEST_SEARCH = 1000
"""How many arrivals around one are looked at singly, which keeps the whole linear."""


class _Arrival(NamedTuple):
    earliest: int
    row: int
    latest: int
    channel: int
    size: int
    was_delivered: bool
    left: int
    """When a consumer settled it, or NEVER."""


class _QueueArrivals:
    def __init__(self, arrivals: list[_Arrival], limits: set[Settings]) -> None:
        self.arrivals = sorted(arrivals)
        self.bytes_before = [0, *accumulate(each.size for each in self.arrivals)]
        departures = sorted((each.left, each.size) for each in arrivals)
        bytes_left = [0, *accumulate(size for _, size in departures)]
        self.overfull: list[int] = []
        """The places of the arrivals that may have taken the queue past its limit."""
        for place, arrival in enumerate(self.arrivals):
            came = bisect_left(self.arrivals, (arrival.latest + 1,))
            went = bisect_left(departures, (arrival.earliest,))
            size = self.bytes_before[came] - bytes_left[went]
            if any(exceeds(settings, came - went, size) for settings in limits):
                self.overfull.append(place)

    def next_overfull(self, place: int) -> int | None:
        found = bisect_left(self.overfull, place)
        return self.overfull[found] if found < len(self.overfull) else None

    def filled_behind(self, copy: Copy, place: int, rivals: list[_Arrival]) -> int:
        """The place of the arrival that made those behind this one enough to fill the queue."""
        settings, last = copy.settings, len(self.arrivals)
        if settings.max_length is not None:
            last = min(last, place + settings.max_length - len(rivals))
        if settings.max_length_bytes is not None and place < len(self.arrivals):
            room = settings.max_length_bytes - sum(rival.size for rival in rivals)
            last = min(last, bisect_right(self.bytes_before, self.bytes_before[place] + room) - 1)
        return max(last, place)

    def surely_dropped(self, copy: Copy, place: int) -> int:
        """For a copy that a consumer returned: those behind it may have moved on meanwhile."""
        count, size = 1, copy.publish.size
        for later in range(place + 1, min(place + _LONGEST_SEARCH, len(self.arrivals))):
            arrival = self.arrivals[later]
            if arrival.left > copy.ready:
                count, size = count + 1, size + arrival.size
            if exceeds(copy.settings, count, size):
                return max(arrival.latest, copy.ready)
        return NEVER

    def rivals(self, copy: Copy, place: int) -> list[_Arrival]:
        """Arrivals that began before it, may have ended after it, and were not dropped."""
        earliest, _, channel = copy.entered
        return [
            each
            for each in self.arrivals[max(place - _LONGEST_SEARCH, 0) : place]
            if each.was_delivered and each.latest > earliest
            if not channel or each.channel != channel
        ]


class Arrivals:
    """Of the queues that have a length limit. Add them all, and then call `close`."""

    def __init__(self) -> None:
        self._added = defaultdict[Queue, list[_Arrival]](list)
        self._queues: dict[Queue, _QueueArrivals] = {}

    def add(self, copy: Copy) -> None:
        (earliest, latest, channel), (row, _, size, *_) = copy.entered, copy.publish
        was_delivered = copy.deliveries > 0
        left = copy.until if was_delivered else NEVER
        arrival = _Arrival(earliest, row, latest, channel, size, was_delivered, left)
        self._added[copy.queue].append(arrival)

    def close(self) -> None:
        while self._added:
            queue, arrivals = self._added.popitem()
            limits = {life.value for life in queue.timeline.lives}
            self._queues[queue] = _QueueArrivals(arrivals, limits)

    def overflow(self, copy: Copy, *, allow_for_races: bool = False) -> tuple[int, int]:
        """The span of time in which the limit can have taken it. Both are NEVER if it cannot."""
        if not (own := self._queues.get(copy.queue)):
            return NEVER, NEVER
        place = bisect_left(own.arrivals, (copy.entered.earliest, copy.publish.row))
        if not drops_head(copy.settings):  # it refuses what arrives while it is full
            is_refusable = own.next_overfull(place) == place
            return (copy.entered.earliest if is_refusable else NEVER), NEVER
        if copy.settings.max_priority:  # any overflow may have taken it, or spared it
            cause = own.next_overfull(place)
            return NEVER if cause is None else max(own.arrivals[cause].earliest, copy.ready), NEVER
        rivals = own.rivals(copy, place) if allow_for_races else []
        if (cause := own.next_overfull(own.filled_behind(copy, place, rivals))) is None:
            return NEVER, NEVER
        earliest, _, latest, *_ = own.arrivals[cause]
        latest = max(latest, copy.entered.latest, copy.ready)
        if copy.deliveries:
            latest = own.surely_dropped(copy, place)
        return max(earliest, copy.ready), latest
