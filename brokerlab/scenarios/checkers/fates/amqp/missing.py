"""The fate of each copy that no consumer settled and that the drain did not find.

This is where a loss is counted: a copy is lost if no TTL, limit, purge or end of its queue can
have taken it.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple

from brokerlab.formats.events.amqp import DIRECT_REPLY, Answer
from brokerlab.scenarios.checkers.fates.account import Fate
from brokerlab.scenarios.checkers.fates.amqp.copies import (
    Copy,
    drops_head,
    has_length_limit,
    refuses,
)
from brokerlab.scenarios.checkers.fates.amqp.length_limits import Arrivals
from brokerlab.scenarios.checkers.fates.amqp.sightings import Sightings
from brokerlab.scenarios.checkers.fates.amqp.timeline import MAYBE, OPAQUE
from brokerlab.scenarios.checkers.fates.amqp.topology import SLACK_NS, Queue, Removal
from brokerlab.scenarios.checkers.fates.exposure import Exposure, Hazard
from brokerlab.scenarios.history import NEVER

TTL_OR_FAULT, LIMIT_OR_FAULT, END_OR_FAULT, RACE_OR_FAULT, PLUGIN, HELD, UNDECLARED = range(7)
"""Why a fate is unknown."""
_IDLE_NS = 2 * SLACK_NS


class _Exit(NamedTuple):
    """A way out of a queue that the broker takes by itself, and the span of time for it."""

    earliest: int
    latest: int
    fate: Fate


class _Case(NamedTuple):
    copy: Copy
    gone_by: int
    """When it was surely no longer in its queue."""
    next_removal: int


class Inquiry:
    """Add the copies, and call `conclude`. `record` gets each fate and the time that it came."""

    def __init__(
        self,
        end: int,
        exposure: Exposure,
        arrivals: Arrivals,
        sightings: Sightings,
        record: Callable[[Copy, Fate, int], None],
    ) -> None:
        self._end, self._exposure, self._record = end, exposure, record
        self._arrivals, self._sightings = arrivals, sightings
        self._open: list[Copy] = []
        self._claims = defaultdict[tuple[Queue, int], list[_Case]](list)
        """By queue and removal: the copies that may be among those that the broker counted."""
        self.unknown = Counter[tuple[int, Queue]]()
        """By cause and queue: how many confirmed messages have an unknown fate."""

    def add(self, copy: Copy) -> None:
        self._open.append(copy)
        self._examine_open()

    def _examine_open(self) -> None:
        while self._open:
            self._examine(self._case(self._open.pop()))

    def conclude(self) -> None:
        while self._claims:
            turns = {key: self._turn(key) for key in self._claims}
            feeders = [key for key, (is_last, _) in turns.items() if not is_last]
            for key in sorted(feeders or turns, key=turns.__getitem__):
                self._share_out(key[0].removals[key[1]], self._claims.pop(key))
                self._examine_open()

    def _turn(self, key: tuple[Queue, int]) -> tuple[bool, int]:
        """A copy that one removal lacks may reach another: a later one, or the next queue's."""
        is_last = not any(case.copy.children for case in self._claims[key])
        return is_last, key[0].removals[key[1]].moment.earliest

    def _case(self, copy: Copy) -> _Case:
        removals, gone_by = copy.queue.removals, self._end
        place = bisect_left(removals, copy.ready, key=lambda removal: removal.moment.earliest)
        while place and _can_take(removals[place - 1], copy):
            place -= 1
        if _keeps_its_place(copy) and not self._exposure.spreads_clients:
            overtaken = self._sightings.overtaken(copy)
            end = removals[place].moment.earliest if place < len(removals) else NEVER
            # A consumer that broke may have had it on the way. The last one's break is the end.
            if copy.queue.first_break >= end:
                gone_by = min(gone_by, overtaken)
        if place < len(removals) and removals[place].taken is None:
            gone_by = min(gone_by, self._withheld(copy, removals[place].moment.earliest))
        return _Case(copy, gone_by, place)

    def _withheld(self, copy: Copy, end: int) -> int:
        """When its queue's last consumer had sat idle for too long for it to be there."""
        queue = copy.queue
        spans = bisect_left(queue.attended, (end, 0))
        is_plain = queue.name != DIRECT_REPLY and copy.settings.queue_type != "stream"
        if not (spans and is_plain and copy.is_owed) or copy.deliveries or copy.is_tentative:
            return NEVER
        came, left = queue.attended[spans - 1]
        until = min(left, end, self._exposure.calm_until(came))
        since = max(came, copy.entered.latest, self._sightings.idle_from(copy, until))
        return since + _IDLE_NS if since + _IDLE_NS < until else NEVER

    def _examine(self, case: _Case) -> None:
        copy, gone_by, place = case
        way_out, removals = self._exit(copy, gone_by), copy.queue.removals
        removal = removals[place] if place < len(removals) else None
        if removal and (removal.moment.earliest > gone_by or _left_first(copy, way_out, removal)):
            removal = None
        if self._had_its_caller(copy):
            self._lose(copy, copy.entered.latest + SLACK_NS)
        elif removal and removal.taken is not None and not _was_held(copy, removal):
            self._claims[copy.queue, place].append(case)
        elif removal:
            self._removed(copy, removal)
        elif way_out:
            self._exited(copy, way_out, removals[place] if place < len(removals) else None)
        else:
            self._never_seen(copy, gone_by)

    def _had_its_caller(self, copy: Copy) -> bool:
        """Whether it is a direct reply from a time when every caller was there, and in reach."""
        until = min(copy.queue.first_departure, self._exposure.calm_until(0))
        is_reply = copy.queue.name == DIRECT_REPLY and copy.is_owed
        return is_reply and copy.entered.latest + SLACK_NS < until

    def _exit(self, copy: Copy, gone_by: int) -> _Exit | None:
        exits = [
            _Exit(max(copy.expires, copy.ready), max(copy.expired_by, copy.ready), Fate.EXPIRED)
        ]
        if copy.over_delivery_limit:
            exits.append(_Exit(copy.ready, copy.ready, Fate.DROPPED))
        was_accepted = copy.publish.answer == Answer.CONFIRMED and not copy.parent
        if drops_head(copy.settings) or (has_length_limit(copy.settings) and not was_accepted):
            span = self._arrivals.overflow(copy)
            if span[0] > gone_by:
                span = self._arrivals.overflow(copy, allow_for_races=True)
            exits.append(_Exit(*span, Fate.DROPPED))
        first = min(exits)
        return first if first.earliest <= gone_by else None

    def _share_out(self, removal: Removal, cases: list[_Case]) -> None:
        """The broker's count goes first to the copies that it must have held, the newest first."""

        def need(case: _Case) -> tuple[bool, bool, bool, bool, int]:
            copy = case.copy
            has_no_other_way = not self._exit(copy, removal.moment.latest)
            was_answered = copy.publish.answer != Answer.NOT_ASKED
            is_sure = copy.is_owed and not _races(copy, removal)
            return is_sure, copy.is_owed, has_no_other_way, was_answered, copy.entered.earliest

        cases.sort(key=need, reverse=True)
        # A copy of the queue that was made after a fault has dropped the expired ones.
        timed = [case.copy for case in cases if _can_be_blocked(case.copy, removal)]
        timed = [copy for copy in timed if not self._hazards(copy, removal.moment.earliest)]
        held = _with_blocked(cases, timed, removal)
        for copy, gone_by, place in cases:
            if copy in held:
                self._record(copy, Fate.PURGED, removal.moment.earliest)
                continue
            if not _races(copy, removal):
                gone_by, place = min(gone_by, removal.moment.latest), len(copy.queue.removals)
            elif removal.ends_queue:
                self._settle(copy, Fate.PURGED, removal.moment.earliest)
                continue
            self._examine(_Case(copy, gone_by, place + 1))

    def _removed(self, copy: Copy, removal: Removal) -> None:
        if self._hazards(copy, min(removal.moment.earliest, removal.excuses_faults_from)):
            self._doubt(copy, END_OR_FAULT, Fate.PURGED, removal.moment.earliest)
        else:
            self._settle(copy, Fate.PURGED, removal.moment.earliest)

    def _exited(self, copy: Copy, way_out: _Exit, next_removal: Removal | None) -> None:
        children, until = copy.children or [], way_out.latest
        if next_removal and not children:
            until = min(until, next_removal.excuses_faults_from)
        is_exposed = bool(self._hazards(copy, until))
        if copy.settings.overflow == "reject-publish" and way_out.fate is Fate.DROPPED:
            children = children if copy.over_delivery_limit else []
        if children and not is_exposed:
            self._settle(copy, Fate.DEAD_LETTERED, way_out.earliest)
            self._open += children
        elif any(self._keeps_for_good(child) for child in children):
            self._never_seen(copy, way_out.latest)  # here or in the next queue, it was lost
        elif is_exposed:
            cause = TTL_OR_FAULT if way_out.fate is Fate.EXPIRED else LIMIT_OR_FAULT
            self._doubt(copy, cause, way_out.fate, way_out.earliest)
        else:
            self._settle(copy, way_out.fate, way_out.earliest)

    def _keeps_for_good(self, copy: Copy) -> bool:
        """Whether a tentative copy, had it been made, would have had to turn up somewhere."""
        removals = copy.queue.removals
        # A purge or deletion that gave a count cannot have taken more than it says.
        if not copy.is_owed or any(_can_take(each, copy) and each.taken != 0 for each in removals):
            return False
        if not self._exit(copy, self._end):
            return True
        return any(self._keeps_for_good(child) for child in copy.children or ())

    def _never_seen(self, copy: Copy, gone_by: int) -> None:
        if copy.certainty == OPAQUE:
            self._doubt(copy, PLUGIN, Fate.UNKNOWN, NEVER)
        elif copy.certainty == MAYBE and not copy.deliveries:
            shown_absent = min(self._sightings.overtaken(copy), _found_empty(copy))
            hazards = self._hazards(copy, min(gone_by, shown_absent))
            if not all(self._sightings.survived(copy, *hazard[:2]) for hazard in hazards):
                self._doubt(copy, RACE_OR_FAULT, None, NEVER)
        elif copy.queue.name == DIRECT_REPLY:
            self._settle(copy, Fate.PURGED, copy.ready)  # its caller had gone
        elif self._was_on_its_way(copy, gone_by):
            self._settle(copy, Fate.SETTLED, copy.queue.last_taker_left)
        elif copy.may_be_held and not self._hazards(copy, gone_by):
            self._doubt(copy, HELD, Fate.UNKNOWN, NEVER)
        elif not copy.queue.is_declared and not self._hazards(copy, gone_by):
            self._doubt(copy, UNDECLARED, Fate.UNKNOWN, NEVER)
        else:
            self._lose(copy, gone_by if gone_by < self._end else NEVER)

    def _was_on_its_way(self, copy: Copy, gone_by: int) -> bool:
        """Whether it went to a consumer without acks that the lab stopped before it arrived."""
        left = copy.queue.last_taker_left
        if left < self._exposure.stop or copy.entered.earliest > left + SLACK_NS:
            return False
        shown_absent = min(gone_by, self._withheld(copy, left))
        is_in_line = copy.entered.latest >= self._sightings.newest_delivered(copy, left)
        return shown_absent >= left and is_in_line and not self._hazards(copy, self._end)

    def _lose(self, copy: Copy, gone_by: int) -> None:
        if copy.publish.answer == Answer.CONFIRMED:
            self._record(copy, Fate.LOST, gone_by)
        elif copy.publish.answer == Answer.NOT_ASKED:
            self._record(copy, Fate.VANISHED, NEVER)

    def _hazards(self, copy: Copy, until: int) -> list[Hazard]:
        if until < copy.entered.earliest:
            return []
        publisher = None if copy.parent else copy.publish.publisher
        return self._exposure.during(publisher, copy.entered.earliest, until)

    def _settle(self, copy: Copy, fate: Fate, t: int) -> None:
        """Record a fate that nobody saw, unless the copy may never have been in the queue."""
        if copy.is_owed or copy.deliveries:
            self._record(copy, fate, max(t, copy.entered.earliest))

    def _doubt(self, copy: Copy, cause: int, otherwise: Fate | None, t: int) -> None:
        """Only a confirmed message was promised anything, so only it can put the run in doubt."""
        is_routed = copy.certainty > MAYBE or copy.deliveries or cause == RACE_OR_FAULT
        if copy.publish.answer == Answer.CONFIRMED and is_routed:
            self.unknown[cause, copy.queue] += 1
            self._record(copy, Fate.UNKNOWN, NEVER)
        elif otherwise is Fate.UNKNOWN and copy.publish.answer == Answer.NOT_ASKED:
            self._record(copy, otherwise, t)
        elif otherwise is not None:
            self._settle(copy, otherwise, t)


