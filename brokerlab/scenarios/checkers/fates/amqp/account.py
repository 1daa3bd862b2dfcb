"""The account of an AMQP run whose messages have to be routed."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

import numpy as np

from brokerlab.formats.events import amqp
from brokerlab.formats.events.amqp import Answer, Flag
from brokerlab.formats.events.clients import ClientStarted
from brokerlab.formats.events.messages import Drained
from brokerlab.scenarios.checkers.fates.account import (
    NO_QUEUE,
    Account,
    Debts,
    Deliveries,
    Fate,
    Rows,
)
from brokerlab.scenarios.checkers.fates.amqp import doubts, stand_ins
from brokerlab.scenarios.checkers.fates.amqp.callers import Callers
from brokerlab.scenarios.checkers.fates.amqp.copies import (
    Copy,
    Publish,
    drops_head,
    has_length_limit,
    refuses,
)
from brokerlab.scenarios.checkers.fates.amqp.length_limits import Arrivals
from brokerlab.scenarios.checkers.fates.amqp.matching import Delivery, Matcher
from brokerlab.scenarios.checkers.fates.amqp.missing import Inquiry
from brokerlab.scenarios.checkers.fates.amqp.operations import PUBLISH, Operations
from brokerlab.scenarios.checkers.fates.amqp.overflows import Overflows
from brokerlab.scenarios.checkers.fates.amqp.policies import Policies
from brokerlab.scenarios.checkers.fates.amqp.routing import Router, Target
from brokerlab.scenarios.checkers.fates.amqp.sightings import Sightings
from brokerlab.scenarios.checkers.fates.amqp.timeline import YES, Moment
from brokerlab.scenarios.checkers.fates.amqp.topology import SLACK_NS, Queue, Topology
from brokerlab.scenarios.checkers.fates.exposure import Exposure
from brokerlab.scenarios.checkers.fates.publishes import Publishes
from brokerlab.scenarios.history import NEVER, History, Ints

_DELIVERY_COLUMNS = (*Deliveries._fields, "place")
"""Its place in the history orders the deliveries that one read brought."""


def needs_routing(history: History) -> bool:
    """Whether a program or a definitions file had a hand in the run's queues."""
    return any(history.events(kind) for kind in amqp.DECLARATIONS)


def account(history: History, publishes: Publishes) -> Account:
    return _Accounting(history, publishes).account()


def topology_of(history: History, end: int) -> Topology:
    """What the definitions, the programs and the built-in clients declared."""
    changes = [change for kind in amqp.CHANGES for change in history.events(kind)]
    direct = [each for each in history.with_role("publisher") if not each.exchange]
    built_in = [each for each in (*direct, *history.with_role("consumer")) if not each.wire]
    for client in built_in:
        consumers, t = int(client.role == "consumer"), client.started
        changes.append(amqp.QueueUsed(client.queue, consumers, vhost="/", t=t, done=t))
    changes.sort(key=lambda change: change.t)
    defaults = {each.vhost: each.queue_type for each in history.events(amqp.DefaultQueueType)}
    topology = Topology(changes, Policies(history.events(amqp.Policy)), defaults, end)
    for client in built_in:
        topology.queue("/", client.queue).is_declared = True
    return topology


class _Group:
    """One set of equal messages, matched."""

    matcher: Matcher

    def __init__(self, places: range, publishes: int) -> None:
        self.places, self.publishes = places, publishes
        self.deliveries = Rows(_DELIVERY_COLUMNS)
        self.unsent: list[tuple[int, int]] = []
        """The consumer and the flags of each delivery that came before any publish."""

    def unexplained_losses(self) -> int:
        """How many copies are missing that no TTL, limit or purge can have taken."""
        missing = (copy for copy in self.matcher.copies if _is_missing(copy))
        return sum(copy.is_owed and copy.doubtful_from == NEVER for copy in missing)


