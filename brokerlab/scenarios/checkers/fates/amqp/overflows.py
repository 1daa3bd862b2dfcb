"""Which messages a `drop-head` limit can have taken, found by replaying each queue's length.

`length_limits` goes by arrivals alone, since it guides the matching. Once that is done, it is known
when each message waited. One that a consumer has does not count toward the limit, and an overflow
takes only as many as make the rest fit.
"""

import heapq
from collections import defaultdict

import numpy as np

from brokerlab.formats.events.amqp import Settings
from brokerlab.scenarios.checkers.fates.account import Rows
from brokerlab.scenarios.checkers.fates.amqp.copies import Copy, drops_head, exceeds
from brokerlab.scenarios.checkers.fates.amqp.topology import Queue
from brokerlab.scenarios.history import NEVER, Ints

_Name = tuple[int, int, int]
"""What tells a copy from its queue's others in every pass, the oldest first."""
_COLUMNS = ("t", "change", "size", "expires", "entered", "row", "path")
_CHANGE, _EXPIRES = _COLUMNS.index("change"), _COLUMNS.index("expires")
_CAME_FOR_GOOD, _CAME, _WENT = range(3)
"""The first is the start of a wait that no delivery ended."""


class Overflows:
    """Add every wait before asking anything."""

    def __init__(self) -> None:
        self._changes = defaultdict[Queue, Rows](lambda: Rows(_COLUMNS))
        self._pushed_out: dict[Queue, dict[_Name, tuple[int, int]]] = {}

    def add(self, copy: Copy, ready: int, delivered: int = NEVER) -> None:
        """A span of time in which a copy may have been waiting for a consumer."""
        changes, rest = self._changes[copy.queue], (copy.publish.size, copy.expires, *_name(copy))
        changes.add((ready, _CAME if delivered < NEVER else _CAME_FOR_GOOD, *rest))
        if delivered < NEVER:
            changes.add((max(delivered, ready), _WENT, *rest))

    def narrow(self, copy: Copy, span: tuple[int, int]) -> tuple[int, int]:
        """What remains of a span of time in which the limit may have taken a missing copy."""
        queue = copy.queue
        if not drops_head(copy.settings):
            return span
        if queue not in self._pushed_out:
            self._pushed_out[queue] = self._spans(queue, copy.settings)
        earliest, latest = self._pushed_out[queue].get(_name(copy), span)
        return max(span[0], earliest), max(span[1], latest)

    def _spans(self, queue: Queue, settings: Settings) -> dict[_Name, tuple[int, int]]:
        if any(life.value != settings for life in queue.timeline.lives):
            return {}  # it was declared anew with other arguments
        columns = self._changes.pop(queue, Rows(_COLUMNS)).columns()
        changes = np.column_stack(columns)[np.lexsort((columns[1], columns[0]))]
        if settings.max_priority and not _only_counts_matter(queue, settings, changes):
            return {}
        soonest = _replay(changes, settings)
        spans = {name: (t, t) for name, t in soonest.items()}
        if returned := _returned_after_an_expiry(changes):
            has_expired = changes[:, _EXPIRES] <= max(returned.values())
            is_unseen = changes[:, _CHANGE] == _CAME_FOR_GOOD
            latest = _replay(changes[~(has_expired & is_unseen)], settings)
            spans |= {name: (soonest[name], latest.get(name, NEVER)) for name in returned}
        return spans


def _only_counts_matter(queue: Queue, settings: Settings, changes: Ints) -> bool:
    """Whether the losses are as many whichever ones were dropped, as priorities decide that."""
    has_other_exits = queue.removals or (changes[:, _EXPIRES] < NEVER).any()
    return settings.max_length_bytes is None and not has_other_exits


def _replay(changes: Ints, settings: Settings) -> dict[_Name, int]:
    """For each copy that no delivery took: when it was pushed out, or NEVER."""
    found: dict[_Name, int] = {}
    unseen: list[tuple[_Name, int]] = []
    count = total = 0
    for t, change, size, _, entered, row, path in map(np.ndarray.tolist, changes):
        step = -1 if change == _WENT else 1
        count, total = count + step, total + step * size
        if change == _CAME_FOR_GOOD:
            found[entered, row, path] = NEVER
            heapq.heappush(unseen, ((entered, row, path), size))
        while unseen and exceeds(settings, count, total):
            name, size = heapq.heappop(unseen)
            count, total, found[name] = count - 1, total - size, t
    return found


def _returned_after_an_expiry(changes: Ints) -> dict[_Name, int]:
    """When each copy came back behind which another was free to expire, and so to make room."""
    found: dict[_Name, int] = {}
    timed: list[tuple[int, _Name]] = []
    newest_expired = 0, 0, 0
    unseen = changes[changes[:, _CHANGE] == _CAME_FOR_GOOD]
    for t, _, _, expires, entered, row, path in map(np.ndarray.tolist, unseen):
        while timed and timed[0][0] <= t:
            newest_expired = max(newest_expired, heapq.heappop(timed)[1])
        if newest_expired > (name := (entered, row, path)):
            found[name] = t
        if expires < NEVER:
            heapq.heappush(timed, (expires, name))
    return found


def _name(copy: Copy) -> _Name:
    return copy.entered.earliest, copy.publish.row, copy.path
