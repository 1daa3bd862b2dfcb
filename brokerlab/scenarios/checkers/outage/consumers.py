"""When a consumer waited: it was free, and had no connection or was not given what was queued."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache

import numpy as np

from brokerlab.formats.events.amqp import DIRECT_REPLY
from brokerlab.formats.events.verdict import BreakUnnoticed
from brokerlab.scenarios.checkers.fates.account import Fate
from brokerlab.scenarios.checkers.ledger import Ledger
from brokerlab.scenarios.checkers.outage.connections import (
    Connection,
    Successors,
    built_in_breaks,
    connections,
    struck_at,
)
from brokerlab.scenarios.checkers.outage.waits import (
    NOTABLE_NS,
    Break,
    ClientWaits,
    Spans,
    Unsure,
    earliest_onward,
    intersection,
    next_beat,
    waits_between_services,
)
from brokerlab.scenarios.history import NEVER, Client, History, Ints, places

_DELIVERABLE = [Fate.SETTLED, Fate.LEFT, Fate.DEAD_LETTERED, Fate.EXPIRED, Fate.DROPPED]
_GONE_WITH_ITS_QUEUE = [Fate.PURGED, Fate.MISSED]
_TURNS_MISSED = 10
_LEAST_TURNS_SEEN = 3
_PATIENCE_NS = 1_000_000_000
_STUCK_NS = 3_000_000_000
_STUCK_FACTOR = 10
_SAME_MOMENT_NS = 1_000_000
_MAY_BE_BUSY = (
    "it had not noticed the break when the run ended, so it may be stuck or still be working "
    "through what it had received. Lengthen the run, or have it ack with a small prefetch"
)


@dataclass(frozen=True)
class _Queue:
    consumers: int
    backlogs: Spans
    """When it held a message and delivered none."""
    deliveries: Ints
    """Their times, in order."""
    held_until: int
    """When it last held a message."""
    last_left: int
    """When the last of the messages that nobody took came."""
    last_missed: int
    """When the last message came that it would have had, if it had not ended."""


class Consumers:
    def __init__(self, history: History, ledger: Ledger, successors: Successors) -> None:
        self._history, self._ledger, self._successors = history, ledger, successors
        self._queue_numbers = {name: number for number, name in enumerate(ledger.queues)}
        self._debts, self._deliveries = places(ledger.debts.queue), places(ledger.delivery_queue)
        self._unconfirming = [c.number for c in history.with_role("publisher") if not c.confirming]
        self._on_host: defaultdict[str, list[Client]] = defaultdict(list)
        self._sharing: defaultdict[int, int] = defaultdict(int)
        for client in history.with_role("consumer"):
            self._sharing[self._queue_number(client)] += 1
            if client.wire:
                self._on_host[client.host].append(client)
        self._unaware = {event.host for event in history.events(BreakUnnoticed)}
        self._queue = cache(self._read_queue)
        self._host_has_room = cache(self._read_host)

    def waits(self, client: Client) -> ClientWaits:
        own = self._ledger.deliveries_to(client.number)
        delivered, settled = self._ledger.delivery_time[own], self._ledger.delivery_settled[own]
        queues = self._ledger.delivery_queue[own]
        all_connections = connections(self._history, client)
        breaks = [] if client.wire else built_in_breaks(self._history, client)
        parts, unsure = [Spans.of(breaks)], None
        for connection in all_connections:
            first = np.searchsorted(delivered, connection.opening.t)
            during = slice(first, np.searchsorted(delivered, connection.ended, side="right"))
            # A temporary queue has another name on each connection.
            number = int(queues[during.stop - 1]) if during.stop else self._queue_number(client)
            queue, starved = self._queue(number), Spans.of(())
            if not client.polling:
                starved = self._starved(
                    client, connection, queue, delivered[during], settled[during]
                )
            is_starving = bool((starved.until[-1:] == connection.ended).any())
            so_far = delivered[: during.stop]
            offline = self._offline(client, connection, queue, so_far, is_starving)
            is_gone = offline is not None and offline[1] == NEVER
            if is_gone and self._may_be_busy(
                client, connection, delivered[during], settled[during]
            ):
                unsure = Unsure(connection.ended, _MAY_BE_BUSY)
            elif offline:
                parts.append(Spans.of([offline]))
                if client.wire:
                    breaks.append(Break(connection.ended, offline[1]))
            elif is_starving and self._gave_up(connection, int(starved.since[-1])):
                job = client.host, "consumer", client.queue
                starved.until[-1] = self._successors.first(connection.ended, *job)
            parts.append(starved)
        if client.wire and (lost := _stuck_since(all_connections, delivered, settled)) < NEVER:
            parts.append(Spans.of([(lost, NEVER)]))
        since, until = Spans.gathered(parts)
        waits = waits_between_services(since, until, np.isin(until, delivered))
        last = all_connections[-1] if all_connections else None
        last_active = max(int(delivered.max(initial=0)), last.opening.t if last else 0)
        gave_up = last.ended if last else NEVER
        return ClientWaits(client, waits, breaks, delivered, last_active, gave_up, unsure)

    def _may_be_busy(
        self, client: Client, connection: Connection, delivered: Ints, settled: Ints
    ) -> bool:
        """Whether a program may have been at work on a connection's messages to the run's end."""
        if not client.wire:
            return False
        never_acks = bool((settled == delivered).any())
        holds_some = bool((settled >= connection.ended - _SAME_MOMENT_NS).any())
        if connection.ending == "broken":
            return client.host in self._unaware and (never_acks or holds_some)
        return never_acks and holds_some  # It had left its buffer full.

    def _gave_up(self, connection: Connection, starving_since: int) -> bool:
        """Whether a fault can be why it left for good. One that soon said goodbye was just done."""
        is_brief = connection.ended - starving_since < _PATIENCE_NS
        if connection.replaced < NEVER or (connection.ending == "closed" and is_brief):
            return False
        return self._history.faults[0].t < connection.ended

    def _starved(
        self, client: Client, connection: Connection, queue: _Queue, delivered: Ints, settled: Ints
    ) -> Spans:
        """While it was connected."""
        opened, ended = connection.opening.t, connection.ended
        before, through = np.searchsorted(queue.deliveries, [opened, ended])
        if through > before and not len(delivered):
            return Spans.of(())  # It stands by, as behind a single active consumer.
        free = _free(opened, ended, delivered, settled)
        starved = intersection(queue.backlogs.overlapping(opened, ended), free)
        if queue.consumers > 1:
            passed_over = self._passed_over(connection, queue, free)
            since, until = Spans.gathered([starved, passed_over])
            starved = waits_between_services(since, until, np.isin(until, delivered))
        if client.wire and len(self._on_host[client.host]) > 1:
            starved = intersection(starved, self._host_has_room(client.host))
        return starved

    def _passed_over(self, connection: Connection, queue: _Queue, free: Spans) -> Spans:
        """When a consumer that used to get its turns got none, and the others got many."""
        faults = self._history.faults_between(connection.opening.t, connection.ended)
        if not faults:
            return Spans.of(())
        firsts = np.searchsorted(queue.deliveries, free.since, side="right")
        to_others = np.searchsorted(queue.deliveries, free.until) - firsts
        usual = to_others[free.until < faults[0].t]
        if len(usual) < _LEAST_TURNS_SEEN:
            return Spans.of(())
        turn = max(int(usual.max()), queue.consumers)
        missed = to_others > _TURNS_MISSED * turn
        return Spans(queue.deliveries[firsts[missed] + turn - 1], free.until[missed])

    def _offline(
        self,
        client: Client,
        connection: Connection,
        queue: _Queue,
        delivered: Ints,
        is_starving: bool,
    ) -> tuple[int, int] | None:
        """The wait that the end of a connection began, if it began one."""
        if connection.ending == "closed":
            return None
        wanted = lost = connection.ended
        struck = NEVER if client.polling else struck_at(self._history, connection)
        last_delivery = int(delivered[-1]) if len(delivered) else 0
        is_dead = struck < NEVER and last_delivery < struck + NOTABLE_NS
        if is_dead:
            wanted = max(struck, last_delivery)
        elif connection.ending == "hung up" and not (is_starving and connection.replaced < NEVER):
            return None
        if not client.wire:
            return (wanted, connection.replaced) if connection.ending == "broken" else None

        host, has_work = client.host, queue.held_until > lost
        job = (host, "consumer", client.queue) if has_work else (host, "consumer")
        back = min(connection.replaced, self._successors.first(lost, *job))
        back = min(back, self._successors.session_moved(lost, client))
        if client.polling:
            beat = next_beat(delivered, lost)
            moved_on = self._successors.first(lost, host) < NEVER
            if beat < back and (back < NEVER or (has_work and not moved_on)):
                return beat, back
            is_neglected = queue.last_left > lost >= self._successors.last_connected[host]
            return (lost, NEVER) if is_neglected else None
        # A queue or session that ends with its connection holds nothing, yet its stream goes on.
        stream_goes_on = queue.last_missed > lost
        return (wanted, back) if back < NEVER or has_work or stream_goes_on else None

    def _queue_number(self, client: Client) -> int:
        served_by = self._ledger.delivery_queue[self._ledger.deliveries_to(client.number)]
        return int(served_by[0]) if len(served_by) else self._queue_numbers.get(client.queue, -1)

    def _read_queue(self, number: int) -> _Queue:
        ledger, nothing = self._ledger, np.zeros(0, np.int64)
        debts, deliveries = self._debts.get(number, nothing), self._deliveries.get(number, nothing)
        fate = ledger.debts.fate[debts]
        missed = ledger.debts.since[debts[np.isin(fate, (Fate.MISSED, Fate.VANISHED))]]
        last_missed = int(missed.max(initial=ledger.last_wanted.get(number, 0)))
        held = debts[np.isin(fate, _DELIVERABLE)]
        held_until = int(ledger.debts.until[held].max(initial=0))
        # All callers' direct replies pass for one queue's, so one's backlog is not another's.
        is_replies = number == self._queue_numbers.get(DIRECT_REPLY)
        debts = held if is_replies else debts[np.isin(fate, _DELIVERABLE + _GONE_WITH_ITS_QUEUE)]
        rows, since, until = (
            c[debts] for c in (ledger.debts.row, ledger.debts.since, ledger.debts.until)
        )
        last_left = int(since[until == NEVER].max(initial=0))

        # A message is surely in its queue once it is confirmed, or sent where nothing confirms.
        confirmed = ledger.confirmed[rows]
        unconfirming = np.isin(ledger.publishers(rows), self._unconfirming)
        ready = np.where(unconfirming, since, np.maximum(since, confirmed))
        taken = _first_deliveries(
            rows, since, ledger.delivery_row[deliveries], ledger.delivery_time[deliveries]
        )
        order = np.argsort(ready, kind="stable")[: np.count_nonzero(ready < NEVER)]
        # One that a later message overtakes is not what the queue's consumers wait for.
        taken = earliest_onward(taken[order])
        gone = np.minimum(taken, until[order])
        backlogs = waits_between_services(ready[order], gone, gone == taken)
        times = np.sort(ledger.delivery_time[deliveries], kind="stable")
        return _Queue(
            self._sharing[number],
            backlogs.where(backlogs.lengths > NOTABLE_NS),
            times,
            held_until,
            last_left,
            last_missed,
        )

    def _read_host(self, host: str) -> Spans:
        """When a host's programs held fewer messages than at their busiest.

        Consumers of several queues may share one prefetch, so that one is free and gets nothing.
        """
        ledger = self._ledger
        blocks = [ledger.deliveries_to(client.number) for client in self._on_host[host]]
        delivered, settled = (
            np.sort(np.concatenate([times[block] for block in blocks]), kind="stable")
            for times in (ledger.delivery_time, ledger.delivery_settled)
        )
        held = _held(delivered, settled)
        at_most = np.flatnonzero(held == held.max(initial=1))
        full = Spans(delivered[at_most], settled[at_most + 1 - held[at_most]])
        full = full.where(full.lengths > NOTABLE_NS)
        return Spans(np.r_[0, full.until], np.r_[full.since, NEVER])


def _stuck_since(own: list[Connection], delivered: Ints, settled: Ints) -> int:
    """When a consumer lost the last connection on which it settled anything, or NEVER.

    It counts only if it was given messages afterwards, for far longer than one ever took it.
    """
    ends = np.array([each.ended for each in own], np.int64)
    if len(own) < 2 or not len(delivered):
        return NEVER
    place = np.searchsorted(ends, delivered - _SAME_MOMENT_NS).clip(max=len(own) - 1)
    is_answered = (settled < ends[place] - _SAME_MOMENT_NS) | (settled == delivered)
    if not is_answered.any():
        return NEVER
    last = int(place[is_answered][-1])
    later, slowest = delivered[place > last], int((settled - delivered)[is_answered].max())
    if own[last].ending == "closed" or not len(later):
        return NEVER
    is_stuck = ends[-1] - later[0] > max(_STUCK_NS, _STUCK_FACTOR * slowest)
    return own[last].ended if is_stuck else NEVER


def _held(delivered: Ints, settled: Ints) -> Ints:
    """How many messages were unsettled just after each delivery. Both are sorted."""
    return np.arange(1, len(delivered) + 1) - np.searchsorted(settled, delivered, side="right")


def _free(opened: int, ended: int, delivered: Ints, settled: Ints) -> Spans:
    """When a connection's consumer had settled all that it was given, up to each next delivery."""
    since = np.r_[opened, np.maximum.accumulate(np.maximum(settled, delivered))]
    if len(delivered) and since[-1] >= ended:
        # One that acks in batches is never without a message, but has room while it holds fewer.
        in_order = np.sort(settled)
        most = int(_held(delivered, in_order).max())
        since[-1] = max(delivered[-1], in_order[-max(most, 1)])
    spans = Spans(since, np.r_[delivered, ended])
    return spans.where(spans.lengths > 0)


def _first_deliveries(rows: Ints, since: Ints, delivered_rows: Ints, times: Ints) -> Ints:
    """For each debt, its message's first delivery after it entered the queue, or NEVER."""
    order = np.lexsort((times, delivered_rows))
    delivered_rows, times = np.append(delivered_rows[order], -1), np.append(times[order], NEVER)
    place = np.searchsorted(delivered_rows[:-1], rows)
    # A message in a retry loop enters one queue many times.
    early = np.flatnonzero((delivered_rows[place] == rows) & (times[place] < since))
    while len(early):
        place[early] += 1
        same = delivered_rows[place[early]] == rows[early]
        early = early[same & (times[place[early]] < since[early])]
    return np.where(delivered_rows[place] == rows, times[place], NEVER)
