"""Spans of time in which a client wanted service, and the arithmetic on them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from brokerlab.scenarios.history import NEVER, Client, Ints

STALL_FLOOR_NS = 25_000_000
"""A shorter wait is a stall only if the client lost its connection."""

STALL_FACTOR = 2.5
NOTABLE_NS = int(STALL_FLOOR_NS / STALL_FACTOR)
"""A shorter wait is no stall, and does not raise `stall_threshold` either."""

_BRIDGED_NS = 5_000_000
_PACE_SAMPLES = 100
_REPEATS_OF_A_PACE = 4
_EVEN_WITHIN = 1.25
"""Fewer pauses are a pace too, if they are this alike."""
_REST_NS = 250_000_000
"""A longer pause is the program's choice, and no hiccup of the machine."""


class Spans(NamedTuple):
    """In the order of `since`."""

    since: Ints
    until: Ints

    @classmethod
    def of(cls, pairs: Iterable[tuple[int, int]]) -> "Spans":
        return cls(*np.array(sorted(pairs), np.int64).reshape(-1, 2).T)

    @classmethod
    def gathered(cls, parts: Iterable["Spans"]) -> "Spans":
        since, until = np.concatenate([cls.of(()), *parts], axis=1)
        order = np.argsort(since, kind="stable")
        return cls(since[order], until[order])

    @property
    def lengths(self) -> Ints:
        return self.until - self.since

    def where(self, chosen: NDArray[np.bool_] | slice) -> "Spans":
        return Spans(self.since[chosen], self.until[chosen])

    def pairs(self) -> list[tuple[int, int]]:
        return list(zip(self.since.tolist(), self.until.tolist(), strict=True))

    def overlapping(self, since: int, until: int) -> "Spans":
        """Those that reach into a span, cut to it. They must not overlap each other."""
        first = np.searchsorted(self.until, since, side="right")
        chosen = self.where(slice(first, np.searchsorted(self.since, until)))
        return Spans(chosen.since.clip(since), chosen.until.clip(None, until))


class Break(NamedTuple):
    """A client was without a connection."""

    lost: int
    back: int


class Unsure(NamedTuple):
    """A client had no service from then on, and nothing shows whether it wanted any."""

    since: int
    why: str
    """And what to change."""


@dataclass(frozen=True)
class ClientWaits:
    client: Client
    waits: Spans
    """They do not overlap. The last ends at NEVER if service never came."""
    breaks: Sequence[Break]
    served: Ints
    """When it had a confirm, a delivery or an answer, in order."""
    last_active: int
    """When it last asked for service or had some."""
    gave_up: int = NEVER
    """When it ended a wait that service never ended."""
    unsure: Unsure | None = None


def waits_between_services(since: Ints, until: Ints, served: NDArray[np.bool_]) -> Spans:
    """The union of spans that may overlap, split wherever the oldest of them ends in service."""
    order = np.argsort(since, kind="stable")
    since, until, served = since[order], np.maximum.accumulate(until[order]), served[order]
    since[1:] = np.maximum(since[1:], until[:-1])
    real = np.flatnonzero(until > since)
    if not len(real):
        return Spans.of(())
    since, until, served = since[real], until[real], served[real]
    splits = served[:-1] | (since[1:] - until[:-1] > _BRIDGED_NS)
    return Spans(since[np.r_[True, splits]], until[np.r_[splits, True]])


def intersection(first: Spans, second: Spans) -> Spans:
    """The time that both cover. Neither may overlap itself."""
    lowest = np.searchsorted(second.until, first.since, side="right")
    counts = (np.searchsorted(second.since, first.until) - lowest).clip(0)
    of_first = np.repeat(np.arange(len(counts)), counts)
    of_second = np.arange(len(of_first)) + np.repeat(lowest - (np.cumsum(counts) - counts), counts)
    return Spans(
        np.maximum(first.since[of_first], second.since[of_second]),
        np.minimum(first.until[of_first], second.until[of_second]),
    )


def earliest_onward(times: Ints) -> Ints:
    """For each place, the least of the times from there on."""
    return np.minimum.accumulate(times[::-1])[::-1]


def next_after(times: Ints, moments: Ints) -> Ints:
    """For each moment, the first of the sorted times that is later, or NEVER."""
    if not len(times):
        return np.full_like(moments, NEVER)
    places = np.searchsorted(times, moments, side="right")
    return np.where(places < len(times), times.take(places, mode="clip"), NEVER)


def stall_threshold(quiet: Spans) -> int:
    """The longest wait that is no stall, given the waits before any fault.

    The very longest of those is left out, with all that end with it: a link repeats its stalls, and
    one hiccup of the machine must not hide a fault's.
    """
    if not len(quiet.since):
        return STALL_FLOOR_NS
    longest = quiet.lengths.argmax()
    apart = abs(quiet.until - quiet.until[longest]) > quiet.lengths[longest] // 10
    return max(STALL_FLOOR_NS, int(STALL_FACTOR * quiet.lengths[apart].max(initial=0)))


def next_beat(operations: Ints, lost: int) -> int:
    """When a program's next operation was due, if it was keeping a pace up to a break; or NEVER.

    The wire does not show a program that wants to work and has no connection, so its pace does:
    the longest pause that it has lately made several times. It may be half of that late.
    """
    count = int(np.searchsorted(operations, lost, side="right"))
    recent = operations[max(count - _PACE_SAMPLES, 0) : count]
    pauses = np.sort(np.diff(recent))[-_REPEATS_OF_A_PACE:]
    is_even = len(pauses) > 1 and pauses[-1] < _EVEN_WITHIN * pauses[0]
    if len(pauses) < _REPEATS_OF_A_PACE and not is_even:
        return NEVER
    pace = int(pauses[0])
    beat = int(recent[-1]) + pace
    return max(beat, lost) if beat + pace // 2 >= lost else NEVER


def end_of_rest(operations: Ints, lost: int, faults: Ints) -> int:
    """When a program that works in bursts or at random would have gone on after a break; or NEVER.

    That is after its longest rest, if it has come back from several. It may be half of that late.
    """
    earlier = operations[: np.searchsorted(operations, lost, side="right")]
    pauses = np.diff(earlier)[np.diff(np.searchsorted(faults, earlier)) == 0]
    if np.count_nonzero(pauses > _REST_NS) < 2:
        return NEVER
    rest = int(pauses.max())
    end = int(earlier[-1]) + rest
    return max(end, lost) if end + rest // 2 >= lost else NEVER
