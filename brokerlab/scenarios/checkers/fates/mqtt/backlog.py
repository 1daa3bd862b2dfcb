"""Whether a session's queue can have been full when a message arrived."""

import heapq

import numpy as np

from brokerlab.formats.events import mqtt
from brokerlab.scenarios.checkers.fates.mqtt.sessions import SECOND, Session
from brokerlab.scenarios.checkers.fates.mqtt.tables import Arrivals, Messages
from brokerlab.scenarios.history import NEVER, Ints, places

_ACK_TRANSIT_NS = SECOND // 10


class _Totals:
    """Counts and bytes of messages, summed up to a value of some column."""

    def __init__(self, values: Ints, sizes: Ints) -> None:
        order = np.argsort(values, kind="stable")
        self._values, self._bytes = values[order], np.append(0, np.cumsum(sizes[order]))

    def up_to(self, value: int) -> Ints:
        count = int(self._values.searchsorted(value, "right"))
        return np.array([count, self._bytes[count]])


class Backlog:
    """An upper bound on a session's queue. Ask about messages in the order they were sent."""

    def __init__(
        self,
        session: Session,
        limits: mqtt.MqttLimits,
        messages: Messages,
        arrivals: Arrivals,
        oldest_row: Ints,
    ) -> None:
        self._session, self._limits, self._messages = session, limits, messages
        own = arrivals.of(session)
        # `hold` is given the unsettled ones, but for wills and retained messages.
        is_other = (oldest_row[own] < 0) & (arrivals.flags[own] & mqtt.REPEATED == 0)
        own = own[(arrivals.qos[own] > 0) & ((arrivals.settled[own] < NEVER) | is_other)]
        known = oldest_row[own] >= 0
        rows = oldest_row[own[known]]
        # A retained message is queued as it is sent. Nothing shows when a will was.
        entered = np.where(arrivals.flags[own] & mqtt.RETAIN, arrivals.t[own], 0)
        sizes = np.zeros_like(own)
        entered[known], sizes[known] = messages.sent[rows], messages.size[rows]
        self._entered, self._left = _Totals(entered, sizes), _Totals(arrivals.settled[own], sizes)
        self._lanes = {
            lane: (
                _Totals(messages.sent[rows[part]], messages.size[rows[part]]),
                _Totals(messages.position[rows[part]], messages.size[rows[part]]),
            )
            for lane, part in places(messages.lane[rows]).items()
        }
        self._missing: list[tuple[int, int, int]] = []
        self._missing_total = np.zeros(2, np.int64)

    def hold(self, row: int, copies: int, until: int) -> None:
        """Count a message that was queued until then, and never settled."""
        size = copies * int(self._messages.size[row])
        heapq.heappush(self._missing, (until, copies, size))
        self._missing_total += copies, size

    def may_be_full(self, row: int, *, with_missing: bool) -> bool:
        """`with_missing` also counts the messages that were given to `hold`."""
        messages, login = self._messages, None
        start, end = int(messages.resent[row]), int(messages.routed_by[row]) + messages.lag_ns
        if opened := self._session.opened_by(start):
            connection = self._session.connections[opened - 1]
            if end <= connection.ended and not connection.struck:
                login = connection.login
        slack = _ACK_TRANSIT_NS + (2 * (login.t - login.started) if login else 0)
        depth = self._entered.up_to(end) - self._left.up_to(start - slack)
        if lane := self._lanes.get(int(messages.lane[row])):
            behind = lane[0].up_to(end) - lane[1].up_to(int(messages.position[row]))
            depth -= behind.clip(min=0)
        while self._missing and self._missing[0][0] < start - slack:
            self._missing_total -= heapq.heappop(self._missing)[1:]
        count, size = depth + self._missing_total if with_missing else depth

        limits = self._limits
        if login:  # What is in flight to a client does not count towards the number.
            count -= min(login.receive_maximum or 0xFFFF, limits.in_flight or 0xFFFF)
        return bool(0 < limits.queued_messages <= count or 0 < limits.queued_bytes <= size)
