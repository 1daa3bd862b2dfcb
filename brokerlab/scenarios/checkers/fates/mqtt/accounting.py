"""Puts the account of an MQTT run together: routes, then deliveries, then a fate for each debt."""

from collections import Counter
from dataclasses import replace

import numpy as np

from brokerlab.formats.events import mqtt
from brokerlab.scenarios.checkers.fates.account import (
    NO_QUEUE,
    Account,
    Debts,
    Fate,
)
from brokerlab.scenarios.checkers.fates.mqtt import sessions, unmarked_repeats
from brokerlab.scenarios.checkers.fates.mqtt.debts import NO_DEBT, QueueDebts
from brokerlab.scenarios.checkers.fates.mqtt.deliveries import Attribution
from brokerlab.scenarios.checkers.fates.mqtt.faults import Faults
from brokerlab.scenarios.checkers.fates.mqtt.matching import Matcher
from brokerlab.scenarios.checkers.fates.mqtt.missing import Evidence
from brokerlab.scenarios.checkers.fates.mqtt.routing import Claim, Queue, Router
from brokerlab.scenarios.checkers.fates.mqtt.tables import (
    NOTHING,
    Arrivals,
    Bools,
    Messages,
    joined,
)
from brokerlab.scenarios.checkers.fates.publishes import Publishes
from brokerlab.scenarios.history import NEVER, History, Ints

