"""The account that programs give of their own messages, through $BROKERLAB_OPS."""

from collections import Counter
from dataclasses import dataclass, field

from brokerlab.scenarios.checkers.fates.account import (
    Account,
    Debts,
    Deliveries,
    Fate,
    Repeat,
    Rows,
)
from brokerlab.scenarios.checkers.fates.programs import Programs
from brokerlab.scenarios.checkers.fates.reported_messages import Matched, Message
from brokerlab.scenarios.checkers.wording import shortened
from brokerlab.scenarios.history import NEVER, Client, History

_UNNAMED = "default"
_REUSED = (
    "an id was confirmed more often than it was received, so {count} of its messages may be "
    "lost or may be repeats. Give each message an id of its own, also after a restart"
)


@dataclass
class Reported:
    """The rows and the clients that the lines add to those that the lab saw itself."""

    account: Account
    clients: dict[int, Client]
    """A publisher or a consumer for each command and queue."""
    messages: list[tuple[int, Message]] = field(default_factory=list)
    """In the order of their rows, each after its publisher."""


def account(
    history: History, programs: Programs, matched: Matched, first_client: int, first_row: int
) -> Reported:
    clients = _Clients(programs, first_client)
    messages = [
        (clients.number("publisher", each.command, each.queue, each.sent), each)
        for each in sorted(matched.messages, key=lambda each: each.sent)
        if each.receipts or not programs.is_after_load(each.command, each.sent)
    ]
    messages.sort(key=lambda pair: pair[0])
    queues = {name: n for n, name in enumerate(dict.fromkeys(each.queue for _, each in messages))}
    debts, deliveries, doubts = Rows(Debts._fields), [], Counter[str]()
    for row, (publisher, message) in enumerate(messages, first_row):
        queue = queues[message.queue]
        clients.all[publisher].confirming = message.command in programs.answered
        for index, (t, command) in enumerate(message.receipts):
            repeat = Repeat.DUPLICATE if index else Repeat.FIRST
            deliveries.append((t, row, command, message.queue, repeat))
        if message.receipts:
            debts.add((row, queue, Fate.SETTLED, message.sent, message.receipts[0][0]))
        elif message.confirmed < NEVER:
            doubt = _REUSED if message.shares_id else programs.why_unread(message)
            doubts.update([doubt] if doubt else [])
            debts.add((row, queue, Fate.UNKNOWN if doubt else Fate.LOST, message.sent, NEVER))
        elif message.command not in programs.answered:
            is_unread = programs.why_unread(message)
            debts.add(
                (row, queue, Fate.UNKNOWN if is_unread else Fate.VANISHED, message.sent, NEVER)
            )
    table = Rows(Deliveries._fields)
    for t, row, command, name, repeat in sorted(deliveries):
        table.add((t, row, clients.number("consumer", command, name, t), queues[name], t, repeat))
    found = Account(
        [name or _UNNAMED for name in queues],
        Debts(*debts.columns()),
        Deliveries(*table.columns()),
        unexpected=len(matched.unsent),
        doubts=[text.format(count=f"{count:,}") for text, count in doubts.items()],
    )
    if not history.complete:
        found.doubts.clear()  # The run says why itself.
    found.doubts += matched.doubts
    if not programs.have_read and (found.debts.fate == Fate.LOST).any():
        found.warnings.append(
            f"no program reported a `receive`, so {min(programs.readers)} is taken to have read "
            "back and found nothing. If it does not read, add a command with `after_load: true`"
        )
    if unannounced := [each for _, each in messages if not each.was_announced]:
        found.warnings.append(
            f"{unannounced[0].command} reported an answer with no `send` before it, for "
            f"{len(unannounced):,} ids such as {shortened(unannounced[0].id)!r}. They count as sent"
        )
    return Reported(found, clients.all, messages)


class _Clients:
    def __init__(self, programs: Programs, first: int) -> None:
        self._programs, self._first = programs, first
        self._numbers: dict[tuple[str, str, str], int] = {}
        self.all: dict[int, Client] = {}

    def number(self, role: str, command: str, queue: str, t: int) -> int:
        """That of a command's publisher or consumer, which starts at `t` if it is new."""
        number = self._numbers.setdefault((role, command, queue), self._first + len(self.all))
        if number not in self.all:
            host = self._programs.hosts[command]
            self.all[number] = Client(number, role, host, queue, NEVER, t, command=command)
        return number
