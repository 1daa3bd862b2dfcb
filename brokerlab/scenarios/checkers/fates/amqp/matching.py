"""Matches deliveries to publishes, for one set of messages that are equal on the wire.

Each publish makes a copy in every queue that it was routed to. A delivery takes one copy, and a
reject makes new ones. A copy that can expire or overflow into another queue has tentative copies
there from the start, which a delivery of either one decides.
"""

from bisect import bisect_left
from collections import Counter
from typing import NamedTuple

from brokerlab.formats.events.amqp import (
    MARK_SHIFT,
    TRAIT_FLAGS,
    Answer,
    Flag,
    Outcome,
    Route,
    trait_flags,
)
from brokerlab.scenarios.checkers.fates.account import Fate, Repeat
from brokerlab.scenarios.checkers.fates.amqp.copies import (
    UNLIKELY,
    Copy,
    Publish,
    drops_head,
    has_length_limit,
    refuses,
)
from brokerlab.scenarios.checkers.fates.amqp.length_limits import Arrivals
from brokerlab.scenarios.checkers.fates.amqp.marks import Marks
from brokerlab.scenarios.checkers.fates.amqp.routing import Router, Target
from brokerlab.scenarios.checkers.fates.amqp.timeline import MAYBE, Moment
from brokerlab.scenarios.checkers.fates.amqp.topology import MS, SLACK_NS, Queue
from brokerlab.scenarios.checkers.fates.amqp.waiting import CLOCK_ERROR_NS, Waiting
from brokerlab.scenarios.checkers.fates.exposure import Exposure
from brokerlab.scenarios.history import NEVER

ACK_IN_DOUBT = 1 << 16
"""A further flag of a delivery: its connection broke just as it was acked."""
_QUORUM_DELIVERY_LIMIT = 20
_REDELIVERED = int(Flag.REDELIVERED)


class Delivery(NamedTuple):
    t: int
    queue: Queue
    flags: int
    outcome: int
    settled: int
    consumer: int
    by_drain: bool
    by_get: bool