_EXCUSED = Fate.DROPPED, Fate.EXPIRED, Fate.PURGED, Fate.MISSED
_MAY_BE_REPEATS = (
    "after a fault, or else repeats of equal ones that it had acknowledged just before. "
    "Put an id in each body"
)
_MAY_BE_DISCARDED = (
    "at QoS 2 under a packet id that a fault had left unreleased, and a client may discard such a "
    "message as a repeat. Subscribe at QoS 1"
)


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
        arrivals = self._arrivals = Arrivals(history, self._messages, self._sessions)
        self._matcher = Matcher(
            self._messages, arrivals, {n: each for n, (_, each) in self._connections.items()}
        )
        router, oldest_row = Router(self._sessions, self._messages), np.full_like(arrivals.t, -1)
        self._evidence = Evidence(
            self._messages, arrivals, oldest_row, self._faults, limits, router
        )
        self._is_routed: Bools = np.zeros(len(self._messages.sent), np.bool_)
        self._attribution = Attribution(self._sessions, self._messages, arrivals)
        self._names: dict[str, int] = {}
        self._unproven = Counter[tuple[int, str]]()
        """By queue and reason: how many messages were delivered, and may not have been got."""

    def account(self) -> Account:
        parts = [*map(self._debts, self._evidence.router.queues()), self._unroutable()]
        debts = self._drop_recovered(Debts(*map(joined, zip(*parts, strict=True))))
        deliveries, names = self._attribution.table(self._number), list(self._names)
        unexpected = self._attribution.unexpected()
        return Account(names, debts, deliveries, unexpected, _doubts(debts, names, self._unproven))

    def _debts(self, queue: Queue) -> Debts:
        messages, attribution = self._messages, self._attribution
        deliveries, replays = attribution.offered(queue)
        found = self._settle(queue, deliveries, replays)
        if queue.is_shared and (found.fate == Fate.LOST).any():
            excused = queue.rows[np.isin(found.fate, _EXCUSED)]
            if attribution.give_back(queue, excused):
                deliveries, replays = attribution.offered(queue)
                found = self._settle(queue, deliveries, replays)
        number = self._number(self._name(queue))
        rows = found.rows[len(replays) :]
        for why, unproven in (
            (_MAY_BE_REPEATS, unmarked_repeats.unproven(queue, deliveries, rows, self._evidence)),
            (_MAY_BE_DISCARDED, self._under_reused_ids(queue, deliveries, rows)),
        ):
            if count := np.count_nonzero(found.fate[unproven] != Fate.UNKNOWN):
                found.fate[unproven] = Fate.UNKNOWN
                self._unproven[number, why] += int(count)
        attribution.assign(queue, number, deliveries, rows)
        attribution.assign_retained(number, replays)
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
        Nor must one that was lost take a copy that its equal got for a second filter.
        """
        messages, arrivals = self._messages, self._arrivals

        def attempt(rank: Ints, queue: Queue = queue) -> QueueDebts:
            rows = self._matcher.match(queue, deliveries, rank)
            self._evidence.oldest_row[deliveries] = rows
            both = joined([replays, deliveries]), joined([self._attribution.row[replays], rows])
            return QueueDebts(queue, *both, self._evidence, self._connections)

        best = attempt(np.zeros_like(queue.rows))
        counted = arrivals.key[deliveries[~arrivals.is_unique[deliveries]]]
        is_counted = np.isin(messages.key[queue.rows], counted)
        shows_loss = np.isin(best.fate[is_counted], (Fate.LOST, Fate.UNKNOWN)).any()
        if not shows_loss and not best.is_short(is_counted):
            return best
        connections = [each for session in queue.sessions for each in session.connections]
        changes = np.sort([t for each in connections for t in (each.login.started, each.ended)])
        age = len(changes) - np.searchsorted(changes, messages.sent[queue.rows])
        excused = np.zeros_like(age)
        excused[is_counted] = list(map(best.excusable, np.flatnonzero(is_counted).tolist()))
        ranks = age + excused * (len(changes) + 1), age
        best = min(*map(attempt, ranks), best, key=QueueDebts.unexplained_copies)

        # After a fault a broker may send one copy where several filters match, which is legal.
        overlaps = is_counted & (queue.copies > 1)
        if overlaps.any() and self._faults.could_take(0, NEVER):
            single = attempt(ranks[0], replace(queue, copies=np.ones_like(queue.copies)))
            keys = messages.key[queue.rows]
            is_proven = np.isin(keys, keys[single.fate == Fate.LOST])
            best.fate[(best.fate == Fate.LOST) & is_counted & ~is_proven] = Fate.UNKNOWN
        return best

    def _under_reused_ids(self, queue: Queue, deliveries: Ints, rows: Ints) -> Ints:
        """The places of the messages that came only under an id that their client still held."""
        reuses_id = self._arrivals.reuses_id[deliveries]
        if not reuses_id.any():
            return NOTHING
        is_got = ~reuses_id & (self._arrivals.settled[deliveries] < NEVER)
        place = queue.find(np.setdiff1d(rows[reuses_id], rows[is_got]))
        return np.intersect1d(place, np.flatnonzero(queue.claim == Claim.OWED))

    def _name(self, queue: Queue) -> str:
        """A consumer's clean sessions are one queue in the account, whatever their client ids."""
        session, subscription = queue.members[0]
        if queue.is_shared:
            return subscription.filter.topics
        client = self._history.clients.get(subscription.filter.consumer)
        return client.queue if client and client.wire else session.client_id

    def _number(self, name: str) -> int:
        return self._names.setdefault(name, len(self._names))

    def _drop_recovered(self, debts: Debts) -> Debts:
        """A consumer has missed a message once at most, and not if its next session got it."""
        absent = np.flatnonzero(np.isin(debts.fate, (Fate.MISSED, Fate.VANISHED)))
        if not len(absent):
            return debts
        width = len(self._messages.sent)
        settled = (self._attribution.queue * width + self._attribution.row)[
            self._arrivals.settled < NEVER
        ]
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
        is_taken[self._attribution.row[self._attribution.row >= 0]] = False
        rows = np.flatnonzero(is_taken)
        number = self._number(NO_QUEUE) if len(rows) else 0
        numbers, fate = np.full_like(rows, number), np.full_like(rows, Fate.UNROUTABLE)
        return Debts(rows, numbers, fate, messages.sent[rows], messages.sent[rows])


def _doubts(debts: Debts, names: list[str], unproven: Counter[tuple[int, str]]) -> list[str]:
    absent = Counter(debts.queue[debts.fate == Fate.UNKNOWN].tolist())
    for (number, _), count in unproven.items():
        absent -= Counter({number: count})
    return [
        f"{names[number]} got {count:,} of its messages {why}"
        for (number, why), count in unproven.items()
    ] + [
        f"{names[number]} never acknowledged {count:,} of its messages, and a fault came too close "
        "to a delivery, an expiry, a limit or the session's end to tell why. Move the fault, or "
        "keep the session and its messages until the subscriber has caught up"
        for number, count in sorted(absent.items())
    ]
