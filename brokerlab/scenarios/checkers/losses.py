"""Each lost message's broker and fault, and the sentence that sums them up."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from brokerlab.formats.spreadsheet import csv_text
from brokerlab.scenarios.checkers.fates.account import Fate
from brokerlab.scenarios.checkers.ledger import Ledger
from brokerlab.scenarios.checkers.reach import stopped_brokers
from brokerlab.scenarios.checkers.wording import name_fault, shortened
from brokerlab.scenarios.history import History, Ints, places
from brokerlab.scenarios.result import LossGroup

NONE = -1
"""The index of no broker, and of no fault."""

_COLUMNS = ("queue", "id", "publisher", "confirmed_at_ms", "broker", "fault")
_NAMED_QUEUES = 3
_NAMED_GROUPS = 3


class Losses:
    """A row for each message that a queue lost, in the order of their confirms."""

    def __init__(self, history: History, ledger: Ledger) -> None:
        self._history, self._ledger = history, ledger
        debts = np.flatnonzero(ledger.debts.fate == Fate.LOST)
        order = np.argsort(ledger.confirmed[ledger.debts.row[debts]], kind="stable")
        self.debts: Ints = debts[order]
        self.rows: Ints = ledger.debts.row[self.debts]
        self.confirmed: Ints = ledger.confirmed[self.rows]
        self.broker = self._confirming_brokers()
        """An index into the history's brokers."""
        self.fault = np.full(len(debts), NONE)
        """An index into the history's faults."""
        if len(debts):
            self._blame(np.maximum(self.confirmed, ledger.debts.since[self.debts]))

    def _confirming_brokers(self) -> Ints:
        history = self._history
        numbers: dict[str | None, int] = {name: n for n, name in enumerate(history.brokers)}
        unnamed = 0 if len(numbers) == 1 else NONE
        brokers = np.full(len(self.rows), unnamed)
        for publisher, own in places(self._ledger.publishers(self.rows)).items():
            client = self._ledger.clients[publisher]
            if client.command:
                brokers[own] = NONE
                continue
            connections = client.connected
            servers = [numbers.get(history.broker_of(each), unnamed) for each in connections]
            latest = np.searchsorted([each.t for each in connections], self.confirmed[own], "right")
            brokers[own] = np.array([unnamed, *servers])[latest]
        return brokers

    def _blame(self, owed_since: Ints) -> None:
        """Each loss goes to the first fault that was not over when its queue took the message.

        A fault that stopped the confirming broker comes before one that stopped another, and that
        before the rest. Failing all three, it is the latest fault before. So it is too for a
        message that was seen to be gone before that fault came.
        """
        history = self._history
        stopped = [stopped_brokers(history, fault) for fault in history.faults]
        for broker, own in places(self.broker).items():
            name = None if broker == NONE else history.brokers[broker]
            for suspects in (
                [index for index, names in enumerate(stopped) if name in names],
                [index for index, names in enumerate(stopped) if names],
                list(range(len(stopped))),
            ):
                own = own[self.fault[own] == NONE]
                heals = [history.healed(history.faults[index]) for index in suspects]
                first = np.searchsorted(np.maximum.accumulate([0, *heals])[1:], owed_since[own])
                self.fault[own] = np.array([*suspects, NONE])[first]
        self.fault[self.fault == NONE] = len(stopped) - 1
        starts = np.array([*(fault.t for fault in history.faults), 0])
        gone_by = self._ledger.debts.until[self.debts]
        is_late = starts[self.fault] > gone_by
        self.fault[is_late] = np.searchsorted(starts[:-1], gone_by[is_late], "right") - 1
        struck = [history.brokers.index(names[0]) if len(names) == 1 else NONE for names in stopped]
        unnamed = self.broker == NONE
        self.broker[unnamed] = np.array([*struck, NONE])[self.fault[unnamed]]

    def of_fault(self, index: int) -> int:
        """How many messages fell to a fault."""
        return len(np.unique(self.rows[self.fault == index]))

    def groups(self) -> list[LossGroup]:
        """The losses by fault and broker, the most first."""
        history, ledger, groups = self._history, self._ledger, []
        for own in places(self.fault * (len(history.brokers) + 1) + self.broker).values():
            queues = Counter(ledger.debts.queue[self.debts[own]].tolist())
            groups.append(
                LossGroup(
                    fault=self._fault_names()[self.fault[own[0]]],
                    broker=[*history.brokers, None][self.broker[own[0]]],
                    messages=len(np.unique(self.rows[own])),
                    queues={ledger.queues[queue]: count for queue, count in queues.most_common()},
                    first_confirmed_ms=history.offset_ms(self.confirmed[own[0]]),
                    last_confirmed_ms=history.offset_ms(self.confirmed[own[-1]]),
                )
            )
        return sorted(groups, key=lambda group: -group["messages"])

    def csv(self) -> str:
        """The text of lost.csv."""
        return csv_text(_COLUMNS, self._csv_rows())

    def _csv_rows(self) -> Iterator[tuple[object, ...]]:
        history, ledger = self._history, self._ledger
        brokers, faults, zero = [*history.brokers, None], self._fault_names(), history.zero
        columns = (
            ledger.debts.queue[self.debts],
            self.rows,
            ledger.publishers(self.rows),
            ((self.confirmed - zero) / 1e6).round(3),
            self.broker,
            self.fault,
        )
        for queue, row, publisher, at_ms, broker, fault in zip(
            *(column.tolist() for column in columns), strict=True
        ):
            name, host = ledger.message_id(row), ledger.clients[publisher].host
            yield ledger.queues[queue], name, host, at_ms, brokers[broker], faults[fault]

    def _fault_names(self) -> list[str | None]:
        return [*(name_fault(self._history, fault) for fault in self._history.faults), None]


def explanation(groups: list[LossGroup]) -> str:
    """One sentence on which queues lost what, which broker had confirmed it, and to what fault."""
    clauses = list(map(_clause, groups[:_NAMED_GROUPS]))
    if others := sum(group["messages"] for group in groups[_NAMED_GROUPS:]):
        clauses.append(f"{others:,} more fell to other faults")
    return "; ".join(clauses) + " (see lost.csv)"


def _clause(group: LossGroup) -> str:
    queues = [f"{count:,} in {shortened(name)}" for name, count in group["queues"].items()]
    if len(queues) > _NAMED_QUEUES + 1:
        queues[_NAMED_QUEUES:] = [f"more in {len(queues) - _NAMED_QUEUES:,} other queues"]
    first, last = (
        f"{group[key] / 1000:.1f} s" for key in ("first_confirmed_ms", "last_confirmed_ms")
    )
    when = f"at {first}" if first == last else f"from {first} to {last}"
    cause = f"to the {group['fault']}" if group["fault"] else "with no fault to blame"
    count = f"{group['messages']:,} message{'' if group['messages'] == 1 else 's'}"
    return (
        f"{count} that {group['broker'] or 'the cluster'} confirmed {when} "
        f"{'was' if group['messages'] == 1 else 'were'} lost {cause}: {', '.join(queues)}"
    )
