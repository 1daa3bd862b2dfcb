"""Puts the account of an MQTT run together: routes, then deliveries, then a fate for each debt."""

from collections import Counter, defaultdict

import numpy as np

from brokerlab.formats.events import mqtt
from brokerlab.scenarios.checkers.fates.account import (
    NO_QUEUE,
    Account,
    Debts,
    Deliveries,
    Fate,
    Repeat,
)
from brokerlab.scenarios.checkers.fates.mqtt import sessions
from brokerlab.scenarios.checkers.fates.mqtt.debts import NO_DEBT, QueueDebts
from brokerlab.scenarios.checkers.fates.mqtt.faults import Faults
from brokerlab.scenarios.checkers.fates.mqtt.matching import Matcher
from brokerlab.scenarios.checkers.fates.mqtt.missing import Evidence
from brokerlab.scenarios.checkers.fates.mqtt.routing import Claim, Queue, Router
from brokerlab.scenarios.checkers.fates.mqtt.sessions import Session
from brokerlab.scenarios.checkers.fates.mqtt.tables import Arrivals, Bools, Messages, joined
from brokerlab.scenarios.checkers.fates.publishes import Publishes
from brokerlab.scenarios.history import NEVER, History, Ints


def applies_to(history: History) -> bool:
    return bool(history.events(mqtt.MqttSessionMade) or history.events(mqtt.MqttConnected))


def account(history: History, publishes: Publishes) -> Account:
    return _Accounting(history, publishes).account()


