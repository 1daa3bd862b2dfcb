"""The copies of one set of equal messages in one queue, and which of them a delivery takes."""

import heapq
from collections import deque
from dataclasses import dataclass, field

from brokerlab.scenarios.checkers.fates.amqp.copies import UNLIKELY, Copy
from brokerlab.scenarios.checkers.fates.amqp.marks import Marks
from brokerlab.scenarios.checkers.fates.amqp.topology import MS

CLOCK_ERROR_NS = MS
"""The most by which two hosts' records, or the broker's timers, can disagree."""


@dataclass(slots=True)
class _Alike:
    """The copies whose deliveries would have the same trait flags."""

    future: list[tuple[int, int, Copy]] = field(default_factory=list)
    """A heap of those that are not ready yet."""
    ranks: list[deque[Copy]] = field(default_factory=list)
    """The ready ones, oldest first: returned, owed, tentative, the rest, and struck by a fault."""
    doubtful: list[Copy] = field(default_factory=list)
    """The newest is the likeliest to be there, but gives its turn to the oldest of its line."""
    lines: dict[tuple[int, ...], deque[Copy]] = field(default_factory=dict)
    unlikely: list[Copy] = field(default_factory=list)

    def take(self, t: int, redelivered: bool) -> Copy | None:
        future = self.future
        if len(future) == 1 and not self.ranks:  # as for nearly every message
            if future[0][0] > t + CLOCK_ERROR_NS or not _is_waiting(future[0][2]):
                return None
            return future.pop()[2]
        self.ranks = self.ranks or [deque() for _ in range(5)]
        while future and future[0][0] <= t + CLOCK_ERROR_NS:
            copy = heapq.heappop(future)[2]
            self.ranks[_rank(copy)].append(copy)
        returned, owed, tentative, rest, struck = self.ranks
        for rank in (returned, owed, tentative) if redelivered else (owed, tentative, returned):
            if found := self._oldest(rank, t):
                return found
        for rank in struck, rest:
            if found := self._oldest(rank, t):
                return found
        return None

    def put_back(self, copy: Copy) -> None:
        heapq.heappush(self.future, (copy.ready, -id(copy), copy))

    def take_doubtful(self) -> Copy | None:
        for last_resort in self.doubtful, self.unlikely:
            while last_resort:
                copy = last_resort.pop()
                if copy.line and last_resort is self.doubtful:
                    copy = self.lines[copy.line].popleft()
                if _is_waiting(copy):
                    return copy
        return None

    def _oldest(self, rank: deque[Copy], t: int) -> Copy | None:
        while rank:
            copy = rank.popleft()
            if not _is_waiting(copy):
                continue
            if copy.doubtful_from == UNLIKELY:
                self.unlikely.append(copy)
            elif t >= copy.doubtful_from:
                self.doubtful.append(copy)
                if copy.line:
                    self.lines.setdefault(copy.line, deque()).append(copy)
            elif t >= copy.struck and copy.is_owed and rank is not self.ranks[-1]:
                self.ranks[-1].append(copy)
            else:
                return copy
        return None


@dataclass(slots=True)
class Waiting:
    by_traits: dict[int, _Alike] = field(default_factory=dict)
    rejected: list[Copy] = field(default_factory=list)
    last: Copy | None = None
    marks: Marks | None = None
    """None for a message that has no equal, and in a stream."""
    acks_in_doubt: int = 0
    suspects: dict[int, list[Copy]] = field(default_factory=dict)
    """By its mark: those taken by a redelivery that may as well have repeated an equal message."""

    def offer(self, copy: Copy, traits: int, serial: int) -> None:
        if traits not in self.by_traits:
            self.by_traits[traits] = _Alike()
        heapq.heappush(self.by_traits[traits].future, (copy.ready, serial, copy))

    def take(self, t: int, traits: int, redelivered: bool) -> Copy | None:
        """Any will do if none has its traits, since a rejoin or a program can change those."""
        own = self.by_traits.get(traits)
        if own and (copy := own.take(t, redelivered) or own.take_doubtful()):
            if len(self.by_traits) == 1 or copy.is_owed or copy.deliveries:
                return copy
            return self._owed_instead(copy, own, t, redelivered)
        for others in self.by_traits.values():
            if copy := others.take(t, redelivered):
                return copy
        for others in self.by_traits.values():
            if copy := others.take_doubtful():
                return copy
        return None

    def _owed_instead(self, unowed: Copy, own: _Alike, t: int, redelivered: bool) -> Copy:
        """Traits can change on the way, so they alone must not make a loss."""
        for others in self.by_traits.values():
            if others is not own and (copy := others.take(t, redelivered)):
                if copy.is_owed:
                    own.put_back(unowed)
                    return copy
                others.put_back(copy)
        return unowed


def _is_waiting(copy: Copy) -> bool:
    return copy.fate is None and not copy.is_void


def _rank(copy: Copy) -> int:
    if copy.deliveries:
        return 0
    if not copy.is_owed:
        return 3
    return 2 if copy.is_tentative else 1
