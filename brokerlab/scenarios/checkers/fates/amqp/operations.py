"""A run's publishes and deliveries as one table, sorted so that equal messages come together."""

from collections.abc import Iterator

import numpy as np

from brokerlab.formats.events import amqp
from brokerlab.formats.events.amqp import Answer, Route
from brokerlab.formats.events.clients import ClientStarted
from brokerlab.formats.events.messages import Foreign, Received
from brokerlab.formats.operations import PUBLISHER_MASK
from brokerlab.scenarios.checkers.fates.amqp.matching import ACK_IN_DOUBT
from brokerlab.scenarios.checkers.fates.amqp.timeline import Moment
from brokerlab.scenarios.checkers.fates.amqp.topology import MS, SLACK_NS
from brokerlab.scenarios.checkers.fates.amqp.waiting import CLOCK_ERROR_NS
from brokerlab.scenarios.checkers.fates.publishes import Publishes
from brokerlab.scenarios.history import NEVER, History, Ints

PUBLISH, DELIVERY = 0, 1
_CHUNK = 20_000
_ACK_IN_FLIGHT_NS = 100 * MS

_Part = tuple[Ints, list[Ints | int]]
"""The keys of some operations, and their columns."""


class Operations:
    """A row is one of:

    PUBLISH, sent, latest, publisher, channel, row, route, size, answer, mark
    DELIVERY, t, settled, consumer, queue number, flags, outcome, place in the history, 0, 0
    """

    def __init__(self, history: History, publishes: Publishes) -> None:
        self._history, self._publishes = history, publishes
        self.routes: dict[int, Route] = {
            event.first + place: route
            for event in history.events(amqp.Routes)
            for place, route in enumerate(event.routes)
        }
        parts = [self._tapped_publishes(), *self._built_in_publishes()]
        parts += [self._tapped_deliveries(), *self._built_in_deliveries()]
        keys = np.concatenate([part[0] for part in parts])
        self._table = np.zeros((len(keys), 10), np.int64)
        start = 0
        while parts:
            own, columns = parts.pop(0)
            for number, column in enumerate(columns):
                self._table[start : start + len(own), number] = column
            start += len(own)
        is_publish = self._table[:, 0] == PUBLISH
        self.resent = set(np.flatnonzero(np.bincount(self._table[is_publish, 5]) > 1).tolist())
        """The rows of the messages that were published more than once."""
        self._table[~is_publish, 7] = np.flatnonzero(~is_publish)
        times = self._table[:, 1] - CLOCK_ERROR_NS * is_publish
        self._order = np.lexsort((times, keys))
        keys = keys[self._order]
        self._starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))[: len(keys)]
        counts = is_publish[self._order].astype(np.int64)
        self._publish_counts = np.add.reduceat(counts, self._starts) if len(keys) else counts

    def groups(self) -> Iterator[tuple[range, int]]:
        """The places of each set of equal messages, and how many publishes it has."""
        stops = np.append(self._starts[1:], len(self._order))[: len(self._starts)]
        for at in range(0, len(stops), _CHUNK):
            columns = self._starts, stops, self._publish_counts
            chunk = (column[at : at + _CHUNK].tolist() for column in columns)
            for start, stop, count in zip(*chunk, strict=True):
                yield range(start, stop), count

    def rows(self, places: range | None = None) -> Iterator[list[int]]:
        """Those at some places, or all, with equal messages in the order of time."""
        order = self._order if places is None else self._order[places.start : places.stop]
        for at in range(0, len(order), _CHUNK):
            yield from self._table[order[at : at + _CHUNK]].tolist()

    def answered_publishes(self) -> tuple[Ints, Ints, Ints, Ints]:
        """The time, row, route and answer of each publish that the broker may have routed."""
        kinds, answers = self._table[:, 0], self._table[:, 8]
        chosen = (kinds == PUBLISH) & ~np.isin(answers, [Answer.NACKED, Answer.UNANSWERED])
        times, rows, routes = (self._table[chosen, column] for column in (1, 5, 6))
        return times, rows, routes, answers[chosen]

    def publishes_with(self, answer: Answer) -> Iterator[tuple[int, Route, Moment]]:
        """The row, route and moment of each publish that got this answer."""
        table = self._table
        places = np.flatnonzero((table[:, 0] == PUBLISH) & (table[:, 8] == answer))
        for at in range(0, len(places), _CHUNK):
            for _, t, latest, _, channel, row, route, *_ in table[
                places[at : at + _CHUNK]
            ].tolist():
                yield row, self.routes[route], Moment(t, latest, channel)

    def _tapped_publishes(self) -> _Part:
        table = self._history.join(amqp.Published)
        rows, known = self._publishes.rows(table)
        if not known.all():  # a run that was cut short
            table, rows = {name: column[known] for name, column in table.items()}, rows[known]
        is_open_ended = table["answer"] == Answer.UNANSWERED
        latest = table["t"] + 1000 * (table["answered_us"] + 1) + SLACK_NS * is_open_ended
        keys = _keys(self._publishes.digests[rows], table["label"])
        first = [table["t"], latest, table["publisher"], table["channel"], rows]
        rest = [table[name] for name in ("route", "size", "answer", "mark")]
        return keys, [PUBLISH, *first, *rest]

    def _built_in_publishes(self) -> Iterator[_Part]:
        publishes = self._publishes
        sizes = {each.client: each.size for each in self._history.events(ClientStarted)}
        for client in self._history.with_role("publisher"):
            if client.wire:
                continue
            block = publishes.messages_of(client.number)
            rows = block.start + np.flatnonzero(publishes.sent[block] < NEVER)
            sent, confirmed = publishes.sent[rows], publishes.confirmed[rows]
            latest = np.where(confirmed < NEVER, confirmed, sent + SLACK_NS)
            answer = np.where(confirmed < NEVER, Answer.CONFIRMED, Answer.UNANSWERED)
            own = -1 - client.number  # the number of its route and of its channel
            self.routes[own] = Route("/", client.exchange, (client.queue,))
            keys = _built_in_keys(client.number, rows - block.start)
            size = sizes[client.number]
            yield keys, [PUBLISH, sent, latest, client.number, own, rows, own, size, answer]

    def _tapped_deliveries(self) -> _Part:
        table = self._history.join(amqp.Delivered)
        settled = table["t"] + 1000 * table["settled_us"]
        in_doubt = self._in_doubt(table["consumer"], table["t"], settled)
        flags = table["flags"] | ACK_IN_DOUBT * in_doubt
        columns = [table["t"], settled, table["consumer"], table["queue"], flags, table["outcome"]]
        return _keys(table["checksum"], table["label"]), [DELIVERY, *columns]

    def _in_doubt(self, consumers: Ints, delivered: Ints, settled: Ints) -> Ints:
        """1 for each answer that a broken connection may have kept from the broker."""
        found, faults = np.zeros_like(settled), [fault.t for fault in self._history.faults]
        order = np.argsort(consumers, kind="stable")
        by_consumer = consumers[order]
        for client in self._history.with_role("consumer"):
            own = order[slice(*np.searchsorted(by_consumer, [client.number, client.number + 1]))]
            for loss in client.disconnected:
                opened = max((each.t for each in client.connected if each.t <= loss.t), default=0)
                causes = [t for t in faults if opened <= t <= loss.t]
                if not causes and loss.hung_up:
                    continue
                # The broker was there for its last delivery, so what cut it off came no earlier.
                last = delivered[own][delivered[own] <= loss.t].max(initial=opened)
                later = (t for t in causes if t >= last - _ACK_IN_FLIGHT_NS)
                cause = min(later, default=max(causes, default=last))
                since = max(cause - _ACK_IN_FLIGHT_NS, opened)
                found[own[(settled[own] >= since) & (settled[own] <= loss.t)]] = 1
        return found

    def _built_in_deliveries(self) -> Iterator[_Part]:
        clients = self._history.clients
        queues = np.zeros(max(clients, default=0) + 1, np.int64)
        for client in clients.values():
            queues[client.number] = amqp.queue_number("/", client.queue)
        received, foreign = self._history.columns(Received), self._history.columns(Foreign)
        names = _built_in_keys(received["publisher"], received["seq"])
        t, consumers = received["t"], received["consumer"]
        yield names, [DELIVERY, t, t, consumers, queues[consumers]]
        t, consumers = foreign["t"], foreign["consumer"]
        flags = foreign["flags"] | ACK_IN_DOUBT * self._in_doubt(consumers, t, t)
        keys = _keys(foreign["checksum"], foreign["label"])
        yield keys, [DELIVERY, t, t, consumers, queues[consumers], flags]


def _keys(checksums: Ints, labels: Ints) -> Ints:
    return checksums ^ labels << 15


def _built_in_keys(publishers: Ints | int, seqs: Ints) -> Ints:
    """As `operations.checksum` gives them."""
    return -2 - ((publishers & PUBLISHER_MASK) << 32 | seqs)
