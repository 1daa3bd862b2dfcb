"""The debts of one queue, each with its fate, once its deliveries have been matched."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from brokerlab.scenarios.checkers.fates.account import Fate
from brokerlab.scenarios.checkers.fates.mqtt.missing import Evidence, Inquiry, Outcome
from brokerlab.scenarios.checkers.fates.mqtt.routing import Claim, Queue
from brokerlab.scenarios.checkers.fates.mqtt.sessions import Connection, Session
from brokerlab.scenarios.checkers.fates.mqtt.tables import Bools
from brokerlab.scenarios.history import NEVER, Ints

NO_DEBT = -1
_ACK_NS = 20_000_000
"""A program may have handled a delivery that came this close to a break, with no time to ack."""


class QueueDebts:
    """`fate` and `until` have a value for each of the queue's messages."""

    def __init__(
        self,
        queue: Queue,
        deliveries: Ints,
        rows: Ints,
        evidence: Evidence,
        connections: Mapping[int, tuple[Session, Connection]],
    ) -> None:
        """`rows` are the messages of the `deliveries`, which are in the order of time."""
        self.rows, self._queue, self._evidence = rows, queue, evidence
        self._most_copies = int(queue.most_copies.sum())
        self._inquiries: dict[Session, Inquiry] = {}
        arrivals, messages = evidence.arrivals, evidence.messages
        place = queue.find(rows)
        deliveries, place = deliveries[place >= 0], place[place >= 0]
        drains = [c.number for s in queue.sessions for c in s.connections if c.login.drain]
        by_drain = np.isin(arrivals.connection[deliveries], drains)

        self.until = np.full_like(queue.rows, NEVER)
        np.minimum.at(self.until, place[~by_drain], arrivals.settled[deliveries[~by_drain]])
        self.fate = np.full_like(queue.rows, NO_DEBT)
        self.fate[place[by_drain]] = Fate.LEFT
        self.fate[self.until < NEVER] = Fate.SETTLED

        is_open = self.fate[place] == NO_DEBT
        unsettled = dict(zip(place[is_open].tolist(), deliveries[is_open].tolist(), strict=True))
        is_missing = (self.fate == NO_DEBT) & (queue.claim < Claim.MAYBE)
        is_missing[list(unsettled)] = True
        missing = np.flatnonzero(is_missing)
        missing = missing[np.argsort(messages.sent[queue.rows[missing]], kind="stable")]
        self._members = (
            self._members_by_message(is_missing) if queue.is_shared and len(missing) else {}
        )
        for each in missing.tolist():
            if each in unsettled:
                holder = connections[int(arrivals.connection[unsettled[each]])]
                outcome = self._explain_unsettled(each, unsettled[each], *holder)
            else:
                outcome = self._explain(each)
            if outcome:
                self.fate[each], self.until[each] = outcome

    def unexplained_copies(self) -> int:
        """How many copies are owed, and neither came nor have a reason not to."""
        queue = self._queue
        is_gone = np.isin(self.fate, (Fate.LOST, Fate.UNKNOWN))
        if queue.is_shared or not queue.sessions[0].gets_every_copy:
            return int(is_gone.sum())
        return int(queue.copies[is_gone].sum() + self._lacking_copies().sum())

    def is_short(self, among: Bools) -> bool:
        """Whether one of these messages came in fewer copies than it should, for no reason."""
        if self._queue.is_shared or not self._queue.sessions[0].gets_every_copy:
            return False
        short = np.flatnonzero(among & (self._lacking_copies() > 0))
        return not all(map(self.excusable, short.tolist()))

    def _lacking_copies(self) -> Ints:
        """For each message that came, how many of its filters brought no copy."""
        queue, place = self._queue, self._queue.find(self.rows)
        came = np.isin(self.fate, (Fate.SETTLED, Fate.LEFT)) & (queue.claim == Claim.OWED)
        copies = np.bincount(place[place >= 0], minlength=len(came))
        return np.where(came, (queue.copies - copies).clip(min=0), 0)

    def excusable(self, place: int) -> bool:
        """Whether a message would have had a reason not to come."""
        row = int(self._queue.rows[place])
        return any(self._inquiry(session).excuses(row) for session in self._queue.sessions)

    def _explain_unsettled(
        self, place: int, delivery: int, session: Session, connection: Connection
    ) -> Outcome | None:
        """It was delivered on this connection, and never acknowledged."""
        row = int(self._queue.rows[place])
        outcome = self._inquiry(session).explain(row, self._copies(place), connection)
        arrivals = self._evidence.arrivals
        if not self._evidence.messages.is_confirmed[row]:
            return None
        if arrivals.qos[delivery] == 2:  # The program gets it only on its PUBREL.
            return outcome
        if outcome.fate is Fate.MISSED:
            return Outcome(Fate.PURGED, outcome.until)
        is_cut_short = connection.ended - arrivals.t[delivery] < _ACK_NS
        if outcome.fate is Fate.LOST and is_cut_short and connection.struck:
            return Outcome(Fate.UNKNOWN)
        return outcome

    def _explain(self, place: int) -> Outcome | None:
        """It was never delivered."""
        queue, messages = self._queue, self._evidence.messages
        row, claim = int(queue.rows[place]), Claim(queue.claim[place])
        if queue.is_shared:
            outcome = self._explain_in_group(row, self._members[place])
        elif claim is Claim.AWAY:
            outcome = Outcome(Fate.MISSED, int(messages.routed_by[row]))
        else:
            queued = self._copies(place) if claim is Claim.OWED else 0
            outcome = self._inquiry(queue.sessions[0]).explain(row, queued)
        if not messages.is_confirmed[row]:
            is_gone = outcome.fate in (Fate.LOST, Fate.MISSED, Fate.UNKNOWN)
            return Outcome(Fate.VANISHED) if is_gone else outcome
        return outcome if claim is Claim.OWED or outcome.fate is Fate.MISSED else None

    def _copies(self, place: int) -> int:
        """The most room that a message can take in its session's queue."""
        queue = self._queue
        if not queue.sessions[0].gets_every_copy:
            return 1
        return int(queue.most_copies[place] - queue.unpromised_copies[place])

    def _explain_in_group(self, row: int, members: list[tuple[Session, Claim]]) -> Outcome:
        """Nothing shows which member was chosen, so it is lost only if none has a reason."""
        messages = self._evidence.messages
        sent, routed_by = int(messages.sent[row]), int(messages.routed_by[row])
        reasons, suspect = [], False
        for session, claim in members:
            if claim is Claim.AWAY or (session.is_struck and sent > session.ended):
                outcome = Outcome(Fate.MISSED, routed_by)
            else:
                outcome = self._inquiry(session).explain(row)
            if outcome.fate is not Fate.LOST:
                reasons.append(outcome)
            elif any(c.expiry_s and not c.login.drain for c in session.connections):
                turn = self._inquiry(session).turn_of(row)
                suspect |= self._evidence.faults.could_take(sent, turn)
        if not reasons:
            return Outcome(Fate.LOST)
        return Outcome(Fate.UNKNOWN) if suspect else max(reasons)

    def _members_by_message(self, is_missing: Bools) -> dict[int, list[tuple[Session, Claim]]]:
        members = defaultdict(list)
        for member in self._queue.members:
            rows, claims = self._evidence.router.claims(member)
            own = self._queue.find(rows)
            chosen = is_missing[own] & (claims != Claim.DENIED)
            for place, claim in zip(own[chosen], claims[chosen], strict=True):
                members[int(place)].append((member.session, Claim(claim)))
        return members

    def _inquiry(self, session: Session) -> Inquiry:
        if session not in self._inquiries:
            self._inquiries[session] = Inquiry(session, self._evidence, self._most_copies)
        return self._inquiries[session]
