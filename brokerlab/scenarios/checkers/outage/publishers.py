"""When a publisher waited: from when a message was due until the broker confirmed one."""

import numpy as np

from brokerlab.scenarios.checkers.ledger import Ledger
from brokerlab.scenarios.checkers.outage.connections import (
    Connection,
    Successors,
    built_in_breaks,
    connections,
    struck_at,
)
from brokerlab.scenarios.checkers.outage.waits import (
    Break,
    ClientWaits,
    Spans,
    earliest_onward,
    next_after,
    next_beat,
    waits_between_services,
)
from brokerlab.scenarios.history import NEVER, Client, History, Ints

_REFUSALS_TO_GIVE_UP = 3


def publisher_waits(
    history: History, ledger: Ledger, client: Client, successors: Successors
) -> ClientWaits:
    rows = ledger.messages_of(client.number)
    known = ledger.sent[rows] < NEVER
    sent, due, confirmed, refused = (
        times[rows][known] for times in (ledger.sent, ledger.due, ledger.confirmed, ledger.refused)
    )
    own = connections(history, client)
    if client.wire:
        own = [_with_successor(each, client, successors) for each in own]
        breaks = [Break(each.ended, each.replaced) for each in own if each.ending == "broken"]
        offline = Spans.of(_program_offline(history, client, own, sent, successors))
    else:
        breaks = built_in_breaks(history, client)
        offline = Spans.of(breaks)

    if client.confirming:
        until = _answer_times(client, own, sent, confirmed, refused)
        _extend_refusals(history, until, due, confirmed, refused)
    else:
        until = due
    confirms = np.sort(confirmed[confirmed < NEVER], kind="stable")
    waits = waits_between_services(
        np.concatenate([due, offline.since]),
        np.concatenate([until, offline.until]),
        np.concatenate([np.isin(until, confirms), np.zeros(len(offline.since), np.bool_)]),
    )
    last_active = int(max(sent.max(initial=0), confirms.max(initial=0)))
    gave_up = own[-1].ended if own else min(client.left, history.last)
    return ClientWaits(client, waits, breaks, confirms, last_active, gave_up)


def _with_successor(connection: Connection, client: Client, successors: Successors) -> Connection:
    if connection.replaced < NEVER:
        return connection
    replaced = successors.first(connection.ended, client.host, "publisher")
    return connection._replace(replaced=replaced)


def _answer_times(
    client: Client, own: list[Connection], sent: Ints, confirmed: Ints, refused: Ints
) -> Ints:
    """When the client stopped waiting for each message."""
    opened = np.array([each.opening.t for each in own], np.int64)
    ends = [each.ended if each.ending == "closed" else each.replaced for each in own]
    if own and own[-1].replaced == NEVER:
        ends[-1] = NEVER  # A goodbye to a broker that does not answer is no recovery.
    abandoned = np.array([NEVER, *ends])[np.searchsorted(opened, sent, side="right")]
    abandoned = np.minimum(np.where(abandoned < sent, NEVER, abandoned), refused)
    later_confirm = earliest_onward(confirmed)
    if not client.wire:
        return np.where(later_confirm < abandoned, later_confirm, abandoned)
    # A program may send a message again at any time, and may have one channel stuck among several.
    confirm_after_abandoning = next_after(np.sort(confirmed), abandoned)
    return np.where(
        confirmed < NEVER,
        np.minimum(confirmed, confirm_after_abandoning),
        np.minimum(later_confirm, abandoned),
    )


def _extend_refusals(
    history: History, until: Ints, due: Ints, confirmed: Ints, refused: Ints
) -> None:
    """A row of refusals is one wait, unless the client was refused before any fault too."""
    is_refused = (refused < NEVER) & (confirmed == NEVER)
    if not is_refused.any() or refused.min() < history.faults[0].t:
        return
    followed = np.flatnonzero(is_refused[:-1] & is_refused[1:])
    until[followed] = np.maximum(until[followed], due[followed + 1])
    last_fault = history.faults_between(0, int(refused[is_refused][-1]))[-1]
    since_fault = due > last_fault.applied
    is_shut_out = (confirmed[since_fault] == NEVER).all()
    if is_shut_out and (is_refused & since_fault).sum() >= _REFUSALS_TO_GIVE_UP:
        until[-1] = NEVER


def _program_offline(
    history: History, client: Client, own: list[Connection], sent: Ints, successors: Successors
) -> list[tuple[int, int]]:
    """When a program had no connection, and would have published if it had."""
    spans = []
    for connection in own:
        if connection.ending == "closed":
            continue
        wanted, back = NEVER, connection.replaced
        if not client.confirming:
            # Nothing answers it, so what it sent to a broker that was down is all that shows.
            struck = np.array([struck_at(history, connection)])
            if (first := int(next_after(sent, struck)[0])) <= connection.ended:
                wanted = first
        if wanted == NEVER and connection.ending == "broken":
            wanted = next_beat(sent, connection.ended)
            moved_on = successors.first(connection.ended, client.host) < NEVER
            if back == NEVER and (moved_on or wanted > history.stop):
                continue
        if wanted < back:
            spans.append((wanted, back))
    return spans
