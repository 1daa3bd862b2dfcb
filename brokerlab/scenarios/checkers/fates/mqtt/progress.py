"""How far a broker is known to have worked through a session's queue.

A message that never came is lost only if its turn came. A session's queue is served in order, so
that is shown by a later message that did come, by a connection that sat idle, or by the drain.
"""

from functools import cached_property

import numpy as np

from brokerlab.formats.events import mqtt
from brokerlab.scenarios.checkers.fates.mqtt.sessions import Connection, Session
from brokerlab.scenarios.checkers.fates.mqtt.tables import Arrivals, Messages, joined
from brokerlab.scenarios.history import NEVER, Ints, places


class Progress:
    def __init__(
        self, session: Session, messages: Messages, arrivals: Arrivals, oldest_row: Ints
    ) -> None:
        """`oldest_row` has, for each delivery, the oldest message that it can be, or -1."""
        self._session, self._messages, self._arrivals = session, messages, arrivals
        self._oldest_row = oldest_row

    def turn_of(self, row: int) -> int:
        """When the broker would have sent this message at the latest; NEVER if nothing shows."""
        messages = self._messages
        turn = self._turn_after(int(messages.routed_by[row]) + messages.lag_ns)
        if lane := self._lanes.get(int(messages.lane[row])):
            positions, times = lane
            later = int(positions.searchsorted(messages.position[row], "right"))
            turn = min(turn, int(times[later])) if later < len(times) else turn
        return max(turn, int(messages.routed_by[row]))

    def turn_to_repeat(self, connection: Connection) -> int:
        """When the broker would have sent again what this connection left unacknowledged.

        Only a later connection shows that, and the broker may go on writing to this one until it
        learns of its end.
        """
        rows = self._oldest_row[self._arrivals.on(connection.number)]
        served = int(self._messages.sent[rows[rows >= 0]].max(initial=connection.ended))
        return self._turn_after(served + self._messages.lag_ns)

    def _turn_after(self, t: int) -> int:
        """When the broker was first free to send what it had queued by `t`."""
        reached, free_since = self._steps
        step = int(reached.searchsorted(t, "right"))
        return int(free_since[step]) if step < len(reached) else NEVER

    def _queued(self, deliveries: Ints) -> Ints:
        """Those that waited their turn. QoS 0 and retained messages may jump the queue."""
        arrivals = self._arrivals
        return deliveries[(arrivals.qos[deliveries] > 0) & (self._oldest_row[deliveries] >= 0)]

    @cached_property
    def _steps(self) -> tuple[Ints, Ints]:
        """Up to when the queue had been served, and since when the client had been waiting."""
        arrivals, reached, free_since = self._arrivals, [], []
        for connection in self._session.connections:
            if connection.erased:
                reached.append(np.array([connection.opened + self._messages.lag_ns]))
                free_since.append(np.array([connection.opened]))
            block = arrivals.on(connection.number)
            own = np.arange(block.start, block.stop)
            own = own[arrivals.qos[own] > 0]
            free = np.maximum.accumulate(np.append(connection.opened, arrivals.settled[own]))
            known = self._oldest_row[own] >= 0
            reached.append(self._messages.sent[self._oldest_row[own[known]]])
            free_since.append(np.minimum(free[:-1], arrivals.t[own])[known])
            if free[-1] < connection.served_until:
                reached.append(np.array([connection.served_until]))
                free_since.append(free[-1:])
        return np.maximum.accumulate(joined(reached)), joined(free_since)

    @cached_property
    def _lanes(self) -> dict[int, tuple[Ints, Ints]]:
        """For each lane: the furthest position that had come, at the time of each delivery."""
        messages, arrivals = self._messages, self._arrivals
        own = self._queued(arrivals.of(self._session))
        own = own[arrivals.is_unique[own]]
        own = own[messages.flags[self._oldest_row[own]] & mqtt.REPEATED == 0]
        rows = self._oldest_row[own]
        return {
            lane: (np.maximum.accumulate(messages.position[rows[part]]), arrivals.t[own[part]])
            for lane, part in places(messages.lane[rows]).items()
        }