class Matcher:
    """Give it the publishes and deliveries in the order of time, and then read `copies`."""

    def __init__(
        self, router: Router, arrivals: Arrivals, end: int, faults: Exposure | None
    ) -> None:
        """With `faults`, a delivery goes to a message published since the last fault, if it can."""
        self._router, self._arrivals, self._faults = router, arrivals, faults
        self._end = end
        self.copies: list[Copy] = []
        self.unexplained: list[Queue] = []
        """The queues that delivered the message though no known route led to them."""
        self.waits: list[tuple[Copy, int, int]] = []
        """For each delivery from a queue that drops its head: the copy, and its time of waiting."""
        self._waiting: dict[Queue, Waiting] = {}
        self._latest: tuple[Publish, Route, Moment] | None = None
        self._consumed: set[tuple[int, int]] = set()
        self._reads: dict[Queue, Counter[int]] = {}
        self._offers = 0
        self._mark = 0
        """That of the publish or delivery at hand. A rejected copy may stand for an equal one."""
        self._has_surplus = False
        """Whether the broker had more copies than were published. Those can go anywhere."""

    def published(self, publish: Publish, route: Route, moment: Moment) -> None:
        self._latest, self._mark = (publish, route, moment), publish.mark
        if publish.answer == Answer.RETURNED:
            return
        targets = self._router.targets(route, moment)
        if publish.answer == Answer.NACKED:
            publish = publish._replace(full_queues=sum(refuses(each.settings) for each in targets))
        for target in targets:
            self._enter(publish, target, moment, route)

    def delivered(self, delivery: Delivery) -> tuple[Copy, Repeat] | None:
        """The copy that it was, and whether it came before. None if nobody had sent it."""
        if not self._latest:
            return None
        waiting = self._queue(delivery.queue)
        redelivered = bool(delivery.flags & _REDELIVERED)
        traits = 0
        if not self._latest[0].is_distinct:
            traits = delivery.flags & TRAIT_FLAGS
            if delivery.queue.settings.queue_type == "stream":
                self._count_read(delivery)
        marks = waiting.marks
        mark = self._mark = delivery.flags >> MARK_SHIFT
        repeated = marks.repeated(mark) if marks else None
        copy = None if repeated else waiting.take(delivery.t, traits, redelivered)
        may_repeat = redelivered and waiting.acks_in_doubt and not (marks and marks.is_new(mark))
        if copy and may_repeat and not copy.deliveries:
            waiting.acks_in_doubt -= 1
            waiting.suspects.setdefault(mark, []).append(copy)
        if not copy and waiting.suspects.get(mark):
            waiting.suspects[mark].pop()
        if repeated:
            self._has_surplus = True
            return repeated, Repeat.DUPLICATE
        copy = copy or self._unrejected(waiting)
        if not copy and waiting.last:
            self._has_surplus = True
            is_stream = waiting.last.settings.queue_type == "stream"
            return waiting.last, Repeat.ASKED if is_stream else Repeat.DUPLICATE
        copy = waiting.last = copy or self._unrouted(delivery.queue, waiting)
        repeat = self._repeat(copy, delivery)
        self._take(copy, delivery.t)
        self._settle(copy, delivery, waiting)
        return copy, repeat

    def _count_read(self, delivery: Delivery) -> None:
        """One subscription reads a message once. A program's second may read it again."""
        reads = self._reads.setdefault(delivery.queue, Counter())
        if delivery.by_drain or delivery.queue.subscriptions == 1:
            reads[delivery.consumer] += 1

    def in_streams(self) -> dict[Queue, int]:
        """How many of the messages each stream that was read is known to have held."""
        return {queue: max(reads.values(), default=1) for queue, reads in self._reads.items()}

    def suspects(self) -> list[Copy]:
        """The copies that may have been lost, with a repeat of an equal message in their place."""
        by_queue = (waiting.suspects.values() for waiting in self._waiting.values())
        return [copy for by_mark in by_queue for copies in by_mark for copy in copies]

    def _queue(self, queue: Queue) -> Waiting:
        if queue not in self._waiting:
            self._waiting[queue] = Waiting()
        return self._waiting[queue]

    def _enter(
        self,
        publish: Publish,
        target: Target,
        moment: Moment,
        route: Route,
        parent: Copy | None = None,
        tentative: bool = False,
    ) -> Copy:
        queue, certainty, settings = target
        copy = Copy(publish, queue, settings, certainty, moment, route, parent, tentative)
        copy.path = hash((parent.path, queue.index)) if parent else queue.index
        if route.ttl_ms is not None or settings.message_ttl is not None:
            ttl_ms = min(ttl for ttl in (route.ttl_ms, settings.message_ttl) if ttl is not None)
            if settings.queue_type != "stream":
                copy.expires = moment.earliest + max(ttl_ms * MS - CLOCK_ERROR_NS, 0)
        self.copies.append(copy)
        if not publish.is_distinct and settings.queue_type != "stream":
            waiting = self._queue(queue)
            waiting.marks = waiting.marks or Marks()
            waiting.marks.entered(self._mark, copy)
        self._offer(copy, moment.earliest)
        return copy

    def _offer(self, copy: Copy, ready: int) -> None:
        """Let deliveries take it, here or in the queues that it may be dead-lettered to."""
        copy.ready = ready
        self._offers += 1
        limited, traits = has_length_limit(copy.settings), 0
        if not copy.publish.is_distinct:
            traits = trait_flags(copy.route.ttl_ms, copy.is_tentative)
            copy.doubtful_from = self._doubtful_from(copy, limited)
        self._queue(copy.queue).offer(copy, traits, self._offers)
        if self._faults:
            copy.struck = self._faults.next_fault(copy.entered.earliest)
        if copy.settings.dead_letter_exchange is None:
            return
        dropped = ready if copy.over_delivery_limit else self._arrivals.overflow(copy)[1]
        leaves = min(dropped, copy.expired_by)
        if limited or copy.over_delivery_limit:
            self._dead_letter(copy, ready, ready if leaves == NEVER else leaves, tentative=True)
        elif copy.expires < NEVER:
            self._dead_letter(copy, max(copy.expires, ready), leaves, tentative=True)
        if copy.publish.is_distinct:
            return
        if leaves > self._end or _is_removed_before(copy, self._dead_lettered_at(copy)):
            copy.doubt_children(UNLIKELY)
        # A message with a TTL of its own waits until it is at the head of the queue.
        elif _can_be_removed(copy, leaves if copy.route.ttl_ms is None else dropped):
            _line_up_children(copy)
            copy.doubt_children(0)

    def _doubtful_from(self, copy: Copy, limited: bool) -> int:
        times, removals = [copy.expires], copy.queue.removals
        place = bisect_left(removals, copy.ready, key=lambda removal: removal.moment.earliest)
        if place < len(removals):
            times.append(removals[place].moment.earliest)
        if copy.over_delivery_limit:
            times.append(copy.ready)
        if limited:
            times.append(self._arrivals.overflow(copy)[0])
        return min(times)

    def _dead_letter(self, copy: Copy, earliest: int, latest: int, *, tentative: bool) -> None:
        settings, old = copy.settings, copy.route
        if settings.dead_letter_exchange is None:
            return
        key = settings.dead_letter_routing_key
        keys = old.keys if key is None else (key,)
        route = Route(old.vhost, settings.dead_letter_exchange, keys, old.headers)
        moment = Moment(earliest, max(earliest, latest))
        visited = _cycle(copy) if tentative else ()
        copy.children = []
        for target in self._router.targets(route, Moment(earliest, moment.latest + SLACK_NS)):
            if target.queue not in visited:
                if not copy.deliveries:
                    target = target._replace(certainty=min(target.certainty, copy.certainty))
                child = self._enter(copy.publish, target, moment, route, copy, tentative)
                copy.children.append(child)

    def _unrejected(self, waiting: Waiting) -> Copy | None:
        """A copy whose reject the broker cannot have acted on, since here it is again."""
        while waiting.rejected:
            copy = waiting.rejected.pop()
            if copy.fate is Fate.DEAD_LETTERED and not copy.has_seen_descendant():
                return copy
        return None

    def _unrouted(self, queue: Queue, waiting: Waiting) -> Copy:
        assert self._latest
        if not (waiting.by_traits or queue.has_changed or self._has_surplus):
            self.unexplained.append(queue)
        publish, route, moment = self._latest
        copy = Copy(publish, queue, queue.settings, MAYBE, moment, route, path=queue.index)
        self.copies.append(copy)
        return copy

    def _repeat(self, copy: Copy, delivery: Delivery) -> Repeat:
        if copy.deliveries:
            return Repeat.ASKED if copy.was_asked_for_again else Repeat.DUPLICATE
        if copy.publish.was_resent and not delivery.by_drain:
            if (copy.publish.row, copy.path) in self._consumed:
                return Repeat.DUPLICATE
            self._consumed.add((copy.publish.row, copy.path))
        if copy.parent:
            return Repeat.ASKED
        is_sure = copy.publish.is_distinct or (copy.is_owed and copy.doubtful_from == NEVER)
        return Repeat.FIRST if is_sure else Repeat.FIRST_OF_EQUALS

    def _take(self, copy: Copy, t: int) -> None:
        if drops_head(copy.settings):
            self.waits.append((copy, copy.ready, t))
        copy.deliveries += 1
        copy.first_delivered = min(copy.first_delivered, t)
        if copy.children:
            copy.void_children()
        child = copy
        while (parent := child.parent) and parent.fate is None:
            parent.fate = Fate.DEAD_LETTERED
            parent.until = min(self._dead_lettered_at(parent), t)
            child = parent

    def _dead_lettered_at(self, copy: Copy) -> int:
        overflow = self._arrivals.overflow(copy)[0] if has_length_limit(copy.settings) else NEVER
        return (
            copy.ready if copy.over_delivery_limit else max(min(copy.expires, overflow), copy.ready)
        )

    def _settle(self, copy: Copy, delivery: Delivery, waiting: Waiting) -> None:
        outcome = delivery.outcome
        copy.fate, copy.until, copy.was_asked_for_again = Fate.SETTLED, delivery.settled, False
        if waiting.marks and outcome == Outcome.ACKED:
            waiting.marks.acked(self._mark, copy)
        if delivery.by_drain:
            copy.fate, copy.until = Fate.LEFT, NEVER
        elif outcome == Outcome.ACKED:
            if delivery.flags & ACK_IN_DOUBT:
                waiting.acks_in_doubt += 1
        elif outcome == Outcome.REJECTED:
            self._dead_letter(copy, delivery.settled, delivery.settled, tentative=False)
            if copy.children:
                copy.fate = Fate.DEAD_LETTERED
                waiting.rejected.append(copy)
        else:
            copy.fate, copy.until = None, NEVER
            copy.was_asked_for_again = outcome == Outcome.REQUEUED
            copy.may_be_held = delivery.by_get and outcome == Outcome.INTERRUPTED
            copy.over_delivery_limit = copy.deliveries > _delivery_limit(copy)
            # The broker may have given up on a broken channel before its client did.
            self._offer(copy, delivery.settled if copy.was_asked_for_again else delivery.t)


