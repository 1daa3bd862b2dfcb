"""Which copies a purge, a deletion or a declared end can have taken.

A message with a TTL of its own expires only at the head of its queue. Behind a live one it is
*blocked*: it stays, and is in a purge's count.
"""

from collections.abc import Iterable, Iterator

from brokerlab.scenarios.checkers.fates.amqp.copies import Copy, refuses
from brokerlab.scenarios.checkers.fates.amqp.topology import SLACK_NS, Removal
from brokerlab.scenarios.history import NEVER

_ROUNDING_NS = 3000
"""The history's times can differ by this for messages that one request returned."""


def can_take(removal: Removal, copy: Copy) -> bool:
    """An unanswered request can have acted only until its connection broke."""
    earliest, latest, _ = removal.moment
    if not copy.deliveries and copy.entered.is_after(removal.moment):
        return False
    since = copy.entered.earliest if removal.ends_queue else copy.ready
    return since < (earliest + SLACK_NS if latest == NEVER else latest)


def was_held(copy: Copy, removal: Removal) -> bool:
    """Whether a consumer may have had it when its queue was deleted, which no count includes."""
    is_unasked = not copy.was_asked_for_again
    return removal.ends_queue and copy.deliveries > 0 and (is_unasked or races(copy, removal))


def races(copy: Copy, removal: Removal) -> bool:
    """Whether it may have become ready only after the removal."""
    if copy.deliveries:
        return not copy.was_asked_for_again or copy.ready + SLACK_NS > removal.moment.earliest
    if copy.parent:
        return copy.entered.latest + SLACK_NS > removal.moment.earliest
    return not copy.entered.is_before(removal.moment)


def with_blocked(copies: list[Copy], timed: list[Copy], removal: Removal) -> set[Copy]:
    """The first copies, as many as a removal took, counting the expired ones that they held up."""
    room, held = removal.taken or 0, set[Copy]()
    timed.sort(key=lambda copy: copy.entered.earliest)
    for copy in copies:
        needed = [copy]
        if copy.is_owed and not copy.deliveries and copy.expires > removal.moment.latest:
            while timed and timed[-1].entered.is_after(copy.entered):
                needed.append(timed.pop())
        needed = [each for each in needed if each not in held]
        if len(held) + len(needed) > room:
            held.update(needed[1:][: room - len(held)])
            break
        held.update(needed)
    return held


def can_be_blocked(copy: Copy, removal: Removal) -> bool:
    """Whether only its own TTL could have taken it before a removal."""
    settings = copy.settings
    has_own_ttl = copy.route.ttl_ms is not None
    is_in_line = not (copy.deliveries or settings.max_priority or races(copy, removal))
    return has_own_ttl and is_in_line and copy.is_owed and not refuses(settings)


def blocked_from(copies: Iterable[Copy], removal: Removal) -> Iterator[tuple[Copy, int]]:
    """Each copy, with the time from which a live one among them was ahead of it, or NEVER."""
    since = NEVER
    for copy in sorted(copies, key=lambda copy: copy.entered.earliest):
        yield copy, since
        if copy.is_owed and copy.expires > removal.moment.earliest:
            since = min(since, copy.ready - _ROUNDING_NS if copy.deliveries else 0)
