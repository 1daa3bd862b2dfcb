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
from brokerlab.scenarios.checkers.fates.amqp.callers import Callers
from brokerlab.scenarios.checkers.fates.amqp.copies import (
    Copy,
    drops_head,
    has_length_limit,
)
from brokerlab.scenarios.checkers.fates.amqp.length_limits import Arrivals
from brokerlab.scenarios.checkers.fates.amqp.overflows import Overflows
from brokerlab.scenarios.checkers.fates.amqp.removals import (
    blocked_from,
    can_be_blocked,
    can_take,
    races,
    was_held,
    with_blocked,
)
from brokerlab.scenarios.checkers.fates.amqp.sightings import Sightings
from brokerlab.scenarios.checkers.fates.amqp.timeline import MAYBE, OPAQUE
from brokerlab.scenarios.checkers.fates.amqp.topology import SLACK_NS, Queue, Removal
from brokerlab.scenarios.checkers.fates.exposure import Exposure, Hazard
from brokerlab.scenarios.history import NEVER

TTL_OR_FAULT, LIMIT_OR_FAULT, END_OR_FAULT, RACE_OR_FAULT, PLUGIN, HELD, UNDECLARED = range(7)
COUNT_IN_DOUBT, MOVE_OR_END, CALLER_IN_DOUBT = range(7, 10)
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
        overflows: Overflows,
        sightings: Sightings,
        callers: Callers,
        record: Callable[[Copy, Fate, int], None],
    ) -> None:
        self._end, self._exposure, self._record = end, exposure, record
        self._arrivals, self._sightings, self._callers = arrivals, sightings, callers
        self._overflows = overflows
        self._open: list[Copy] = []
        self._claims = defaultdict[tuple[Queue, int], list[_Case]](list)
        """By queue and removal: the copies whose fates depend on each other."""
        self.unknown = Counter[tuple[int, Queue]]()
        """By cause and queue: how many confirmed messages have an unknown fate."""

    def add(self, copy: Copy) -> None:
        self._open.append(copy)
        self._examine_open()

    def _examine_open(self) -> None:
        while self._open:
            copy = self._open.pop()
            if copy.queue.name == DIRECT_REPLY:
                self._unanswered_call(copy)
            else:
                self._examine(self._case(copy))

    def _unanswered_call(self, reply: Copy) -> None:
        fate = self._callers.fate(reply) if reply.is_owed else Fate.PURGED
        if fate is Fate.LOST:
            self._lose(reply, reply.entered.latest + SLACK_NS)
        elif fate is Fate.UNKNOWN:
            self._doubt(reply, CALLER_IN_DOUBT, Fate.PURGED, reply.ready)
        else:
            self._settle(reply, Fate.PURGED, reply.ready)

    def conclude(self) -> None:
        while self._claims:
            turns = {key: self._turn(key) for key in self._claims}
            feeders = [key for key, (is_last, _) in turns.items() if not is_last]
            for key in sorted(feeders or turns, key=turns.__getitem__):
                removal = key[0].removals[key[1]]
                decide = self._end_uncounted if removal.taken is None else self._share_out
                decide(removal, self._claims.pop(key))
                self._examine_open()

    def _turn(self, key: tuple[Queue, int]) -> tuple[bool, int]:
        """A copy that one removal lacks may reach another: a later one, or the next queue's."""
        is_last = not any(case.copy.children for case in self._claims[key])
        return is_last, key[0].removals[key[1]].moment.earliest

    def _case(self, copy: Copy) -> _Case:
        removals, gone_by = copy.queue.removals, self._end
        place = bisect_left(removals, copy.ready, key=lambda removal: removal.moment.earliest)
        while place and can_take(removals[place - 1], copy):
            place -= 1
        if _keeps_its_place(copy) and not self._exposure.spreads_clients:
            overtaken = self._sightings.overtaken(copy)
            # With no confirm to say when it entered, its channel's order shows that it moved on.
            if copy.children and copy.publish.answer == Answer.NOT_ASKED and not copy.parent:
                overtaken = min(overtaken, self._sightings.overtaken_in_channel(copy))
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
        is_stream = copy.settings.queue_type == "stream"
        if not (spans and copy.is_owed) or is_stream or copy.deliveries or copy.is_tentative:
            return NEVER
        span, exposure = queue.attended[spans - 1], self._exposure
        calm = [(span.came, exposure.calm_until(span.came))]
        if (alive := span.heard - SLACK_NS) > span.last_came:  # so it outlived any earlier fault
            start = max(exposure.calm_since(alive), span.last_came)
            calm.append((start, exposure.calm_until(alive)))
        for start, stop in calm:
            until = min(span.left, end, stop)
            busy = max(span.denied_until, self._sightings.idle_from(copy, until))
            if (gone := max(start, copy.entered.latest, busy) + _IDLE_NS) < until:
                return gone
        return NEVER

    def _examine(self, case: _Case) -> None:
        copy, gone_by, place = case
        way_out, removals = self._exit(copy, gone_by), copy.queue.removals
        removal = removals[place] if place < len(removals) else None
        if removal and (removal.moment.earliest > gone_by or _left_first(copy, way_out, removal)):
            removal = None
        if removal and _depends_on_others(copy, removal):
            self._claims[copy.queue, place].append(case)
        elif removal:
            self._removed(copy, removal)
        elif way_out:
            self._exited(copy, way_out, removals[place] if place < len(removals) else None)
        else:
            self._never_seen(copy, gone_by)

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
            exits.append(_Exit(*self._overflows.narrow(copy, span), Fate.DROPPED))
        first = min(exits)
        return first if first.earliest <= gone_by else None

    def _share_out(self, removal: Removal, cases: list[_Case]) -> None:
        """The broker's count goes first to the copies that it must have held, the newest first."""

        def need(case: _Case) -> tuple[int, ...]:
            copy = case.copy
            has_no_exit = not self._exit(copy, removal.moment.latest)
            was_answered = copy.publish.answer != Answer.NOT_ASKED
            is_sure = copy.is_owed and not races(copy, removal)
            was_ready = max(copy.ready, copy.entered.latest) < removal.moment.earliest
            is_due = not removal.ends_queue and (was_ready or removal is copy.queue.removals[-1])
            would_be_lost = has_no_exit and (is_sure or (copy.is_owed and is_due))
            ranks = would_be_lost, is_sure, copy.is_owed, has_no_exit, was_answered
            return *ranks, copy.entered.earliest

        cases.sort(key=need, reverse=True)
        copies = [case.copy for case in cases]
        timed = [copy for copy in copies if can_be_blocked(copy, removal)]
        timed = [copy for copy in timed if self._outlasts_faults(copy, removal)]
        held = with_blocked(copies, timed, removal)
        unproven = self._unproven(copies, held, removal)
        for copy, gone_by, place in cases:
            if copy in unproven:
                self._doubt(copy, COUNT_IN_DOUBT, Fate.PURGED, removal.moment.earliest)
                continue
            if copy in held:
                self._record(copy, Fate.PURGED, removal.moment.earliest)
                continue
            if not races(copy, removal):
                gone_by, place = min(gone_by, removal.moment.latest), len(copy.queue.removals)
            elif removal.ends_queue:
                self._settle(copy, Fate.PURGED, removal.moment.earliest)
                continue
            self._examine(_Case(copy, gone_by, place + 1))

    def _outlasts_faults(self, copy: Copy, removal: Removal) -> bool:
        """Whether it stays if it is blocked. Another broker's copy of its queue may not have it."""
        is_on_disk = self._exposure.has_one_broker and copy.route.is_persistent
        return is_on_disk or not self._hazards(copy, removal.moment.earliest)

    def _unproven(self, copies: list[Copy], held: set[Copy], removal: Removal) -> set[Copy]:
        """The confirmed copies in a count whose place another, not missed, may have taken."""
        confirmed = [
            copy
            for copy in reversed(copies)
            if copy in held and copy.is_owed and copy.publish.answer == Answer.CONFIRMED
        ]
        in_line = (c for c in copies if c in held or c.expires <= removal.moment.latest)
        blockers = dict(blocked_from(in_line, removal))
        likely, possible = [], []
        for copy in (copy for copy in copies if copy not in held):
            way_out = self._exit(copy, removal.moment.latest)
            if copy.publish.answer == Answer.UNANSWERED:
                likely.append(copy)
            elif not copy.is_owed:
                if not copy.was_refused:
                    possible.append(copy)
            elif not way_out:
                if removal.ends_queue and races(copy, removal):
                    possible.append(copy)
            elif way_out.fate is Fate.EXPIRED and not copy.children:
                if copy.route.ttl_ms is not None and blockers[copy] <= way_out.earliest:
                    likely.append(copy)
                elif way_out.latest + SLACK_NS >= removal.moment.earliest:
                    possible.append(copy)
        if not (likely or possible):
            return set()
        if len(confirmed) == 1:  # a message that was sent again takes nothing from itself
            likely = [copy for copy in likely if copy.publish.row != confirmed[0].publish.row]
        exposed = [copy for copy in confirmed if self._hazards(copy, removal.moment.earliest)]
        return {*exposed[: len(likely) + len(possible)]} or {*confirmed[: len(likely)]}

    def _end_uncounted(self, removal: Removal, cases: list[_Case]) -> None:
        """Each copy went with a queue that dead-letters, unless it had moved on before."""
        last_expiry = 0
        for copy, blocked in blocked_from((case.copy for case in cases), removal):
            way_out = self._exit(copy, removal.moment.earliest)
            if not (way_out and copy.children):
                self._removed(copy, removal)
                continue
            (soonest, free, _), ends = way_out, removal.moment.earliest
            if copy.route.ttl_ms is not None and way_out.fate is Fate.EXPIRED:
                ahead = self._sightings.cleared_ahead(copy)
                soonest = last_expiry = max(soonest, last_expiry, ahead)
                free = max(free, soonest)
            else:
                blocked = NEVER
            faults = [hazard.start for hazard in self._hazards(copy, ends)]
            if faults and max(faults) >= removal.excuses_faults_from:
                ends = min(ends, max(faults))  # that fault may be what ended the queue
            if free + SLACK_NS < min(ends, blocked):
                self._exited(copy, way_out, removal)
            elif soonest < min(ends, blocked) and self._is_missed(copy):
                self._doubt(copy, MOVE_OR_END, Fate.UNKNOWN, NEVER)
            else:
                self._removed(copy, removal)

    def _is_missed(self, copy: Copy) -> bool:
        """Whether, had it been dead-lettered, it would be a loss."""
        return any(self._keeps_for_good(child) for child in copy.children or ())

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
        if not copy.is_owed or any(can_take(each, copy) and each.taken != 0 for each in removals):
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
        if copy.settings.queue_type == "stream":
            return False  # which would have kept it for the drain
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


def _depends_on_others(copy: Copy, removal: Removal) -> bool:
    """Whether it competes for a place in a count, or its queue's order decides if it moved on."""
    if removal.taken is None:
        return copy.settings.dead_letter_exchange is not None
    return not was_held(copy, removal)


def _left_first(copy: Copy, way_out: _Exit | None, removal: Removal) -> bool:
    """Whether its exit came before the removal. If it has somewhere to go, that must be sure."""
    if not way_out:
        return False
    if removal.taken is None and not copy.children:
        return way_out.earliest < removal.moment.earliest
    if copy.route.ttl_ms is not None and way_out.fate is Fate.EXPIRED:
        return False  # a message with a TTL of its own waits until it is at the head of the queue
    return way_out.latest + SLACK_NS < removal.moment.earliest
