"""When a publisher waited: from when a message was due until the broker confirmed one."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from brokerlab.formats.events.run import CommandEnded
from brokerlab.scenarios.checkers.ledger import Ledger
from brokerlab.scenarios.checkers.outage.connections import (
    Connection,
    Successors,
    built_in_breaks,
    connections,
    struck_at,
)
from brokerlab.scenarios.checkers.outage.refusals import Refusals
from brokerlab.scenarios.checkers.outage.waits import (
    Break,
    ClientWaits,
    Spans,
    Unsure,
    earliest_onward,
    end_of_rest,
    next_after,
    next_beat,
    waits_between_services,
)
from brokerlab.scenarios.history import NEVER, Client, History, Ints

_MAY_BE_DONE = (
    "it was keeping a pace when its connection broke, and never tried to publish again, so it may "
    "have died or have been done. Move the fault away from its last message, or have the program "
    "exit with an error when it gives up"
)


def publisher_waits(
    history: History, ledger: Ledger, client: Client, successors: Successors, refusals: Refusals
) -> ClientWaits:
    rows = ledger.messages_of(client.number)
    known = ledger.sent[rows] < NEVER
    sent, due, confirmed, refused = (
        times[rows][known] for times in (ledger.sent, ledger.due, ledger.confirmed, ledger.refused)
    )
    own, unsure = connections(history, client), None
    if client.wire:
        own = [_with_successor(each, client, successors) for each in own]
        breaks = [Break(each.ended, each.replaced) for each in own if each.ending == "broken"]
        spans, unsure = _program_offline(history, client, own, sent, successors)
        offline = Spans.of(spans)
    else:
        breaks = built_in_breaks(history, client)
        offline = Spans.of(breaks if client.confirming else [*breaks, *_unheard(history, own)])

    gave_up = own[-1].ended if own else min(client.left, history.last)
    if client.confirming:
        until = _answer_times(client, own, sent, confirmed, refused)
        _join_refusals(history, until, due, refused, refusals.denies_service[rows][known])
        if isinstance(shut_out := refusals.shut_out(client), Unsure):
            unsure = shut_out
        elif shut_out < NEVER:
            offline, gave_up = Spans.of([*offline.pairs(), (shut_out, NEVER)]), NEVER
    else:
        until = due
    confirms = np.sort(confirmed[confirmed < NEVER], kind="stable")
    waits = waits_between_services(
        np.concatenate([due, offline.since]),
        np.concatenate([until, offline.until]),
        np.concatenate([np.isin(until, confirms), np.zeros(len(offline.since), np.bool_)]),
    )
    last_active = int(max(sent.max(initial=0), confirms.max(initial=0)))
    return ClientWaits(client, waits, breaks, confirms, last_active, gave_up, unsure)


def _unheard(history: History, own: list[Connection]) -> Iterator[tuple[int, int]]:
    """When a publisher that nothing answers sent to a dead broker, until it was back."""
    for connection in own:
        if connection.ending == "broken" and (struck := struck_at(history, connection)) < NEVER:
            yield struck, connection.replaced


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


def _join_refusals(
    history: History, until: Ints, due: Ints, refused: Ints, is_refused: NDArray[np.bool_]
) -> None:
    """A row of refusals is one wait, unless the client was refused before any fault too."""
    if refused[is_refused].min(initial=NEVER) < history.faults[0].t:
        return
    followed = np.flatnonzero(is_refused[:-1] & is_refused[1:])
    until[followed] = np.maximum(until[followed], due[followed + 1])


def _program_offline(
    history: History, client: Client, own: list[Connection], sent: Ints, successors: Successors
) -> tuple[list[tuple[int, int]], Unsure | None]:
    """When a program had no connection, and would have published if it had."""
    spans, unsure = [], None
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
            if back == NEVER:
                if not _may_have_died(history, client.host, connection, sent, successors):
                    continue
                if not _have_all_failed(history, client.host, connection.ended):
                    unsure = Unsure(connection.ended, _MAY_BE_DONE)
                    continue
                wanted = connection.ended if wanted > history.stop else wanted
        if wanted < back:
            spans.append((wanted, back))
    return spans, unsure


def _may_have_died(
    history: History, host: str, last: Connection, sent: Ints, successors: Successors
) -> bool:
    """Whether a publisher whose last connection broke missed a turn, going by its habits."""
    if successors.first(last.ended, host) < NEVER:
        return False  # The host's programs have moved on to other work.
    if (turn := next_beat(sent, last.ended)) == NEVER:
        turn = end_of_rest(sent, last.ended, np.array([fault.t for fault in history.faults]))
    # The run's end is no reason to miss a turn for a program that had exited before it.
    ends = _command_ends(history, host, last.ended)
    have_exited = bool(ends) and all(end.code is not None for end in ends)
    return turn <= history.stop or (turn < NEVER and have_exited)


def _have_all_failed(history: History, host: str, t: int) -> bool:
    """Whether each command that ran on a host at that time went on to fail, and so was not done."""
    ends = _command_ends(history, host, t)
    return bool(ends) and not any(end.is_as_expected for end in ends)


def _command_ends(history: History, host: str, t: int) -> list[CommandEnded]:
    return [end for end in history.events(CommandEnded) if end.host == host and end.t >= t]
