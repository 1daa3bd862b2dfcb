"""Which message and which queue each delivery belongs to, and whether it came once too often."""

from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np

from brokerlab.formats.events import mqtt
from brokerlab.scenarios.checkers.fates.account import Deliveries, Repeat
from brokerlab.scenarios.checkers.fates.mqtt.routing import Claim, Queue
from brokerlab.scenarios.checkers.fates.mqtt.sessions import Session
from brokerlab.scenarios.checkers.fates.mqtt.tables import Arrivals, Bools, Messages, joined
from brokerlab.scenarios.history import NEVER, Ints


class Attribution:
    """Its columns have a value for each of `Arrivals`. Give it sessions before groups."""

    def __init__(self, sessions: list[Session], messages: Messages, arrivals: Arrivals) -> None:
        self._sessions, self._messages, self._arrivals = sessions, messages, arrivals
        self.row, self.queue = arrivals.first_row.copy(), np.full_like(arrivals.t, -1)
        self._repeat = np.full_like(arrivals.t, Repeat.FIRST)
        self._is_claimed: Bools = np.zeros(len(arrivals.t), np.bool_)
        self._is_spent: Bools = self._is_claimed.copy()
        """Whether it is surely a session's own copy, and so none of a group's."""
        self._is_replay: Bools = arrivals.flags & mqtt.RETAIN > 0
        """Whether it is a retained message, sent for a new subscription."""
        for session in sessions:
            if any(each.filter.retain_as_published for each in session.subscriptions):
                self._is_replay[arrivals.of(session)] = False
        replays = self._is_replay & ~arrivals.is_unique & (self.row >= 0)
        for index in np.flatnonzero(replays).tolist():
            self.row[index] = messages.latest(int(arrivals.key[index]), int(arrivals.t[index]))
        logins = (each.login for session in sessions for each in session.connections)
        wills = [login.will for login in logins if login.will is not None]
        self._is_will: Bools = np.isin(arrivals.key, wills)

    def offered(self, queue: Queue) -> tuple[Ints, Ints]:
        """The deliveries that may be this queue's, in order: ordinary ones, and retained ones."""
        arrivals = self._arrivals
        offered = joined(map(arrivals.of, queue.sessions))
        offered = offered[(arrivals.first_row[offered] >= 0) & ~self._is_spent[offered]]
        if queue.is_shared:
            offered = offered[np.isin(arrivals.key[offered], self._messages.key[queue.rows])]
            offered = offered[np.argsort(arrivals.t[offered], kind="stable")]
        return offered[~self._is_replay[offered]], offered[self._is_replay[offered]]

    def assign(self, queue: Queue, number: int, deliveries: Ints, rows: Ints) -> None:
        """Give these deliveries their messages, unless an earlier queue explains them as well."""
        order = np.argsort(rows, kind="stable")
        earlier = np.empty_like(rows)
        earlier[order] = np.arange(len(rows)) - np.searchsorted(rows[order], rows[order])
        place = queue.find(rows)
        # The last value of each column stands for the messages that the queue has no claim on.
        is_asked = earlier < np.append(queue.most_copies, 1)[place]
        is_asked |= self._is_will[deliveries] | (self._arrivals.flags[deliveries] & mqtt.RETAIN > 0)
        if queue.is_shared:
            is_asked |= self._to_member_of_many(queue, deliveries)
        elif queue.sessions[0].gets_every_copy:
            is_sure = np.append(queue.claim, Claim.MAYBE)[place] <= Claim.UNPROMISED
            expected = np.append(queue.copies + queue.unpromised_copies, 0)[place]
            self._is_spent[deliveries] = is_sure & (earlier < expected)
        repeat = np.where(is_asked, Repeat.ASKED, Repeat.DUPLICATE)
        repeat[earlier == 0] = Repeat.FIRST

        is_better = ~self._is_claimed[deliveries] | (repeat < self._repeat[deliveries])
        chosen = deliveries[is_better]
        self.row[chosen], self._repeat[chosen] = rows[is_better], repeat[is_better]
        self.queue[chosen] = number
        self._is_claimed[deliveries] |= place >= 0

    def give_back(self, group: Queue, excused: Ints) -> bool:
        """Offer a group the members' own copies of equal messages that it has a reason to lack.

        Its members have the same reason, so those may have been its copies of earlier ones.
        Returns whether there were any.
        """
        own = joined(map(self._arrivals.of, group.sessions))
        own = own[self._is_spent[own] & ~self._arrivals.is_unique[own]]
        own = own[np.isin(self.row[own], excused)]
        self._is_spent[own] = False
        return bool(len(own))

    def assign_retained(self, number: int, deliveries: Ints) -> None:
        self.queue[deliveries], self._repeat[deliveries] = number, Repeat.ASKED

    def _to_member_of_many(self, group: Queue, deliveries: Ints) -> Bools:
        """Whether each went to a session that is in several groups, and gets a copy from each."""
        numbers = [
            connection.number
            for session in group.sessions
            if len({each.filter.topics for each in session.subscriptions if each.is_shared}) > 1
            for connection in session.connections
        ]
        return np.isin(self._arrivals.connection[deliveries], numbers)

    def table(self, queue_number: Callable[[str], int]) -> Deliveries:
        """A session that never subscribed while the tap looked gets its queue here."""
        arrivals = self._arrivals
        times, settled = arrivals.t.copy(), arrivals.settled.copy()
        for session in self._sessions:
            for connection in session.connections:
                own = arrivals.on(connection.number)
                # Times are rounded, and must not upset the order within a connection.
                times[own] = np.maximum.accumulate(times[own])
                settled[own][settled[own] == NEVER] = connection.ended
                if (has_none := (self.queue[own] < 0) & (self.row[own] >= 0)).any():
                    self.queue[own][has_none] = queue_number(session.client_id)
        known = np.flatnonzero(self.row >= 0)
        known = known[np.argsort(times[known], kind="stable")]
        columns = times, self.row, arrivals.consumer, self.queue, settled, self._repeat
        return Deliveries(*(column[known] for column in columns))

    def unexpected(self) -> int:
        """How many messages nobody sent. Copies of one that reach several sessions count once."""
        arrivals = self._arrivals
        is_strange = (self.row < 0) & ~self._is_will
        is_strange &= arrivals.flags & (mqtt.RETAIN | mqtt.SYSTEM | mqtt.REPEATED) == 0
        keys, consumers = arrivals.key[is_strange].tolist(), arrivals.consumer[is_strange].tolist()
        most: defaultdict[int, int] = defaultdict(int)
        for (key, _), count in Counter(zip(keys, consumers, strict=True)).items():
            most[key] = max(most[key], count)
        return sum(most.values())
