"""What became of the messages: their counts, and how long they took."""

from itertools import pairwise
from typing import SupportsInt

import numpy as np
from numpy.typing import NDArray

from brokerlab.scenarios.checkers.fates.account import Fate
from brokerlab.scenarios.checkers.ledger import Ledger
from brokerlab.scenarios.history import NEVER, History, Ints, milliseconds
from brokerlab.scenarios.result import Messages, Percentiles


def counts(history: History, ledger: Ledger) -> Messages:
    """The run's totals. One that was not measured is None."""
    publishing, consuming = ledger.with_role("publisher"), ledger.with_role("consumer")
    sent, confirmed = ledger.sent < NEVER, ledger.confirmed < NEVER
    refused = (ledger.refused < NEVER) & ~confirmed
    drained = ledger.is_final
    recent = history.run.v > 1

    def count(basis: object, value: SupportsInt) -> int | None:
        return int(value) if basis else None

    def count_fate(basis: object, fate: Fate, among: NDArray[np.bool_]) -> int | None:
        """Where the fate of one of those messages is unknown, 0 would claim too much."""
        found = ledger.has_fate(fate).sum()
        in_doubt = ledger.is_blind or (ledger.has_fate(Fate.UNKNOWN) & among).any()
        return count(basis and drained and (found or not in_doubt), found)

    confirming = ledger.shows_losses and any(each.confirming for each in publishing)
    return Messages(
        sent=count(publishing, sent.sum()),
        confirmed=count(publishing, confirmed.sum()),
        refused=count(publishing, refused.sum()),
        indeterminate=count(publishing, (sent & ~confirmed & ~refused).sum()),
        received=count(consuming or drained, ledger.received.sum()),
        lost=count_fate(confirming, Fate.LOST, confirmed),
        vanished=count_fate(publishing and recent, Fate.VANISHED, ~confirmed),
        missed=count_fate(publishing and recent, Fate.MISSED, sent),
        duplicated=count(consuming, ledger.delivery_is_duplicate.sum()),
        reordered=count(consuming, _reordered(ledger)),
        unexpected=count(drained and not ledger.is_blind, ledger.unexpected),
    )


def _reordered(ledger: Ledger) -> int:
    """First deliveries that came after a later message of the same publisher and queue."""
    total = 0
    for consumer in ledger.with_role("consumer"):
        own = ledger.deliveries_to(consumer.number)
        firsts = ledger.delivery_is_first[own]
        rows, queues = ledger.delivery_row[own][firsts], ledger.delivery_queue[own][firsts]
        # Ranks grow from one queue or publisher to the next, so one running maximum serves all.
        ranks = (queues * len(ledger.sent) + rows)[np.lexsort((ledger.publishers(rows), queues))]
        total += int((ranks < np.maximum.accumulate(ranks)).sum())
    return total


def latency(ledger: Ledger) -> dict[str, Percentiles]:
    """From when each message was due, so that time spent waiting out a stall counts."""
    return {
        name: _percentiles((done - ledger.due)[done < NEVER])
        for name, done in {"confirm": ledger.confirmed, "end_to_end": ledger.consumed}.items()
    }


def _percentiles(waits: Ints) -> Percentiles:
    if not len(waits):
        return Percentiles(p50=None, p99=None, max=None)
    p50, p99, longest = map(milliseconds, np.percentile(waits, [50, 99, 100]))
    return Percentiles(p50=p50, p99=p99, max=longest)


def throughput_per_s(history: History, ledger: Ledger) -> float | None:
    if not ledger.with_role("publisher") or not history.duration_s:
        return None
    in_time = (ledger.confirmed >= history.zero) & (ledger.confirmed <= history.stop)
    return round(int(in_time.sum()) / history.duration_s, 1)


_IN_FLIGHT_NS = 100_000_000


def repeats(history: History, ledger: Ledger) -> list[dict[str, int | None]]:
    """For each fault, until the next: extra deliveries, and how many could rightly be repeated.

    A client cannot see which of its acks arrived, so a delivery counts as unsettled if it came
    within 100 ms before the fault or after it, up to the prefetch of each connection that broke.
    """
    times = [fault.t for fault in history.faults]
    if not ledger.with_role("consumer"):
        return [{"duplicated": None, "in_flight": None} for _ in times]
    extra = ledger.delivery_time[ledger.delivery_is_duplicate]
    unanswered = ledger.sent[(ledger.confirmed == NEVER) & (ledger.refused == NEVER)]
    found: list[dict[str, int | None]] = []
    for start, end in pairwise([*times, NEVER]):
        recent = start - _IN_FLIGHT_NS
        in_flight = int(((unanswered >= recent) & (unanswered < end)).sum())
        for consumer in ledger.with_role("consumer"):
            delivered = ledger.delivery_time[ledger.deliveries_to(consumer.number)]
            for loss in consumer.disconnected:
                if start <= loss.t < end:
                    first, last = np.searchsorted(delivered, [recent, loss.t])
                    in_flight += min(int(last - first), consumer.window)
        duplicated = int(((extra >= start) & (extra < end)).sum())
        found.append({"duplicated": duplicated, "in_flight": in_flight})
    return found
