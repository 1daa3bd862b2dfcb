"""The account of a run that needs no routing: each publisher sends to one plain queue.

That is every run of built-in AMQP clients without a definitions file, and every history of the
first release. Messages are matched by name, a whole column at a time.
"""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from brokerlab.formats.events.log import Event
from brokerlab.scenarios.checkers.fates import release_1
from brokerlab.scenarios.checkers.fates.account import Account, Debts, Deliveries, Fate, Repeat
from brokerlab.scenarios.checkers.fates.publishes import Publishes
from brokerlab.scenarios.history import NEVER, History, Ints, places


class Subscriber(Event, tag="subscriber"):
    """In a history of the first release: a built-in MQTT session, which is owed its topic."""

    queue: str
    clients: list[int]
    """Its consumer and its drain."""


class _Queue(NamedTuple):
    name: str
    rows: Ints
    """The messages that were sent to it, in ascending order."""
    deliveries: Ints
    """The places of its deliveries in the table of all, in the order of time."""


def account(history: History, publishes: Publishes) -> Account:
    received, foreign = release_1.deliveries(history)
    rows, known = publishes.rows(received)
    unexpected = _unexpected(foreign, {name: column[~known] for name, column in received.items()})
    order = np.flatnonzero(known)[np.argsort(received["t"][known], kind="stable")]
    times, rows, consumers = received["t"][order], rows[order], received["consumer"][order]
    by_consumer = np.isin(consumers, [client.number for client in history.with_role("consumer")])

    queues = _queues(history, publishes, rows, consumers)
    delivery_queue, repeat = np.zeros_like(rows), np.full_like(rows, Repeat.DUPLICATE)
    parts = [np.zeros((len(Debts._fields), 0), np.int64)]
    for number, queue in enumerate(queues):
        delivery_queue[queue.deliveries] = number
        taken = queue.deliveries[by_consumer[queue.deliveries]]
        consumed, firsts = np.unique(rows[taken], return_index=True)
        repeat[taken[firsts]] = Repeat.FIRST
        fate = np.where(publishes.confirmed[queue.rows] < NEVER, Fate.LOST, -1)
        fate[np.isin(queue.rows, rows[queue.deliveries])] = Fate.LEFT
        is_settled, until = np.isin(queue.rows, consumed), np.full_like(queue.rows, NEVER)
        fate[is_settled] = Fate.SETTLED
        until[is_settled] = times[taken[firsts]][np.isin(consumed, queue.rows)]
        columns = queue.rows, np.full_like(fate, number), fate, publishes.sent[queue.rows], until
        parts.append(np.stack(columns)[:, fate >= 0])
    debts = Debts(*np.concatenate(parts, axis=1))
    return Account(
        [queue.name for queue in queues],
        debts,
        Deliveries(times, rows, consumers, delivery_queue, times, repeat),
        unexpected,
        shows_losses=_shows_losses(history, debts),
    )


def _queues(history: History, publishes: Publishes, rows: Ints, consumers: Ints) -> list[_Queue]:
    blocks = defaultdict[str, list[Ints]](lambda: [rows[:0]])
    for publisher in sorted(history.with_role("publisher"), key=lambda client: client.number):
        block = publishes.messages_of(publisher.number)
        blocks[publisher.queue].append(np.arange(block.start, block.stop))
    sent_to = {name: np.concatenate(parts) for name, parts in blocks.items()}
    if subscribers := history.events(Subscriber):
        by_value = places(consumers)
        return [
            _Queue(
                f"{each.queue} (subscriber {each.clients[0]})",
                sent_to.get(each.queue, rows[:0]),
                np.sort(np.concatenate([by_value.get(n, rows[:0]) for n in each.clients])),
            )
            for each in subscribers
        ]
    queue_of_row = np.zeros(len(publishes.sent), np.int64)
    for number, own in enumerate(sent_to.values()):
        queue_of_row[own] = number
    by_value = places(queue_of_row[rows])
    return [
        _Queue(name, own, by_value.get(number, rows[:0]))
        for number, (name, own) in enumerate(sent_to.items())
    ]


def _shows_losses(history: History, debts: Debts) -> bool:
    """Without routes, a program's messages are accounted for only if one queue gave them all."""
    if history.run.v > 1 or not any(client.wire for client in history.clients.values()):
        return True
    return history.count("queue-seen") <= 1 and not (debts.fate == Fate.LOST).any()


def _unexpected(foreign: dict[str, Ints], unsent: dict[str, Ints]) -> int:
    """Messages never sent, or altered. Copies of one that reach several receivers count once."""
    seen: Counter[tuple[int, ...]] = Counter(
        zip(foreign["checksum"].tolist(), foreign["consumer"].tolist(), strict=True)
    )
    seen.update(
        zip(*(unsent[name].tolist() for name in ("publisher", "seq", "consumer")), strict=True)
    )
    most: dict[tuple[int, ...], int] = {}
    for key, count in seen.items():
        most[key[:-1]] = max(most.get(key[:-1], 0), count)
    return sum(most.values())
