"""Matches a queue's deliveries with its messages where several have the same topic and body.

They are counted: each delivery takes one message that was sent before it. One that is never
acknowledged gives its message back when its connection ends, and one that the broker marks as a
repeat takes none.
"""

import heapq
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from brokerlab.formats.events import mqtt
from brokerlab.scenarios.checkers.fates.mqtt.routing import Claim, Queue
from brokerlab.scenarios.checkers.fates.mqtt.sessions import Connection
from brokerlab.scenarios.checkers.fates.mqtt.tables import NOTHING, Arrivals, Messages
from brokerlab.scenarios.history import NEVER, Ints, places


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
        keys, arrived = self._messages.key[queue.rows], arrivals.key[deliveries[alike]]
        counted = np.flatnonzero(np.isin(keys, arrived))
        candidates = places(keys[counted])
        for key, own in places(arrived).items():
            equals = counted[candidates.get(key, NOTHING)]
            copies = self._copies(queue, equals, rank)
            # Before MQTT 5, the one copy for several filters may have the lowest of their QoS.
            may_downgrade = not queue.is_shared and not queue.sessions[0].gets_every_copy
            may_downgrade &= bool(queue.most_copies[equals].max(initial=1) > 1)
            rows[alike[own]] = self._count(key, copies, deliveries[alike[own]], may_downgrade)
        return rows

    def _copies(self, queue: Queue, own: Ints, rank: Ints) -> list[_Copy]:
        rows = queue.rows[own]
        columns = queue.claim[own], rank[own], self._messages.sent[rows], rows
        counts = queue.copies[own], queue.unpromised_copies[own], queue.most_copies[own]
        every_copy = not queue.is_shared and queue.sessions[0].gets_every_copy
        copies = []
        for *fields, best, weak, most in zip(*(c.tolist() for c in columns + counts), strict=True):
            tiers = [fields[0]] * best + [Claim.UNPROMISED] * weak if every_copy else fields[:1]
            tiers += [Claim.MAYBE] * (most - len(tiers))
            copies += [_Copy(tier, *fields[1:]) for tier in tiers]
        return copies

    def _count(
        self, key: int, copies: list[_Copy], deliveries: Ints, may_downgrade: bool
    ) -> list[int]:
        arrivals = self._arrivals
        waiting = [(copy.sent, copy) for copy in copies]
        heapq.heapify(waiting)
        promised: list[_Copy] = []
        unpromised: list[_Copy] = []
        unacknowledged = defaultdict[int, list[_Copy]](list)
        """By connection. Deliveries may reach one after its end, and are no repeats."""
        acknowledged: dict[tuple[str, int], tuple[int, int]] = {}
        """The connection and the message, by client id and packet id."""
        columns = arrivals.t, arrivals.connection, arrivals.qos, arrivals.flags, arrivals.packet_id
        rows, last = [], -1
        for t, number, qos, flags, packet_id, settled in zip(
            *(column[deliveries].tolist() for column in (*columns, arrivals.settled)), strict=True
        ):
            for other in unacknowledged.keys() - {number}:
                if self._connections[other].ended <= t:
                    for copy in unacknowledged.pop(other):
                        heapq.heappush(waiting, (t, copy))
            while waiting and waiting[0][0] <= t:
                _, copy = heapq.heappop(waiting)
                heapq.heappush(unpromised if copy.tier == Claim.UNPROMISED else promised, copy)
            queued = (promised or unpromised) if qos or may_downgrade else (unpromised or promised)
            connection = self._connections[number]
            packet = connection.login.client_id, packet_id
            earlier = acknowledged.pop(packet, None)
            if flags & mqtt.REPEATED and earlier and earlier[0] != number:
                last = earlier[1]
            elif queued:
                copy = heapq.heappop(queued)
                last = copy.row
                if settled == NEVER:
                    unacknowledged[number].append(copy)
            elif last < 0:
                last = self._messages.latest(key, t)
            if settled < NEVER:
                acknowledged[packet] = number, last
            rows.append(last)
        return rows
