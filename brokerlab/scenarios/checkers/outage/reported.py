"""When a program waited, going by the lines that it appended to $BROKERLAB_OPS."""

from collections.abc import Iterator

import numpy as np

from brokerlab.scenarios.checkers.fates.account import Fate
from brokerlab.scenarios.checkers.ledger import Ledger
from brokerlab.scenarios.checkers.outage.waits import (
    ClientWaits,
    Spans,
    Unsure,
    earliest_onward,
    next_beat,
    waits_between_services,
)
from brokerlab.scenarios.history import NEVER, Client, History, Ints

_SILENT_NS = 1_000_000_000
_MAY_BE_DONE = (
    "it was keeping a pace, and reported nothing more, so it may be stuck or have been done. "
    "Report each `send` before trying to connect, or move the fault away from its last message"
)


def reported_waits(history: History, ledger: Ledger) -> Iterator[ClientWaits]:
    for client in ledger.clients.values():
        if client.command and client.command not in ledger.programs.buffered:
            waits = _publisher if client.role == "publisher" else _consumer
            yield waits(history, ledger, client)


def _ended(history: History, ledger: Ledger, client: Client) -> int:
    """When it stopped wanting service. One that a fault left dead is owed none."""
    if not (end := ledger.programs.ends.get(client.command)):
        return history.last
    if end.by_fault:
        return ledger.programs.times[client.command][-1]
    return history.stop if end.background else end.t


def _publisher(history: History, ledger: Ledger, client: Client) -> ClientWaits:
    """It waits from a `send` until that message or a later one is confirmed."""
    rows = ledger.messages_of(client.number)
    sent, confirmed, refused = ledger.sent[rows], ledger.confirmed[rows], ledger.refused[rows]
    until = earliest_onward(confirmed) if client.confirming else sent
    if refused.min() < history.faults[0].t:  # Its server refuses some when nothing is wrong.
        until = np.minimum(until, earliest_onward(np.where(confirmed < NEVER, NEVER, refused)))
    pauses, unsure = [], None
    for beat, back in _missed_turns(history, sent):
        if back < NEVER:
            pauses.append((beat, back))
        elif until[-1] < NEVER and _fell_silent(history, ledger, client, beat):
            unsure = Unsure(beat, _MAY_BE_DONE)
    idle, confirms = Spans.of(pauses), np.sort(confirmed[confirmed < NEVER])
    waits = waits_between_services(
        np.r_[sent, idle.since],
        np.r_[until, idle.until],
        np.r_[np.isin(until, confirms), np.zeros(len(pauses), np.bool_)],
    )
    gave_up = _ended(history, ledger, client)
    last_active = int(max(sent.max(), confirms.max(initial=0)))
    return ClientWaits(client, waits, [], confirms, last_active, gave_up, unsure)


def _missed_turns(history: History, sent: Ints) -> Iterator[tuple[int, int]]:
    """For each fault that broke a program's pace: when its next `send` was due, and when it came.

    A program may report nothing while it has no connection.
    """
    for fault in history.faults:
        count = int(np.searchsorted(sent, fault.applied, "right"))
        last = int(sent[:count].max(initial=0))
        beat = next_beat(sent, max(last, fault.t))
        back = int(sent[count]) if count < len(sent) else NEVER
        if beat < NEVER and back - beat > beat - last:
            yield beat, back


def _fell_silent(history: History, ledger: Ledger, client: Client, beat: int) -> bool:
    """Whether its command went on running, or exited, and did no other work either."""
    programs = ledger.programs
    end, last_line = programs.ends.get(client.command), programs.times[client.command][-1]
    if not end or end.by_fault or last_line > beat + _SILENT_NS:
        return False
    return beat + _SILENT_NS < history.stop or not end.background


def _consumer(history: History, ledger: Ledger, client: Client) -> ClientWaits:
    """From its first `receive` on, it waits while its queue holds a message and delivers none."""
    own = ledger.deliveries_to(client.number)
    delivered, debts = ledger.delivery_time[own], ledger.debts
    held = np.flatnonzero(debts.queue == ledger.delivery_queue[own][0])
    held = held[ledger.confirmed[debts.row[held]] < NEVER]
    held = held[np.argsort(ledger.confirmed[debts.row[held]], kind="stable")]
    ready = np.maximum(ledger.confirmed[debts.row[held]], delivered[0])
    # One that a later message overtakes is not what the queue's consumers wait for.
    taken = earliest_onward(np.where(debts.fate[held] == Fate.SETTLED, debts.until[held], NEVER))
    waits = waits_between_services(ready, taken, taken < NEVER)
    end = ledger.programs.ends.get(client.command)
    is_background = bool(end and end.background)
    # A reader that ends by itself is done, and one that starts after the load waited for nothing.
    waits = waits.where((waits.since < history.stop) & ((waits.until < NEVER) | is_background))
    waits = waits.where(waits.until <= (NEVER if is_background else delivered[-1]))
    return ClientWaits(
        client, waits, [], delivered, int(delivered[-1]), _ended(history, ledger, client)
    )
