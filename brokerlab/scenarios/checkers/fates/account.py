"""What a protocol's accounting finds: debts with their fates, and deliveries with their messages.

A *debt* is one message that one queue owes. In MQTT a session or a shared group is the queue.
Tables are columns of equal length, so that millions of rows fit in memory.
"""

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from brokerlab.scenarios.history import Ints

NO_QUEUE = "(no queue)"
"""Stands for the queue in the debt of an unroutable message."""


class Fate(IntEnum):
    SETTLED = 0
    LEFT = 1
    DEAD_LETTERED = 2
    EXPIRED = 3
    DROPPED = 4
    PURGED = 5
    UNROUTABLE = 6
    LOST = 7
    UNKNOWN = 8
    VANISHED = 9
    MISSED = 10

    @property
    def key(self) -> str:
        """Its name in result.json."""
        return self.name.lower()


class Debts(NamedTuple):
    row: Ints
    """The message's row in `Publishes`."""
    queue: Ints
    """An index into `Account.queues`."""
    fate: Ints
    since: Ints
    """When it entered the queue."""
    until: Ints
    """When it left the queue. NEVER if it was left there, or if nothing shows when."""


class Deliveries(NamedTuple):
    """Those of messages that somebody sent. One consumer's are in the order of time."""

    t: Ints
    row: Ints
    consumer: Ints
    """The client number of a consumer or a drain."""
    queue: Ints
    settled: Ints
    """When the consumer answered, or its channel ended. `t` if it does not ack."""
    repeat: Ints
    """A value of `Repeat`."""


class Repeat(IntEnum):
    FIRST = 0
    ASKED = 1
    """The program asked for it again, with a nack or a retry loop."""
    DUPLICATE = 2
    FIRST_OF_EQUALS = 3
    """A first delivery that may as well be an equal message's, so its order says nothing."""


def _no_rows() -> Ints:
    return np.zeros(0, np.int64)


@dataclass
class Account:
    queues: list[str]
    debts: Debts
    deliveries: Deliveries
    unexpected: int = 0
    """How many messages arrived that nobody sent."""
    doubts: list[str] = field(default_factory=list)
    """Why a fate is unknown, and what to change. Each keeps the run from passing."""
    warnings: list[str] = field(default_factory=list)
    shows_losses: bool = True
    """False if the history lacks the routes that would tell a loss."""
    last_wanted: dict[int, int] = field(default_factory=dict)
    """For a queue that ended with its consumer: the last publish that its bindings had matched."""
    refused_for_no_queue: Ints = field(default_factory=_no_rows)
    """The messages that came back with no queue bound, or were nacked as their queue ended."""
    nacked_by_limit: Ints = field(default_factory=_no_rows)
    """The messages that were nacked on their way to a queue that refuses when it is full."""

    def extend(self, other: "Account") -> None:
        """Add an account of other messages, whose queues are numbered from 0 too."""
        debts = other.debts._replace(queue=other.debts.queue + len(self.queues))
        deliveries = other.deliveries._replace(queue=other.deliveries.queue + len(self.queues))
        self.debts = Debts(*map(np.concatenate, zip(self.debts, debts, strict=True)))
        self.deliveries = Deliveries(
            *map(np.concatenate, zip(self.deliveries, deliveries, strict=True))
        )
        self.queues += other.queues
        self.unexpected += other.unexpected
        self.warnings += other.warnings


class Rows:
    """Builds a table a row at a time, in 8 bytes for each value: `Debts(*rows.columns())`."""

    def __init__(self, column_names: Sequence[str]) -> None:
        self._width = len(column_names)
        self._values = array("q")
        self.add = self._values.extend
        """Takes one row as a tuple."""

    def extend(self, other: "Rows") -> None:
        self._values.extend(other._values)

    def rows(self) -> Iterator[Sequence[int]]:
        for start in range(0, len(self._values), self._width):
            yield self._values[start : start + self._width]

    def columns(self) -> list[Ints]:
        return list(np.frombuffer(self._values, np.int64).reshape(-1, self._width).T)