class _Accounting:
    def __init__(self, history: History, publishes: Publishes) -> None:
        self._history, self._publishes = history, publishes
        end = max((event.t for event in history.events(Drained)), default=history.last)
        self._end = end
        self._topology = topology_of(history, end)
        self._router, self._exposure = Router(self._topology), Exposure(history)
        self._operations = Operations(history, publishes)
        self._queues = {
            amqp.queue_number(*key): each for key, each in self._topology.queues.items()
        }
        self._drains = {client.number for client in history.with_role("drain")}
        self._polling = {each.client for each in history.events(ClientStarted) if each.polling}
        self._debts, self._deliveries = Rows(Debts._fields), Rows(_DELIVERY_COLUMNS)
        self._arrivals, self._overflows, self._sightings = Arrivals(), Overflows(), Sightings()
        callers = Callers(history, self._exposure)
        evidence = self._arrivals, self._overflows, self._sightings, callers
        self._inquiry = Inquiry(end, self._exposure, *evidence, self._record)
        self._with_missing = Rows(("start", "stop", "publishes"))
        self._unexpected = 0
        self._unexplained: set[Queue] = set()
        self._suspects = Counter[Queue]()

    def account(self) -> Account:
        self._count_arrivals()
        self._close_all()
        self._inquire()
        unseen = self._add_unroutable()
        names = self._topology.names()
        found = [
            *doubts.of_fates(self._inquiry.unknown, names, self._router.opaque),
            *doubts.of_repeats(self._suspects, names),
            *doubts.of_routes(self._unexplained, unseen, names),
            *doubts.of_patterns(Policies(self._history.events(amqp.Policy)).unreadable),
        ]
        last_wanted = self._last_wanted()
        no_queue = np.append(self._refused(Answer.RETURNED, _is_unbound), self._nacked_by_an_end())
        over_limit = self._refused(Answer.NACKED, _may_be_full)
        del self._operations, self._inquiry, self._sightings  # to make room for the sorted table
        debts, (*columns, places) = Debts(*self._debts.columns()), self._deliveries.columns()
        order = np.lexsort((places, columns[0]))
        deliveries = Deliveries(*(column[order] for column in columns))
        names.append(NO_QUEUE)
        return Account(
            *(names, debts, deliveries, self._unexpected, found),
            last_wanted=last_wanted,
            refused_for_no_queue=no_queue,
            nacked_by_limit=over_limit,
        )

    def _refused(self, answer: Answer, explains: Callable[[list[Target]], bool]) -> Ints:
        """The messages that got this answer for a reason that lies in the queues they had."""
        publishes, targets = self._operations.publishes_with(answer), self._router.targets
        rows = (row for row, route, moment in publishes if explains(targets(route, moment)))
        return np.fromiter(rows, np.int64)

    def _nacked_by_an_end(self) -> Ints:
        """The messages that were nacked just as one of their queues was deleted or ended."""
        rows = []
        for row, route, (sent, answered, _) in self._operations.publishes_with(Answer.NACKED):
            lately = Moment(sent - SLACK_NS, answered)
            if any(_ends_in(each.queue, lately) for each in self._router.targets(route, lately)):
                rows.append(row)
        return np.array(rows, np.int64)

    def _close_all(self) -> None:
        for group in self._groups():
            self._close(group)

    def _count_arrivals(self) -> None:
        """A limit drops by the arrivals of all messages, so those need a pass of their own."""
        lives = (life for queue in self._topology.queues.values() for life in queue.timeline.lives)
        if not any(has_length_limit(life.value) for life in lives):
            return
        for group in self._groups():
            for copy in group.matcher.copies:
                if has_length_limit(copy.settings) and _has_arrived(copy):
                    self._arrivals.add(copy)
        self._arrivals.close()

    def _groups(self) -> Iterator[_Group]:
        rows = self._operations.rows()
        for places, publishes in self._operations.groups():
            yield self._group(places, publishes, islice(rows, len(places)))

    def _group(self, places: range, publishes: int, rows: Iterable[list[int]]) -> _Group:
        group = self._match(_Group(places, publishes), rows, None)
        if publishes > 1 and self._exposure.hazards and (losses := group.unexplained_losses()):
            # Which of several equal messages were lost? Rather those that a fault could take.
            for faults in self._exposure, None:
                group = _Group(places, publishes)  # which frees the last, and it may be large
                self._match(group, self._operations.rows(places), faults)
                if group.unexplained_losses() <= losses:
                    break
        return group

    def _inquire(self) -> None:
        """Missing copies are judged by all deliveries, so they are matched again, not kept."""
        for start, stop, publishes in self._with_missing.rows():
            places = range(start, stop)
            group = self._group(places, publishes, self._operations.rows(places))
            for copy in [copy for copy in group.matcher.copies if _is_missing(copy)]:
                self._inquiry.add(copy)
        self._inquiry.conclude()

    def _match(self, group: _Group, rows: Iterable[list[int]], faults: Exposure | None) -> _Group:
        matcher = group.matcher = Matcher(self._router, self._arrivals, self._end, faults)
        routes, resent = self._operations.routes, self._operations.resent
        drains, polling = self._drains, self._polling
        for kind, t, later, client, place, *rest in rows:
            if kind == PUBLISH:
                row, route, size, answer, mark = rest
                is_distinct = group.publishes == 1
                publish = Publish(row, client, size, answer, is_distinct, row in resent, mark)
                matcher.published(publish, routes[route], Moment(t, later, place))
                continue
            queue, flags = self._queues.get(place), rest[0]
            if not queue:
                continue  # a client that is no consumer, such as a factory's
            delivery = Delivery(
                t, queue, flags, rest[1], later, client, client in drains, client in polling
            )
            if found := matcher.delivered(delivery):
                row, repeat = found[0].publish.row, found[1]
                group.deliveries.add((t, row, client, queue.index, later, repeat, rest[2]))
            elif not flags & Flag.BROKERS_OWN:
                group.unsent.append((client, flags))
        return group

    def _close(self, group: _Group) -> None:
        matcher = group.matcher
        self._deliveries.extend(group.deliveries)
        self._unexplained.update(matcher.unexplained)
        if group.unsent:
            # One message that reached several consumers counts once.
            firsts = Counter(
                client for client, flags in group.unsent if not flags & Flag.REDELIVERED
            )
            self._unexpected += max(firsts.values(), default=1)
        for wait in matcher.waits:
            self._overflows.add(*wait)
        suspects = matcher.suspects()
        if group.publishes > 1:
            in_streams = matcher.in_streams()
            suspects += stand_ins.unproven(matcher.copies, in_streams, self._exposure, self._end)
        for copy in suspects:
            if copy.fate not in (None, Fate.UNKNOWN) and copy.publish.answer == Answer.CONFIRMED:
                copy.fate, copy.until = Fate.UNKNOWN, NEVER
                self._suspects[copy.queue] += 1
        recorded: set[tuple[int, int]] = set()
        has_missing = False
        for copy in matcher.copies:
            if copy.deliveries:
                self._sightings.add(copy)
            if drops_head(copy.settings) and _left_unseen(copy):
                self._overflows.add(copy, copy.ready)
            if copy.fate is None:
                has_missing |= _is_missing(copy)
            elif not copy.publish.was_resent:
                self._record(copy, copy.fate, copy.until)
            elif (name := (copy.publish.row, copy.path)) not in recorded:
                recorded.add(name)  # a message that was sent twice is owed once
                self._record(copy, copy.fate, copy.until)
        if has_missing:
            self._with_missing.add((group.places.start, group.places.stop, group.publishes))

    def _record(self, copy: Copy, fate: Fate, until: int) -> None:
        self._debts.add((copy.publish.row, copy.queue.index, fate, copy.entered.earliest, until))

    def _last_wanted(self) -> dict[int, int]:
        """Route again what came after the first fault, as if no queue had ended since."""
        fault = min((each.t for each in self._history.faults), default=NEVER)
        ended = {
            queue: queue.removals[-1].moment.earliest
            for queue in self._topology.queues.values()
            if queue.ended_by_itself and queue.first_break < NEVER
            if queue.name != amqp.DIRECT_REPLY and queue.removals[-1].moment.earliest > fault
        }
        times, _, numbers, _ = self._operations.answered_publishes()
        late = np.flatnonzero(times > min(ended.values(), default=NEVER))
        late = late[np.argsort(times[late])]
        last_uses = dict(zip(numbers[late].tolist(), times[late].tolist(), strict=True))
        found: dict[int, int] = {}
        for number, t in last_uses.items():
            for target in self._router.targets(self._operations.routes[number], Moment(fault, t)):
                if target.queue in ended:
                    found[target.queue.index] = max(found.get(target.queue.index, 0), t)
        return found

    def _add_unroutable(self) -> set[str]:
        """Give a debt to each message that no queue had. Returns the exchanges that nobody saw."""
        has_debt = np.zeros(len(self._publishes.sent), np.bool_)
        has_debt[self._debts.columns()[0]] = True
        times, rows, numbers, answers = self._operations.answered_publishes()
        routes, confirmed = self._operations.routes, np.unique(numbers[answers == Answer.CONFIRMED])
        unseen = {number for number in confirmed.tolist() if self._router.is_unseen(routes[number])}
        nowhere = len(self._topology.queues)
        columns = (column[~has_debt[rows]].tolist() for column in (rows, numbers, times))
        for row, route, t in zip(*columns, strict=True):
            fate, until = (Fate.UNKNOWN, NEVER) if route in unseen else (Fate.UNROUTABLE, t)
            self._debts.add((row, nowhere, fate, t, until))
        return {routes[number].exchange for number in unseen}