def _keeps_its_place(copy: Copy) -> bool:
    """Whether its queue would have delivered it before any message that came later."""
    has_priorities = copy.settings.max_priority or copy.settings.queue_type
    is_timed = copy.parent is None or not copy.is_tentative
    return copy.publish.is_distinct and is_timed and not copy.deliveries and not has_priorities


def _found_empty(copy: Copy) -> int:
    """When a get first found its queue empty after it would have entered, or NEVER."""
    moments = copy.queue.found_empty
    place = bisect_left(moments, copy.entered.latest, key=lambda moment: moment.earliest)
    return moments[place].latest if place < len(moments) else NEVER


def _can_take(removal: Removal, copy: Copy) -> bool:
    """An unanswered request can have acted only until its connection broke."""
    earliest, latest, _ = removal.moment
    if not copy.deliveries and copy.entered.is_after(removal.moment):
        return False
    since = copy.entered.earliest if removal.ends_queue else copy.ready
    return since < (earliest + SLACK_NS if latest == NEVER else latest)


def _was_held(copy: Copy, removal: Removal) -> bool:
    """Whether a consumer may have had it when its queue was deleted, which no count includes."""
    is_unasked = not copy.was_asked_for_again
    return removal.ends_queue and copy.deliveries > 0 and (is_unasked or _races(copy, removal))