def _delivery_limit(copy: Copy) -> int:
    limit = copy.settings.delivery_limit
    if copy.settings.queue_type != "quorum" or (limit is not None and limit < 0):
        return NEVER
    return _QUORUM_DELIVERY_LIMIT if limit is None else limit


def _cycle(copy: Copy) -> list[Queue]:
    """The queues that it has left since a consumer last rejected it. RabbitMQ skips those."""
    queues = [copy.queue]
    while copy.is_tentative and copy.parent:
        copy = copy.parent
        queues.append(copy.queue)
    return queues


def _line_up_children(copy: Copy) -> None:
    """Of the copies that one removal can take, the oldest leave by the queue's head before it."""
    removals = copy.queue.removals
    place = bisect_left(removals, copy.ready, key=lambda removal: removal.moment.earliest)
    for child in copy.children or ():
        child.line = copy.queue.index, place, child.doubtful_from


def _is_removed_before(copy: Copy, t: int) -> bool:
    """Whether a purge or its queue's end came after it was ready, and was over by then."""
    removals, ready = copy.queue.removals, max(copy.ready, copy.entered.latest)
    place = bisect_left(removals, ready, key=lambda removal: removal.moment.earliest)
    return place < len(removals) and removals[place].moment.latest < t


def _can_be_removed(copy: Copy, leaves: int) -> bool:
    """Whether a purge or its queue's end can come before it is dead-lettered."""
    removals = copy.queue.removals
    place = bisect_left(removals, copy.ready, key=lambda removal: removal.moment.earliest)
    if place and copy.ready < removals[place - 1].moment.latest < NEVER:
        return True
    return place < len(removals) and removals[place].moment.earliest <= leaves + SLACK_NS