def _is_unbound(targets: list[Target]) -> bool:
    return all(target.certainty < YES for target in targets)


def _ends_in(queue: Queue, span: Moment) -> bool:
    first, stop = (
        bisect_left(queue.removals, t, key=lambda removal: removal.moment.earliest)
        for t in span[:2]
    )
    return any(removal.ends_queue for removal in queue.removals[first:stop])


def _may_be_full(targets: list[Target]) -> bool:
    return any(refuses(target.settings) for target in targets)


def _has_arrived(copy: Copy) -> bool:
    """Whether it counts toward its queue's length, as far as one pass can tell."""
    if copy.is_void or (copy.publish.answer == Answer.NACKED and refuses(copy.settings)):
        return copy.deliveries > 0
    parent = copy.parent
    return not parent or parent.fate is not None or parent.expires < NEVER


def _left_unseen(copy: Copy) -> bool:
    """Whether it may have waited in its queue, with no delivery to end that."""
    was_moved = copy.fate is Fate.DEAD_LETTERED and any(c.is_tentative for c in copy.children or ())
    return was_moved or (copy.fate is None and _has_arrived(copy) and not copy.is_void)


def _is_missing(copy: Copy) -> bool:
    """Whether it has no fate, and no copy that it would have come from is without one."""
    return copy.fate is None and not copy.is_void and not (copy.parent and copy.parent.fate is None)