def _races(copy: Copy, removal: Removal) -> bool:
    """Whether it may have become ready only after the removal."""
    if copy.deliveries:
        return not copy.was_asked_for_again or copy.ready + SLACK_NS > removal.moment.earliest
    if copy.parent:
        return copy.entered.latest + SLACK_NS > removal.moment.earliest
    return not copy.entered.is_before(removal.moment)


def _left_first(copy: Copy, way_out: _Exit | None, removal: Removal) -> bool:
    """Whether its exit came before the removal. If it has somewhere to go, that must be sure."""
    if not way_out:
        return False
    if removal.taken is None and not copy.children:
        return way_out.earliest < removal.moment.earliest
    if copy.route.ttl_ms is not None and way_out.fate is Fate.EXPIRED:
        return False  # a message with a TTL of its own waits until it is at the head of the queue
    return way_out.latest + SLACK_NS < removal.moment.earliest


def _with_blocked(cases: list[_Case], timed: list[Copy], removal: Removal) -> set[Copy]:
    """The first copies, as many as a removal took, counting the expired ones that they held up."""
    room, held = removal.taken or 0, set[Copy]()
    timed.sort(key=lambda copy: copy.entered.earliest)
    for copy, _, _ in cases:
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


def _can_be_blocked(copy: Copy, removal: Removal) -> bool:
    """Whether only its own TTL could have taken it before a removal."""
    settings = copy.settings
    has_own_ttl = copy.route.ttl_ms is not None and settings.message_ttl is None
    is_in_line = not (copy.deliveries or settings.max_priority or _races(copy, removal))
    return has_own_ttl and is_in_line and copy.is_owed and not refuses(settings)
