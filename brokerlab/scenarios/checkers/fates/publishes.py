"""The table of all messages that were sent, with the broker's answer to each."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from brokerlab.formats.events.messages import Confirmed, Digested, MessageIds, Refused, Sent
from brokerlab.scenarios.checkers.fates.reported_messages import Message
from brokerlab.scenarios.history import NEVER, History, Ints


class Publishes:
    """A row for each message. A time is NEVER where nothing happened.

    A publisher numbers its messages from 0, so they take one block of rows, in order, and a row is
    found by addition.
    """

    def __init__(self, history: History) -> None:
        self._history = history
        sent = history.columns(Sent)
        clients = max(max(history.clients, default=0), sent["publisher"].max(initial=0)) + 1
        self._counts = np.zeros(clients + 1, np.int64)  # the last stands for every unknown client
        np.maximum.at(self._counts, sent["publisher"], sent["seq"] + 1)
        self._starts = np.cumsum(self._counts) - self._counts
        rows = self._starts[sent["publisher"]] + sent["seq"]
        self.sent = self.earliest(rows, sent["t"])
        self.due = self.earliest(rows, sent["t"] - 1000 * sent["late_us"])
        self.confirmed = self._by_row(history.columns(Confirmed), "t")
        self.refused = self._by_row(history.columns(Refused), "t")

    def rows(self, table: dict[str, Ints]) -> tuple[Ints, NDArray[np.bool_]]:
        """The row of each `publisher` and `seq` in a table, and whether that message was sent."""
        publisher = np.minimum(table["publisher"], len(self._counts) - 1)
        rows, known = self._starts[publisher] + table["seq"], table["seq"] < self._counts[publisher]
        known[known] = self.sent[rows[known]] < NEVER
        return rows, known

    def messages_of(self, publisher: int) -> slice:
        return slice(self._starts[publisher], self._starts[publisher] + self._counts[publisher])

    def publishers(self, rows: Ints) -> Ints:
        return np.searchsorted(self._starts, rows, side="right") - 1

    def sequence_numbers(self, rows: Ints) -> Ints:
        starts: Ints = self._starts[self.publishers(rows)]
        return rows - starts

    def earliest(self, rows: Ints, values: Ints) -> Ints:
        """For each message, the least of the values that are given for its row."""
        earliest = np.full(self._counts.sum(), NEVER)
        np.minimum.at(earliest, rows, values)
        return earliest

    @cached_property
    def digests(self) -> Ints:
        """The hash of each body that a user's program sent, and -1 for the other messages."""
        table, digests = self._history.columns(Digested), np.full(len(self.sent), -1)
        rows, known = self.rows(table)
        digests[rows[known]] = table["checksum"][known]
        return digests

    def message_id(self, row: int) -> str:
        """The id that its program gave it, else the start of its body's SHA-256.

        A built-in publisher's message is `PUBLISHER-SEQUENCE`, as its body says.
        """
        if given := self._given_ids.get(row):
            return given
        if (digest := int(self.digests[row])) >= 0:
            return f"{digest >> 3:015x}"
        publisher = int(np.searchsorted(self._starts, row, side="right")) - 1
        return f"{publisher}-{row - self._starts[publisher]}"

    @cached_property
    def _given_ids(self) -> dict[int, str]:
        starts = self._starts.tolist()
        return {
            starts[publisher] + seq: name
            for event in self._history.events(MessageIds)
            for publisher, seq, name in zip(event.publisher, event.seq, event.id, strict=True)
        }

    @property
    def next_publisher(self) -> int:
        """The first number that `append` can give to a client."""
        return len(self._counts)

    def append(self, clients: int, messages: Sequence[tuple[int, Message]]) -> None:
        """Add so many clients, and their reported messages, each after its publisher, in order."""
        publishers = np.array([number for number, _ in messages], np.int64) - self.next_publisher
        first_row = len(self.sent)
        self._given_ids |= {row: each.id for row, (_, each) in enumerate(messages, first_row)}
        self.digests = np.r_[self.digests, np.full(len(messages), -1)]
        self._counts = np.r_[self._counts, np.bincount(publishers, minlength=clients + 1)]
        self._starts = np.cumsum(self._counts) - self._counts
        times = [(each.sent, each.confirmed, each.refused) for _, each in messages]
        sent, confirmed, refused = np.array(times, np.int64).reshape(-1, 3).T
        self.sent, self.due = np.r_[self.sent, sent], np.r_[self.due, sent]
        self.confirmed, self.refused = (
            np.r_[self.confirmed, confirmed],
            np.r_[self.refused, refused],
        )

    def _by_row(self, table: dict[str, Ints], column: str) -> Ints:
        rows, known = self.rows(table)
        return self.earliest(rows[known], table[column][known])
