"""Joins a history's operations by message id, once, for all the checkers."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from brokerlab.formats.events.log import RawEvent
from brokerlab.scenarios.checkers import identity
from brokerlab.scenarios.history import NEVER, History, Ints


class Ledger:
    """A row for each message and a row for each delivery. Times are NEVER where nothing happened.

    A publisher numbers its messages from 0, so they take one block of rows, in order, and a row is
    found by addition: no sorting or hashing.
    """

    def __init__(self, history: History) -> None:
        sent = history.operations["sent"]
        received, self.foreign = identity.deliveries(history)
        clients = max(max(history.clients, default=0), sent["publisher"].max(initial=0)) + 1
        self._counts = np.zeros(clients + 1, np.int64)  # the last stands for every unknown client
        np.maximum.at(self._counts, sent["publisher"], sent["seq"] + 1)
        self._starts = np.cumsum(self._counts) - self._counts

        self.sent = self._earliest(self._rows(sent)[0], sent["t"])
        self.due = self._earliest(self._rows(sent)[0], sent["t"] - 1000 * sent["late_us"])
        self.confirmed = self._answers(history.operations["confirmed"])
        self.refused = self._answers(history.operations["refused"])

        rows, known = self._rows(received)
        known[known] = self.sent[rows[known]] < NEVER
        self.strangers = {name: column[~known] for name, column in received.items()}
        """Deliveries of well-formed messages that nobody sent."""
        self.received = np.zeros(len(self.sent), np.bool_)
        """Whether a consumer or the drain got it."""
        self.received[rows[known]] = True

        consumers = [client.number for client in history.with_role("consumer")]
        chosen = np.flatnonzero(known & np.isin(received["consumer"], consumers))
        # Stable, so each consumer's deliveries keep their order; and near linear on sorted runs.
        chosen = chosen[np.argsort(received["consumer"][chosen], kind="stable")]
        self.delivery_row: Ints = rows[chosen]
        self.delivery_time: Ints = received["t"][chosen]
        self._delivery_consumer: Ints = received["consumer"][chosen]
        self.consumed = self._earliest(self.delivery_row, self.delivery_time)
        """When a workload's consumer first got it."""
        earliest = np.flatnonzero(self.delivery_time == self.consumed[self.delivery_row])
        winner = self._earliest(self.delivery_row[earliest], earliest)
        self.delivery_is_first = np.zeros(len(chosen), np.bool_)
        self.delivery_is_first[winner[winner < NEVER]] = True
        self.missed = ~self.received
        """Whether a receiver that was owed it never got it."""
        if subscribers := history.events("subscriber"):
            self._judge_subscribers(history, subscribers, rows[known], received["consumer"][known])

    def _judge_subscribers(
        self, history: History, subscribers: list[RawEvent], rows: Ints, receivers: Ints
    ) -> None:
        """A queue's consumers share its messages; a topic's subscribers are each owed them all."""
        owed = defaultdict(list)
        for publisher in history.with_role("publisher"):
            owed[publisher.queue].append(self.messages_of(publisher.number))
        order = np.argsort(receivers, kind="stable")
        rows, receivers = rows[order], receivers[order]
        for subscriber in subscribers:
            lacks = np.ones(len(self.sent), np.bool_)
            for client in subscriber["clients"]:
                lacks[rows[slice(*np.searchsorted(receivers, [client, client + 1]))]] = False
                own = self.deliveries_to(client)
                firsts = np.unique(self.delivery_row[own], return_index=True)[1]
                self.delivery_is_first[own][firsts] = True
            for block in owed[subscriber["queue"]]:
                self.missed[block] |= lacks[block]

    def messages_of(self, publisher: int) -> slice:
        return slice(self._starts[publisher], self._starts[publisher] + self._counts[publisher])

    def deliveries_to(self, consumer: int) -> slice:
        return slice(*np.searchsorted(self._delivery_consumer, [consumer, consumer + 1]))

    def publishers(self, rows: Ints) -> Ints:
        return np.searchsorted(self._starts, rows, side="right") - 1

    def _rows(self, table: dict[str, Ints]) -> tuple[Ints, NDArray[np.bool_]]:
        publisher = np.minimum(table["publisher"], len(self._counts) - 1)
        return self._starts[publisher] + table["seq"], table["seq"] < self._counts[publisher]

    def _earliest(self, rows: Ints, values: Ints) -> Ints:
        earliest = np.full(self._counts.sum(), NEVER)
        np.minimum.at(earliest, rows, values)
        return earliest

    def _answers(self, table: dict[str, Ints]) -> Ints:
        rows, known = self._rows(table)
        return self._earliest(rows[known], table["t"][known])
