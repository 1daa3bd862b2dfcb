"""What became of the messages: their counts, and how long they took."""

from collections import Counter
from itertools import pairwise
from typing import cast

import numpy as np

from brokerlab.scenarios.checkers.ledger import Ledger
from brokerlab.scenarios.history import NEVER, History, Ints, milliseconds
from brokerlab.scenarios.result import Messages, Percentiles


def counts(history: History, ledger: Ledger) -> Messages:
    publishing, consuming = history.with_role("publisher"), history.with_role("consumer")
    sent, confirmed = ledger.sent < NEVER, ledger.confirmed < NEVER
    refused = (ledger.refused < NEVER) & ~confirmed
    # A run that was cut short has no drain, and lacks its clients' last batches.
    drained = history.events("drained")
    measured = {
        "sent": (publishing, sent.sum()),
        "confirmed": (publishing, confirmed.sum()),
        "refused": (publishing, refused.sum()),
        "indeterminate": (publishing, (sent & ~confirmed & ~refused).sum()),
        "received": (consuming or drained, ledger.received.sum()),
        "lost": (
            any(each.confirming for each in publishing) and drained,
            (confirmed & ledger.missed).sum(),
        ),
        "vanished": (False, 0),
        "missed": (False, 0),
        "duplicated": (consuming, (~ledger.delivery_is_first).sum()),
        "reordered": (consuming, _reordered(history, ledger)),
        "unexpected": (drained, _unexpected(ledger)),
    }
    found = {name: int(count) if basis else None for name, (basis, count) in measured.items()}
    return cast(Messages, found)


def _reordered(history: History, ledger: Ledger) -> int:
    """First deliveries that came after a later message of the same publisher."""
    total = 0
    for consumer in history.with_role("consumer"):
        own = ledger.deliveries_to(consumer.number)
        rows = ledger.delivery_row[own][ledger.delivery_is_first[own]]
        # Rows grow from one publisher's block to the next, so one running maximum serves all.
        rows = rows[np.argsort(ledger.publishers(rows), kind="stable")]
        total += int((rows < np.maximum.accumulate(rows)).sum())
    return total


def _unexpected(ledger: Ledger) -> int:
    """Messages never sent, or altered. Copies of one that reach several receivers count once."""
    foreign, strangers = ledger.foreign, ledger.strangers
    seen: Counter[tuple[int, ...]] = Counter(
        zip(foreign["checksum"].tolist(), foreign["consumer"].tolist(), strict=True)
    )
    seen.update(
        zip(*(strangers[name].tolist() for name in ("publisher", "seq", "consumer")), strict=True)
    )
    most: dict[tuple[int, ...], int] = {}
    for key, count in seen.items():
        most[key[:-1]] = max(most.get(key[:-1], 0), count)
    return sum(most.values())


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
    if not history.with_role("publisher") or not history.duration_s:
        return None
    in_time = (ledger.confirmed >= history.zero) & (ledger.confirmed <= history.stop)
    return round(int(in_time.sum()) / history.duration_s, 1)


_IN_FLIGHT_NS = 100_000_000


def repeats(history: History, ledger: Ledger) -> list[dict[str, int | None]]:
    """For each fault, until the next: extra deliveries, and how many could rightly be repeated.

    A client cannot see which of its acks arrived, so a delivery counts as unsettled if it came
    within 100 ms before the fault or after it, up to the prefetch of each connection that broke.
    """
    times = [fault["t"] for fault in history.events("fault")]
    if not history.with_role("consumer"):
        return [{"duplicated": None, "in_flight": None} for _ in times]
    extra = ledger.delivery_time[~ledger.delivery_is_first]
    unanswered = ledger.sent[(ledger.confirmed == NEVER) & (ledger.refused == NEVER)]
    found: list[dict[str, int | None]] = []
    for start, end in pairwise([*times, NEVER]):
        recent = start - _IN_FLIGHT_NS
        in_flight = int(((unanswered >= recent) & (unanswered < end)).sum())
        for consumer in history.with_role("consumer"):
            delivered = ledger.delivery_time[ledger.deliveries_to(consumer.number)]
            for loss in consumer.disconnected:
                if start <= loss.t < end:
                    first, last = np.searchsorted(delivered, [recent, loss.t])
                    in_flight += min(int(last - first), consumer.window)
        duplicated = int(((extra >= start) & (extra < end)).sum())
        found.append({"duplicated": duplicated, "in_flight": in_flight})
    return found
