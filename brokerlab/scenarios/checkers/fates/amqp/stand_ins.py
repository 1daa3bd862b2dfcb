"""The deliveries of equal messages that prove less than they seem to.

A delivery is credited to a confirmed message if it can be. It may have been another's all the same:
one that had no answer, one that is taken to have expired, or one that a stream gave out before.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping

from brokerlab.formats.events.amqp import Answer
from brokerlab.scenarios.checkers.fates.amqp.copies import UNLIKELY, Copy
from brokerlab.scenarios.checkers.fates.amqp.topology import Queue
from brokerlab.scenarios.checkers.fates.exposure import Exposure


def unproven(
    copies: list[Copy], in_streams: Mapping[Queue, int], exposure: Exposure, end: int
) -> Iterator[Copy]:
    """The delivered copies that may have been lost, out of one set of equal messages.

    `in_streams` says how many of them each stream is known to have held.
    """
    spare = defaultdict[Queue, list[Copy]](list)
    for queue, held in in_streams.items():
        read = [copy for copy in copies if copy.queue is queue and copy.deliveries]
        read.sort(key=lambda copy: (copy.is_owed, copy.entered.earliest))
        for copy in read[: max(len(read) - held, 0)]:
            if copy.is_owed:
                yield copy
            else:
                spare[queue].append(copy)
    if not exposure.hazards:
        return
    for copy in copies:
        if _can_stand_in(copy, end):
            spare[copy.queue].append(copy)
    exposed = defaultdict[Queue, list[Copy]](list)
    for copy in copies:
        if copy.queue in spare and _was_exposed(copy, exposure):
            exposed[copy.queue].append(copy)
    for queue, own in exposed.items():
        yield from _replaceable(own, spare[queue])


def _can_stand_in(copy: Copy, end: int) -> bool:
    """Whether it never came, and would not be missed."""
    if copy.fate is not None or copy.is_void or copy.doubtful_from == UNLIKELY:
        return False
    if copy.is_owed:
        return copy.expires < end and not copy.children and not copy.is_tentative
    return not copy.was_refused


def _was_exposed(copy: Copy, exposure: Exposure) -> bool:
    """Whether a fault could have taken a confirmed message before the delivery that it is given."""
    if not (copy.deliveries and copy.is_owed and copy.publish.answer == Answer.CONFIRMED):
        return False
    first = copy
    while first.is_tentative and first.parent:
        first = first.parent
    publisher = None if first.parent else first.publish.publisher
    return bool(exposure.during(publisher, first.entered.earliest, copy.first_delivered))


def _replaceable(exposed: list[Copy], spare: list[Copy]) -> Iterator[Copy]:
    """For each spare copy, one that was delivered while it may have been waiting."""
    exposed.sort(key=lambda copy: copy.first_delivered)
    place = 0
    for other in sorted(spare, key=lambda copy: copy.ready):
        place = bisect_left(exposed, other.ready, place, key=lambda copy: copy.first_delivered)
        if place < len(exposed) and exposed[place].publish.row == other.publish.row:
            place += 1  # the same message, sent again
        if place < len(exposed) and exposed[place].first_delivered <= other.expired_by:
            yield exposed[place]
            place += 1
