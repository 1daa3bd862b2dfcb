"""How long each fault kept the worst client from working.

A client *stalls* if it loses its connection, or waits much longer than it did before the fault.
Its outage runs from just before the fault until it completes an operation begun after the fault
took effect. A client that works on at first and loses its connection later, before the next fault,
is out from its last completed operation instead.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from brokerlab.scenarios.checkers.ledger import Ledger
from brokerlab.scenarios.checkers.reach import cut_off
from brokerlab.scenarios.history import NEVER, Client, History, Ints, milliseconds

_STALL_FLOOR_NS = 25_000_000
_STALL_FACTOR = 3
_BASELINE_NS = 2_000_000_000


@dataclass(frozen=True)
class Outage:
    ms: float | None
    """None if no client was there to measure it, or if one never recovered."""
    worst: Client | None = None
    stranded: tuple[Client, ...] = ()


@dataclass(frozen=True)
class _Window:
    start: int
    applied: int
    end: int
    """When the next fault came."""


def outages(
    history: History, ledger: Ledger, excused: Mapping[str, Sequence[tuple[int, int]]]
) -> list[Outage]:
    """One for each `fault` event."""
    faults = history.events("fault")
    isolated = cut_off(history)
    clients = [
        client
        for client in history.with_role("publisher", "consumer")
        if not client.excused and client.host not in isolated
    ]
    queues = _queues(history, ledger)
    found = []
    for fault, (_, end) in zip(faults, pairwise([*(f["t"] for f in faults), NEVER]), strict=True):
        window = _Window(fault["t"], fault["applied"], end)
        present = [client for client in clients if client.started < window.start < client.left]
        present = [
            client
            for client in present
            if not any(a <= window.start <= b for a, b in excused.get(client.host, ()))
        ]
        waits = [
            _publisher(client, window, ledger)
            if client.role == "publisher"
            else _consumer(client, window, ledger, queues[client.queue])
            for client in present
        ]
        stranded = tuple(c for c, wait in zip(present, waits, strict=True) if wait > NEVER // 2)
        if stranded or not present:
            found.append(Outage(None, stranded=stranded))
        else:
            longest = max(waits)
            worst = present[waits.index(longest)] if longest else None
            found.append(Outage(milliseconds(longest), worst))
    return found


def _publisher(client: Client, window: _Window, ledger: Ledger) -> int:
    losses = [e.t for e in client.disconnected if window.start <= e.t < window.end]
    if not client.confirming:  # Nothing but its connections shows how it fared.
        return _reconnection(client, losses[0]) - window.start if losses else 0
    rows = ledger.messages_of(client.number)
    sent, due, confirmed = ledger.sent[rows], ledger.due[rows], ledger.confirmed[rows]

    def recovery(since: int) -> int:
        later = confirmed[np.searchsorted(sent, since) :]
        if not len(later):
            return _reconnection(client, since)
        # With nothing left to send, as at the end of a run, being connected again is all it can do.
        idle = (int(event.t) for event in client.connected if event.t > sent[-1])
        return min(int(later.min()), next(idle, NEVER))

    back = recovery(window.applied)
    # Messages from before the fault that were still unanswered show a stall too, as when they
    # fill the window and nothing new can be sent.
    first = int(np.searchsorted(sent, window.applied))
    waiting = (confirmed[:first] > window.applied) & (ledger.refused[rows][:first] == NEVER)
    waiting &= sent[:first] >= _connected_since(client, window.start)
    if waiting.any():
        waiting_since = window.applied
        if first == len(sent) and not losses:
            back = int(confirmed[:first][waiting].max())
    else:
        waiting_since = max(window.applied, int(due[first])) if first < len(sent) else back
    before = slice(int(np.searchsorted(sent, window.start - _BASELINE_NS)), first)
    usual = (confirmed[before] - sent[before])[confirmed[before] < window.start]
    stalled = back == NEVER or back - waiting_since > _patience(usual)
    longest = back - window.start if stalled or _was_out(client, window, back) else 0
    for loss in losses:
        if loss > back:
            last_done = int(confirmed[confirmed <= loss].max(initial=window.start))
            longest = max(longest, recovery(loss) - max(last_done, window.start))
    return longest


@dataclass(frozen=True)
class _Queue:
    confirms: Ints
    """When its messages were confirmed, in order."""
    sent: Ints
    """When each of those was sent."""
    consumers: int


def _queues(history: History, ledger: Ledger) -> dict[str, _Queue]:
    blocks, consumers = defaultdict(list), defaultdict[str, int](int)
    for client in history.with_role("publisher"):
        blocks[client.queue].append(ledger.messages_of(client.number))
    for client in history.with_role("consumer"):
        consumers[client.queue] += 1
    queues = {}
    for name, count in consumers.items():
        confirms, sent = (
            np.concatenate([times[:0], *(times[rows] for rows in blocks[name])])
            for times in (ledger.confirmed, ledger.sent)
        )
        order = np.argsort(confirms, kind="stable")[: (confirms < NEVER).sum()]
        queues[name] = _Queue(confirms[order], sent[order], count)
    return queues


def _consumer(client: Client, window: _Window, ledger: Ledger, queue: _Queue) -> int:
    own = ledger.deliveries_to(client.number)
    delivered, rows = ledger.delivery_time[own], ledger.delivery_row[own]
    after = slice(*np.searchsorted(queue.confirms, [window.applied, client.left]))
    confirms = queue.confirms[after][queue.sent[after] >= window.applied]

    # What was already on its way to the consumer proves nothing.
    first = int(np.searchsorted(delivered, window.applied))
    fresh = ledger.sent[rows[first:]] >= window.applied
    fresh |= delivered[first:] >= (confirms[0] if len(confirms) else NEVER)
    back = int(delivered[first:][fresh].min(initial=NEVER))

    longest = 0
    owed = len(confirms) and confirms[0] < window.end
    if _was_out(client, window, back if owed else min(back, window.end)):
        losses = [e.t for e in client.disconnected if window.start <= e.t < back]
        back = _reconnection(client, losses[0] if losses else window.start)
        longest = back - window.start
    elif first and len(confirms) > 2 * queue.consumers:
        # Consumers of one queue take turns, so each is owed a message only after a whole round.
        before = slice(int(np.searchsorted(delivered, window.start - _BASELINE_NS)), first)
        usual = delivered[before] - ledger.sent[rows[before]]
        if back - int(confirms[queue.consumers - 1]) > _patience(usual):
            longest = back - window.start
    for loss in (event.t for event in client.disconnected):
        if back < loss < window.end:
            last_done = int(delivered[delivered <= loss].max(initial=back))
            longest = max(longest, _reconnection(client, loss) - max(last_done, back))
    return longest


def _patience(usual_waits: Ints) -> float:
    usual = float(np.percentile(usual_waits, 90)) if len(usual_waits) else 0
    return max(_STALL_FLOOR_NS, _STALL_FACTOR * usual)


def _connected_since(client: Client, t: int) -> int:
    return max((int(event.t) for event in client.connected if event.t <= t), default=0)


def _was_out(client: Client, window: _Window, until: int) -> bool:
    """Whether it was without a connection at any time from the fault to `until`."""
    return any(
        event.t <= until and _reconnection(client, event.t) > window.start
        for event in client.disconnected
    )


def _reconnection(client: Client, since: int) -> int:
    """When it next had a connection that outlived `since`; `since` if it never lost the last."""
    if len(client.disconnected) == len(client.connected) > 0 and not any(
        event.t > since for event in client.connected
    ):
        return NEVER
    return min((int(event.t) for event in client.connected if event.t > since), default=since)
