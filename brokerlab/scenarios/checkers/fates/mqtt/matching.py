"""Matches a queue's deliveries with its messages where several have the same topic and body.

They are counted: each delivery takes one message that was sent before it. One that is never
acknowledged gives its message back when its connection ends, and one that the broker marks as a
repeat takes none.
"""

import heapq
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from brokerlab.formats.events import mqtt
from brokerlab.scenarios.checkers.fates.mqtt.routing import Claim, Queue
from brokerlab.scenarios.checkers.fates.mqtt.sessions import Connection
from brokerlab.scenarios.checkers.fates.mqtt.tables import Arrivals, Messages, places
from brokerlab.scenarios.history import NEVER, Ints


class _Copy(NamedTuple):
    """One copy of a message. Of those that have been sent, a delivery takes the least."""

    tier: int
    rank: int
    sent: int
    row: int


class Matcher:
    def __init__(
        self, messages: Messages, arrivals: Arrivals, connections: Mapping[int, Connection]
    ) -> None:
        self._messages, self._arrivals, self._connections = messages, arrivals, connections

    def match(self, queue: Queue, deliveries: Ints, rank: Ints) -> Ints:
        """The message of each delivery, or -1. Of equal messages, the lowest in `rank` goes first.

        A message that is owed always goes before one that is not, so a doubt never shows as a loss.
        """
        arrivals = self._arrivals
        rows = arrivals.first_row[deliveries]
        alike = np.flatnonzero(~arrivals.is_unique[deliveries] & (rows >= 0))
        if not len(alike):
            return rows
        candidates = places(self._messages.key[queue.rows])
        for key, own in places(arrivals.key[deliveries[alike]]).items():
            copies = self._copies(queue, candidates[key], rank) if key in candidates else []
            rows[alike[own]] = self._count(key, copies, deliveries[alike[own]])
        return rows

    def _copies(self, queue: Queue, own: Ints, rank: Ints) -> list[_Copy]:
        rows = queue.rows[own]
        columns = queue.claim[own], rank[own], self._messages.sent[rows], rows
        counts = queue.copies[own], queue.most_copies[own]
        every_copy = not queue.is_shared and queue.sessions[0].gets_every_copy
        copies = []
        for *fields, sure, most in zip(*(c.tolist() for c in (*columns, *counts)), strict=True):
            copy, expected = _Copy(*fields), sure if every_copy else 1
            copies += [copy] * expected + [copy._replace(tier=Claim.MAYBE)] * (most - expected)
        return copies

    def _count(self, key: int, copies: list[_Copy], deliveries: Ints) -> list[int]:
        arrivals = self._arrivals
        waiting = [(copy.sent, copy) for copy in copies]
        heapq.heapify(waiting)
        queued: list[_Copy] = []
        acknowledged: dict[tuple[str, int], tuple[int, int]] = {}
        """The connection and the message, by client id and packet id."""
        columns = arrivals.t, arrivals.connection, arrivals.flags, arrivals.packet_id
        rows, last = [], -1
        for t, number, flags, packet_id, settled in zip(
            *(column[deliveries].tolist() for column in (*columns, arrivals.settled)), strict=True
        ):
            while waiting and waiting[0][0] <= t:
                heapq.heappush(queued, heapq.heappop(waiting)[1])
            connection = self._connections[number]
            packet = connection.login.client_id, packet_id
            earlier = acknowledged.pop(packet, None)
            if flags & mqtt.REPEATED and earlier and earlier[0] != number:
                last = earlier[1]
            elif queued:
                copy = heapq.heappop(queued)
                last = copy.row
                if settled == NEVER:
                    heapq.heappush(waiting, (connection.ended, copy))
            elif last < 0:
                last = self._messages.latest(key, t)
            if settled < NEVER:
                acknowledged[packet] = number, last
            rows.append(last)
        return rows