class _Accounting:
    def __init__(self, history: History, publishes: Publishes) -> None:
        self._history, self._faults = history, Faults(history)
        limits = history.first(mqtt.MqttLimits) or mqtt.MqttLimits()
        self._sessions = sessions.rebuild(history, self._faults, limits)
        self._connections = {c.number: (s, c) for s in self._sessions for c in s.connections}
        self._messages = Messages(history, publishes, self._sessions)
        arrivals = self._arrivals = Arrivals(history, self._messages)
        self._matcher = Matcher(
            self._messages, arrivals, {n: each for n, (_, each) in self._connections.items()}
        )
        router, oldest_row = Router(self._sessions, self._messages), np.full_like(arrivals.t, -1)
        self._evidence = Evidence(
            self._messages, arrivals, oldest_row, self._faults, limits, router
        )
        self._is_routed: Bools = np.zeros(len(self._messages.sent), np.bool_)
        self._names: dict[str, int] = {}
        # For each delivery: its message, its queue, and whether it came once too often.
        self._row = arrivals.first_row.copy()
        self._queue = np.full_like(arrivals.t, -1)
        self._repeat = np.full_like(arrivals.t, Repeat.FIRST)
        self._is_replay: Bools = arrivals.flags & mqtt.RETAIN > 0
        """Whether it is a retained message, sent for a new subscription."""
        self._is_spent: Bools = np.zeros(len(arrivals.t), np.bool_)
        """Whether it is a session's own copy, and so none of a group's."""

    def account(self) -> Account:
        for session in self._sessions:
            self._prepare(session)
        parts = [*map(self._debts, self._evidence.router.queues()), self._unroutable()]
        debts = self._drop_recovered(Debts(*map(joined, zip(*parts, strict=True))))
        deliveries, names = self._deliveries(), list(self._names)
        return Account(names, debts, deliveries, self._unexpected(), _doubts(debts, names))

    def _prepare(self, session: Session) -> None:
        arrivals = self._arrivals
        if any(each.filter.retain_as_published for each in session.subscriptions):
            self._is_replay[arrivals.of(session)] = False
        for connection, successor in zip(
            session.connections, session.connections[1:], strict=False
        ):
            # A client hands a QoS 2 message over on its PUBREL, which a resumed session repeats.
            block = arrivals.on(connection.number)
            unreleased = (arrivals.flags[block] & mqtt.ACCEPTED > 0) & (not successor.erased)
            arrivals.settled[block][unreleased] = successor.opened

    def _debts(self, queue: Queue) -> Debts:
        arrivals, messages = self._arrivals, self._messages
        offered = joined(map(arrivals.of, queue.sessions))
        offered = offered[(arrivals.first_row[offered] >= 0) & ~self._is_spent[offered]]
        if queue.is_shared:
            offered = offered[np.isin(arrivals.key[offered], messages.key[queue.rows])]
            offered = offered[np.argsort(arrivals.t[offered], kind="stable")]
        replays, deliveries = offered[self._is_replay[offered]], offered[~self._is_replay[offered]]
        for index in replays[~arrivals.is_unique[replays]].tolist():
            self._row[index] = messages.latest(int(arrivals.key[index]), int(arrivals.t[index]))

        found = self._settle(queue, deliveries, replays)
        number = self._number(queue)
        self._attribute(queue, number, deliveries, found.rows[len(replays) :])
        self._queue[replays], self._repeat[replays] = number, Repeat.ASKED
        self._is_routed[queue.rows[queue.claim <= Claim.AWAY]] = True
        kept = found.fate != NO_DEBT
        rows = queue.rows[kept]
        return Debts(
            rows,
            np.full_like(rows, number),
            found.fate[kept],
            messages.sent[rows],
            found.until[kept],
        )

    def _settle(self, queue: Queue, deliveries: Ints, replays: Ints) -> QueueDebts:
        """Equal messages are taken to come in order. If that shows a loss, other orders are tried.

        A message that expired or was dropped must not take the delivery of its later equal.
        """
        messages, arrivals = self._messages, self._arrivals

        def attempt(rank: Ints) -> QueueDebts:
            rows = self._matcher.match(queue, deliveries, rank)
            self._evidence.oldest_row[deliveries] = rows
            both = joined([replays, deliveries]), joined([self._row[replays], rows])
            return QueueDebts(queue, *both, self._evidence, self._connections)

        def losses(debts: QueueDebts) -> int:
            copies = queue.copies if queue.sessions[0].gets_every_copy else 1
            return int((np.isin(debts.fate, (Fate.LOST, Fate.UNKNOWN)) * copies).sum())

        best = attempt(np.zeros_like(queue.rows))
        counted = arrivals.key[deliveries[~arrivals.is_unique[deliveries]]]
        is_counted = np.isin(messages.key[queue.rows], counted)
        if not np.isin(best.fate[is_counted], (Fate.LOST, Fate.UNKNOWN)).any():
            return best
        connections = [each for session in queue.sessions for each in session.connections]
        changes = np.sort([t for each in connections for t in (each.login.started, each.ended)])
        age = len(changes) - np.searchsorted(changes, messages.sent[queue.rows])
        newest_first = attempt(age)
        excused = np.zeros_like(age)
        excused[is_counted] = list(map(best.excusable, np.flatnonzero(is_counted).tolist()))
        best = min(attempt(age + excused * (len(changes) + 1)), newest_first, best, key=losses)
        self._doubt_copies(queue, best, deliveries)
        return best

    def _doubt_copies(self, queue: Queue, debts: QueueDebts, deliveries: Ints) -> None:
        """After a fault a broker may send one copy where several filters match, which is legal."""
        if not self._faults.could_take(0, NEVER):
            return
        keys, arrived = self._messages.key[queue.rows], self._arrivals.key[deliveries]
        for key in np.unique(keys[(debts.fate == Fate.LOST) & (queue.copies > 1)]).tolist():
            if (arrived == key).sum() >= ((keys == key) & (queue.claim == Claim.OWED)).sum():
                debts.fate[(keys == key) & (debts.fate == Fate.LOST)] = Fate.UNKNOWN

    def _attribute(self, queue: Queue, number: int, deliveries: Ints, rows: Ints) -> None:
        """Give the deliveries their messages and their queue, and mark the duplicates."""
        order = np.argsort(rows, kind="stable")
        earlier = np.empty_like(rows)
        earlier[order] = np.arange(len(rows)) - np.searchsorted(rows[order], rows[order])
        place = queue.find(rows)
        # The last value of each column stands for the messages that the queue has no claim on.
        allowed = np.append(queue.most_copies, 1)[place]
        repeat = np.where(earlier < allowed, Repeat.ASKED, Repeat.DUPLICATE)
        repeat[earlier == 0] = Repeat.FIRST
        if queue.is_shared:
            # A member of two groups gets a copy from each.
            repeat[(repeat == Repeat.DUPLICATE) & self._is_in_groups(queue, deliveries)] = (
                Repeat.ASKED
            )
            chosen = (self._queue[deliveries] < 0) | (self._repeat[deliveries] >= repeat)
            deliveries, rows, repeat = deliveries[chosen], rows[chosen], repeat[chosen]
        elif queue.sessions[0].gets_every_copy:
            is_sure = np.append(queue.claim, Claim.MAYBE)[place] <= Claim.UNPROMISED
            expected = np.append(queue.copies + queue.unpromised_copies, 0)[place]
            self._is_spent[deliveries] = is_sure & (earlier < expected)
        repeat[self._arrivals.flags[deliveries] & mqtt.RETAIN & (repeat > 0) > 0] = Repeat.ASKED
        self._row[deliveries], self._repeat[deliveries] = rows, repeat
        self._queue[deliveries] = number

    def _is_in_groups(self, queue: Queue, deliveries: Ints) -> Bools:
        """Whether each delivery went to a session that has other subscriptions than this group."""
        name = queue.members[0].subscription.filter.topics
        numbers = [
            connection.number
            for session in queue.sessions
            if any(each.filter.topics != name for each in session.subscriptions)
            for connection in session.connections
        ]
        return np.isin(self._arrivals.connection[deliveries], numbers)

    def _number(self, queue: Queue) -> int:
        """A consumer's clean sessions are one queue in the account, whatever their client ids."""
        session, subscription = queue.members[0]
        name = subscription.filter.topics if queue.is_shared else session.client_id
        if not queue.is_shared and (
            client := self._history.clients.get(subscription.filter.consumer)
        ):
            name = client.queue if client.wire else name
        return self._names.setdefault(name, len(self._names))

    def _drop_recovered(self, debts: Debts) -> Debts:
        """A consumer has missed a message once at most, and not if its next session got it."""
        absent = np.flatnonzero(np.isin(debts.fate, (Fate.MISSED, Fate.VANISHED)))
        if not len(absent):
            return debts
        width = len(self._messages.sent)
        settled = (self._queue * width + self._row)[self._arrivals.settled < NEVER]
        pairs, firsts = np.unique(
            debts.queue[absent] * width + debts.row[absent], return_index=True
        )
        kept = np.ones(len(debts.row), np.bool_)
        kept[absent] = False
        kept[absent[firsts[~np.isin(pairs, settled)]]] = True
        return Debts(*(column[kept] for column in debts))

    def _unroutable(self) -> Debts:
        messages = self._messages
        is_taken = (messages.is_confirmed | (messages.qos == 0)) & (messages.topic >= 0)
        is_taken &= ~self._is_routed
        is_taken[self._row[self._row >= 0]] = False
        rows = np.flatnonzero(is_taken)
        number = self._names.setdefault(NO_QUEUE, len(self._names)) if len(rows) else 0
        numbers, fate = np.full_like(rows, number), np.full_like(rows, Fate.UNROUTABLE)
        return Debts(rows, numbers, fate, messages.sent[rows], messages.sent[rows])

    def _deliveries(self) -> Deliveries:
        arrivals = self._arrivals
        known = np.flatnonzero(self._row >= 0)
        for index in known[self._queue[known] < 0].tolist():
            name = self._connections[int(arrivals.connection[index])][0].client_id
            self._queue[index] = self._names.setdefault(name, len(self._names))
        settled = arrivals.settled.copy()
        for index in known[settled[known] == NEVER].tolist():
            settled[index] = self._connections[int(arrivals.connection[index])][1].ended
        self._repeat[np.isin(arrivals.key, self._wills()) & (self._repeat > 0)] = Repeat.ASKED
        # Times are rounded, and must not upset the order within a connection.
        times = arrivals.t.copy()
        for number in self._connections:
            np.maximum.accumulate(times[arrivals.on(number)], out=times[arrivals.on(number)])
        known = known[np.argsort(times[known], kind="stable")]
        columns = times, self._row, arrivals.consumer, self._queue, settled, self._repeat
        return Deliveries(*(column[known] for column in columns))

    def _wills(self) -> list[int]:
        logins = self._history.events(mqtt.MqttConnected)
        return [login.will for login in logins if login.will is not None]

    def _unexpected(self) -> int:
        """Messages that nobody sent. Copies of one that reach several sessions count once."""
        arrivals = self._arrivals
        is_strange = (self._row < 0) & ~np.isin(arrivals.key, self._wills())
        is_strange &= arrivals.flags & (mqtt.RETAIN | mqtt.SYSTEM | mqtt.REPEATED) == 0
        copies = Counter(
            zip(*(c[is_strange].tolist() for c in (arrivals.key, arrivals.consumer)), strict=True)
        )
        most: defaultdict[int, int] = defaultdict(int)
        for (key, _), count in copies.items():
            most[key] = max(most[key], count)
        return sum(most.values())


def _doubts(debts: Debts, names: list[str]) -> list[str]:
    numbers, counts = np.unique(debts.queue[debts.fate == Fate.UNKNOWN], return_counts=True)
    return [
        f"{names[number]} never got {count:,} of its messages, and a fault could as well be why "
        "as an expiry, a limit or the end of its session. Keep the session and its messages "
        "until the subscriber has caught up, or move the fault"
        for number, count in zip(numbers.tolist(), counts.tolist(), strict=True)
    ]
