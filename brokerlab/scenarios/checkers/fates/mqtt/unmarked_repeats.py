"""Finds the messages whose delivery may as well have been the repeat of an equal one.

A broker that takes over, or starts from its last save, sends again what it has not seen
acknowledged, and need not mark it. Equal messages are only counted, so that can hide a loss.
"""

from collections import Counter
from itertools import pairwise

import numpy as np

from brokerlab.formats.events.run import FaultInjected
from brokerlab.scenarios.checkers.fates.mqtt.missing import Evidence
from brokerlab.scenarios.checkers.fates.mqtt.routing import Claim, Queue
from brokerlab.scenarios.checkers.fates.mqtt.sessions import SECOND, Connection
from brokerlab.scenarios.checkers.fates.mqtt.tables import NOTHING, joined
from brokerlab.scenarios.history import NEVER, Ints, places


def unproven(queue: Queue, deliveries: Ints, rows: Ints, evidence: Evidence) -> Ints:
    """Their places in the queue. `rows` are the messages that the `deliveries` were taken for."""
    arrivals, messages, place = evidence.arrivals, evidence.messages, queue.find(rows)
    counted = ~arrivals.is_unique[deliveries] & (arrivals.qos[deliveries] > 0) & (place >= 0)
    counted &= arrivals.settled[deliveries] < NEVER
    deliveries, place = deliveries[counted], place[counted]
    if not len(deliveries):
        return NOTHING
    keys, found = arrivals.key[deliveries], []
    beyond_owed = (np.bincount(place, minlength=len(queue.rows)) - queue.most_copies).clip(min=0)
    seen_repeats = Counter(np.repeat(messages.key[queue.rows], beyond_owed).tolist())
    for fault in evidence.faults.on_storage:
        may_repeat = np.zeros(len(deliveries), np.bool_)
        for connection in _resumed_after(queue, fault):
            since = fault.t - _forgettable_ns(connection, fault, evidence)
            on_it = arrivals.connection[deliveries] == connection.number
            may_repeat |= on_it & (arrivals.settled[deliveries] >= since)
        at_risk = (arrivals.t[deliveries] > fault.t) & ~may_repeat
        at_risk &= queue.claim[place] == Claim.OWED
        at_risk &= messages.routed_by[queue.rows[place]] <= fault.applied
        exposed = places(keys[at_risk])
        for key, count in Counter(keys[may_repeat].tolist()).items():
            unseen = max(count - seen_repeats[key], 0)
            seen_repeats[key] -= count - unseen
            found.append(place[at_risk][exposed.get(key, NOTHING)[:unseen]])
    return np.unique(joined(found))


def _resumed_after(queue: Queue, fault: FaultInjected) -> list[Connection]:
    """The connections from before a fault whose session a broker still had after it."""
    found = []
    for session in queue.sessions:
        earlier = session.opened_by(fault.t)
        for before, after in pairwise(session.connections[max(earlier - 1, 0) : earlier + 1]):
            if earlier and not after.erased and (before.struck or before.ended < fault.t):
                found += session.connections[:earlier]
    return found


def _forgettable_ns(connection: Connection, fault: FaultInjected, evidence: Evidence) -> int:
    """How long before a fault an acknowledgement can have been sent, and not be known after it."""
    if evidence.faults.leaves_last_save(fault):
        return (evidence.limits.save_interval_s + 1) * SECOND
    return connection.login.t - connection.login.started
