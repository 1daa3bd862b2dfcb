"""A run's messages, deliveries and debts, joined once for all the checkers."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from brokerlab.formats.events.messages import BrokerBypassed, Drained, QueuesNotDrained
from brokerlab.formats.events.verdict import Doubt
from brokerlab.scenarios.checkers.fates import plain_queues, reported
from brokerlab.scenarios.checkers.fates.account import Account, Fate, Repeat
from brokerlab.scenarios.checkers.fates.amqp import account as amqp
from brokerlab.scenarios.checkers.fates.mqtt import accounting as mqtt
from brokerlab.scenarios.checkers.fates.overlap import without_tapped
from brokerlab.scenarios.checkers.fates.programs import Programs, unusable_lines
from brokerlab.scenarios.checkers.fates.publishes import Publishes
from brokerlab.scenarios.checkers.fates.reported_messages import match
from brokerlab.scenarios.history import NEVER, Client, History, Ints

_NEVER_SEEN = [Fate.LOST, Fate.VANISHED, Fate.MISSED]
_HEAL = "Heal the faults with `for`, or give the brokers a longer `duration` to recover"
_BYPASS = "The final drain does not look there, so have the program use $BROKERLAB_URL"
_UNUSABLE = "messages cannot be counted until every line of $BROKERLAB_OPS can be used"


def _account(history: History, publishes: Publishes) -> Account:
    if mqtt.applies_to(history):
        return mqtt.account(history, publishes)
    if amqp.needs_routing(history):
        return amqp.account(history, publishes)
    return plain_queues.account(history, publishes)


class Ledger(Publishes):
    """A row for each message, for each debt, and for each delivery to a workload's consumer."""

    def __init__(self, history: History) -> None:
        super().__init__(history)
        account = _account(history, self)
        self.shows_losses = account.shows_losses
        self.warnings, self.last_wanted = account.warnings, account.last_wanted
        self.refused_for_no_queue = account.refused_for_no_queue
        self.nacked_by_limit = account.nacked_by_limit
        self.doubts = list(dict.fromkeys(event.text for event in history.events(Doubt)))
        """Why the counts may be wrong, and what to change."""
        self.is_blind = bool(self.doubts)
        """Whether some traffic went unread. It may have taken any message, or sent any."""
        self.doubts += account.doubts
        self.is_final = bool(history.events(Drained))
        """Whether all was read that was going to be. A run that was cut short has no drain."""
        self._withdraw_unproven_losses(history, account)
        self.clients = dict(history.clients)
        """Those of the history, and those that are known only from $BROKERLAB_OPS."""
        self.programs = Programs(history)
        if self.programs.hosts:
            self._add_reported(history, account)
        self._heed_unusable_lines(history, account)
        self.queues, self.debts, self.unexpected = account.queues, account.debts, account.unexpected

        deliveries = account.deliveries
        self.received = np.zeros(len(self.sent), np.bool_)
        """For each message, whether a consumer or the drain got it."""
        self.received[deliveries.row] = True
        consumers = [client.number for client in self.with_role("consumer")]
        chosen = np.flatnonzero(np.isin(deliveries.consumer, consumers))
        chosen = chosen[np.argsort(deliveries.consumer[chosen], kind="stable")]
        self._delivery_consumer: Ints = deliveries.consumer[chosen]
        self.delivery_row: Ints = deliveries.row[chosen]
        self.delivery_time: Ints = deliveries.t[chosen]
        self.delivery_queue: Ints = deliveries.queue[chosen]
        self.delivery_settled: Ints = deliveries.settled[chosen]
        self.delivery_is_first: NDArray[np.bool_] = deliveries.repeat[chosen] == Repeat.FIRST
        self.delivery_is_duplicate = deliveries.repeat[chosen] == Repeat.DUPLICATE
        self.consumed = self.earliest(self.delivery_row, self.delivery_time)
        """For each message, when a workload's consumer first got it."""

    def with_role(self, role: str) -> list[Client]:
        return [client for client in self.clients.values() if client.role == role]

    def deliveries_to(self, consumer: int) -> slice:
        return slice(*np.searchsorted(self._delivery_consumer, [consumer, consumer + 1]))

    def has_fate(self, fate: Fate) -> NDArray[np.bool_]:
        """For each message, whether it met this fate in at least one queue."""
        found = np.zeros(len(self.sent), np.bool_)
        found[self.debts.row[self.debts.fate == fate]] = True
        return found

    def _add_reported(self, history: History, account: Account) -> None:
        matched = without_tapped(history, self.programs, match(history), self, account)
        own = reported.account(history, self.programs, matched, self.next_publisher, len(self.sent))
        self.append(len(own.clients), own.messages)
        self.clients |= own.clients
        self.doubts += own.account.doubts
        self.is_final |= history.complete
        account.extend(own.account)

    def _heed_unusable_lines(self, history: History, account: Account) -> None:
        """Each may have been any operation, so only more losses than such lines are proven."""
        counts = [line.count or NEVER for line in unusable_lines(history) if not line.is_metric]
        senders = [client.number for client in self.clients.values() if client.command]
        if counts:
            debts = account.debts
            is_lost = (debts.fate == Fate.LOST) & np.isin(self.publishers(debts.row), senders)
            if is_lost.sum() <= sum(counts):
                debts.fate[is_lost] = Fate.UNKNOWN
                self.is_blind = True
                self.doubts.append(_UNUSABLE)

    def _withdraw_unproven_losses(self, history: History, account: Account) -> None:
        """A message is lost only if all traffic was read and its queue was drained."""
        fate = account.debts.fate
        missing = np.isin(fate, _NEVER_SEEN)
        if self.is_blind or not self.shows_losses or not self.is_final:
            fate[missing] = Fate.UNKNOWN
        for text, advice, names in _unfinished_drains(history):
            numbers = [n for n, name in enumerate(account.queues) if names is None or name in names]
            affected = missing & np.isin(account.debts.queue, numbers)
            if (fate[affected] == Fate.LOST).any():
                self.doubts.append(
                    f"{text}, so {affected.sum():,} messages may be lost or may still be queued. "
                    f"{advice}"
                )
            elif names is None or affected.any():
                self.warnings.append(text)
            fate[affected] = Fate.UNKNOWN


def _unfinished_drains(history: History) -> Iterator[tuple[str, str, set[str] | None]]:
    """What went wrong, what to change, and which queues it touched. None stands for all."""
    for drain in history.events(Drained):
        if drain.failure:
            yield f"the final drain did not finish ({drain.failure})", _HEAL, None
        elif len(drain.emptied) < drain.wanted:
            reached = ", ".join(drain.emptied)
            yield f"the cluster's address led the final drain only to {reached}", _HEAL, None
    for bypass in history.events(BrokerBypassed):
        yield f"a program on {bypass.host} worked at {bypass.broker}'s own address", _BYPASS, None
    for event in history.events(QueuesNotDrained):
        names = ", ".join(event.queues)
        yield f"the final drain could not empty {names} ({event.cause})", _HEAL, set(event.queues)
