"""Keeps a program that both reports its messages and is seen by the tap from counting twice.

The tap's account stands, since it knows routes and what the drain found. The lines only check it.
"""

from collections import Counter, defaultdict

import numpy as np

from brokerlab.scenarios.checkers.fates.account import Account, Fate
from brokerlab.scenarios.checkers.fates.programs import Programs
from brokerlab.scenarios.checkers.fates.publishes import Publishes
from brokerlab.scenarios.checkers.fates.reported_messages import Matched, Message
from brokerlab.scenarios.history import NEVER, History


def without_tapped(
    history: History, programs: Programs, matched: Matched, publishes: Publishes, tapped: Account
) -> Matched:
    """The messages that the tap did not see.

    An id need not be on the wire, so a command's messages are taken for the tap's if the tap saw
    at least as many leave its host.
    """
    rows = defaultdict[str, list[int]](list)
    for client in history.with_role("publisher"):
        if client.wire:
            block = publishes.messages_of(client.number)
            rows[client.host] += range(block.start, block.stop)
    confirmed = {(each.command, each.id) for each in matched.messages if each.confirmed < NEVER}
    counts = Counter(command for command, _ in confirmed)
    seen = {
        name for name, host in programs.hosts.items() if len(rows[host]) >= max(counts[name], 1)
    }
    consuming = {client.host for client in history.with_role("consumer") if client.wire}
    rest = Matched(
        [each for each in matched.messages if each.command not in seen],
        [
            receipts
            for receipts in matched.unsent
            if any(programs.hosts[command] not in consuming for _, command in receipts)
        ],
    )
    if rest.messages:
        rest.doubts += matched.doubts
    missing = [
        each
        for each in matched.messages
        if each.command in seen and each.confirmed < NEVER and not each.receipts
    ]
    if programs.have_read and missing:
        own = [row for host in {programs.hosts[name] for name in seen} for row in rows[host]]
        rest.doubts += _disagreement(programs, missing, own, tapped)
    return rest


def _disagreement(
    programs: Programs, missing: list[Message], rows: list[int], tapped: Account
) -> list[str]:
    """Says so, if the programs miss more messages than the tap saw go undelivered."""
    missed = {
        (each.command, each.id)
        for each in missing
        if not programs.is_after_load(each.command, each.sent)
    }
    debts = tapped.debts
    settled = np.setdiff1d(
        debts.row[debts.fate == Fate.SETTLED], debts.row[debts.fate != Fate.SETTLED]
    )
    if (excess := len(missed) - len(np.setdiff1d(rows, settled))) <= 0:
        return []
    return [
        f"{missing[0].command} reported {excess:,} messages as confirmed that no program reported "
        "as received, though the tap saw as many delivered as it sent. If they went to another "
        "server, report them from a host that does not publish to the cluster"
    ]
