"""The fate of a message that a session should have got, and that nobody acknowledged."""

from functools import cached_property
from typing import NamedTuple

from brokerlab.formats.events.mqtt import MqttLimits
from brokerlab.scenarios.checkers.fates.account import Fate
from brokerlab.scenarios.checkers.fates.mqtt.backlog import Backlog
from brokerlab.scenarios.checkers.fates.mqtt.faults import Faults
from brokerlab.scenarios.checkers.fates.mqtt.progress import Progress
from brokerlab.scenarios.checkers.fates.mqtt.routing import Router
from brokerlab.scenarios.checkers.fates.mqtt.sessions import SECOND, Connection, End, Session
from brokerlab.scenarios.checkers.fates.mqtt.tables import Arrivals, Messages
from brokerlab.scenarios.history import NEVER, Ints

_MOST_PUBLISH_OVERHEAD = 20
"""The bytes that a delivery can have beyond its topic, properties and body."""


class Evidence(NamedTuple):
    messages: Messages
    arrivals: Arrivals
    oldest_row: Ints
    """For each delivery, the oldest message that it can be, or -1."""
    faults: Faults
    limits: MqttLimits
    router: Router


class Outcome(NamedTuple):
    fate: Fate
    until: int = NEVER


class Inquiry:
    """Explains one session's missing messages. Ask about them in the order they were sent."""

    def __init__(self, session: Session, evidence: Evidence, claims: int) -> None:
        """`claims` is how many copies the session can have been given."""
        self._session, self._evidence = session, evidence
        self._messages, self._faults = evidence.messages, evidence.faults
        self._progress = Progress(session, *evidence[:3])
        most = claims + len(evidence.arrivals.of(session))
        limits = evidence.limits
        self._can_fill = bool(limits.queued_bytes or 0 < limits.queued_messages <= most)
        sizes = (each.login.max_packet_size or NEVER for each in session.connections)
        self._max_packet_size = min(sizes, default=NEVER)

    @cached_property
    def _backlog(self) -> Backlog:
        return Backlog(self._session, self._evidence.limits, *self._evidence[:3])

    def explain(self, row: int, copies: int = 1, sent_on: Connection | None = None) -> Outcome:
        """`sent_on` is the last connection that it was delivered on, if any."""
        messages = self._messages
        if sent_on:
            turn = self._progress.turn_to_repeat(sent_on)
        elif dropped := self._dropped(row):
            return dropped
        else:
            turn = self._progress.turn_of(row)
        if self._can_fill and messages.qos[row]:
            self._backlog.hold(row, copies, min(turn, self._session.ended))
        return self._left_queue(row, turn)

    def turn_of(self, row: int) -> int:
        return self._progress.turn_of(row)

    def excuses(self, row: int) -> bool:
        """Whether a message that did come would have had a reason not to."""
        outcome = self._dropped(row) or self._left_queue(row, self._progress.turn_of(row))
        return outcome.fate is not Fate.LOST

    def _dropped(self, row: int) -> Outcome | None:
        messages = self._messages
        arrived = int(messages.routed_by[row])
        size = int(messages.size[row]) + int(messages.header_size[row])
        if size + _MOST_PUBLISH_OVERHEAD > self._max_packet_size:
            return Outcome(Fate.DROPPED, arrived)
        if not self._can_fill or not self._backlog.may_be_full(row, with_missing=True):
            return None
        # If only messages that are gone too filled the queue, a fault may have emptied it.
        proven = self._backlog.may_be_full(row, with_missing=False)
        if proven or not self._faults.could_take(self._last_seen(arrived), arrived):
            return Outcome(Fate.DROPPED, arrived)
        return Outcome(Fate.UNKNOWN)

    def _left_queue(self, row: int, turn: int) -> Outcome:
        messages, session = self._messages, self._session
        sent, routed_by = int(messages.sent[row]), int(messages.routed_by[row])
        expires = sent + int(messages.expiry_s[row]) * SECOND
        if messages.expiry_s[row] and expires <= min(turn, session.ended):
            return self._unless_taken(Fate.EXPIRED, self._at_risk_since(sent), expires)
        if turn < NEVER or session.end is End.NOT_YET:
            return Outcome(Fate.LOST)
        if session.end is End.EXPIRED:
            return self._unless_taken(Fate.EXPIRED, self._last_seen(sent), session.ended)
        if session.is_struck:
            return Outcome(Fate.MISSED, session.ended)
        if session.connections[-1].expiry_s:  # It was kept until a clean start.
            return self._unless_taken(Fate.PURGED, self._last_seen(sent), session.ended)
        # Its connection held, and so did its broker. Only the way there from another was at risk.
        if messages.lag_ns and self._faults.could_take(sent, routed_by + messages.lag_ns):
            return Outcome(Fate.UNKNOWN)
        return Outcome(Fate.PURGED, session.ended)

    def _unless_taken(self, fate: Fate, since: int, until: int) -> Outcome:
        taken = self._faults.could_take(since, until)
        return Outcome(Fate.UNKNOWN) if taken else Outcome(fate, until)

    def _at_risk_since(self, sent: int) -> int:
        """A fault before a message was sent counts too, unless its session is seen to survive."""
        connections, place = self._session.connections, self._session.opened_by(sent)
        survived = place < len(connections) and not connections[place].erased
        return sent if survived else self._last_seen(sent)

    def _last_seen(self, t: int) -> int:
        """The last time before `t` at which the broker is known to have had the session."""
        if not (opened := self._session.opened_by(t)):
            return 0
        last = self._session.connections[opened - 1]
        return min(t, last.heard if last.struck else last.ended)
