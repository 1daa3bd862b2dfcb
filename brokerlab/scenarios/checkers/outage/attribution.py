"""Each fault's outage: which of the clients' waits were stalls, and which fault each is due to.

A wait is a stall if the client lost its connection or could not open one, or if it is much longer
than the waits of its host before any fault. It counts for the latest fault before it, and again for
each fault that comes while it lasts. A client's outage is its longest stall.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from brokerlab.scenarios.checkers.ledger import Ledger
from brokerlab.scenarios.checkers.outage.attempts import ROLE, attempt_waits
from brokerlab.scenarios.checkers.outage.connections import Successors
from brokerlab.scenarios.checkers.outage.consumers import Consumers
from brokerlab.scenarios.checkers.outage.publishers import publisher_waits
from brokerlab.scenarios.checkers.outage.refusals import Refusals
from brokerlab.scenarios.checkers.outage.reported import reported_waits
from brokerlab.scenarios.checkers.outage.waits import (
    STALL_FACTOR,
    STALL_FLOOR_NS,
    ClientWaits,
    Spans,
    earliest_onward,
    next_after,
    stall_threshold,
)
from brokerlab.scenarios.checkers.reach import cut_off
from brokerlab.scenarios.history import NEVER, Client, History, Ints, milliseconds
from brokerlab.scenarios.result import ClientOutages

Excused = Mapping[str, Sequence[tuple[int, int]]]
"""For each host, the spans of time in which its clients were owed no service."""

_LATE_STALL_NS = 150_000_000
"""Well after a fault, a shorter wait is more likely the machine's doing than the fault's."""
_LEAST_LOGINS = 3
_ENDLESS_NS = 1_000_000_000
"""A wait that is unanswered after this long was not just in flight when the client left."""


@dataclass
class Outage:
    """What one fault did to the clients."""

    clients: int = 0
    """How many are known to have wanted service during it or after it."""
    stalls: list[tuple[int, Client]] = field(default_factory=list)
    """Each stalled client's longest stall in nanoseconds, which is NEVER if it never ended."""
    interrupted: list[Client] = field(default_factory=list)
    """Clients that had not yet recovered when a later fault cut them off for good."""
    unsure: list[tuple[str, Client]] = field(default_factory=list)
    """Clients that never worked again and may not have wanted to, each after why."""

    @property
    def stranded(self) -> list[Client]:
        return [client for length, client in self.stalls if length == NEVER]

    @property
    def worst(self) -> Client | None:
        return max(self.stalls, key=lambda stall: stall[0])[1] if self.stalls else None

    @property
    def ms(self) -> float | None:
        """None if no client was there to measure it, or if one did not surely recover."""
        return None if self.unsure else self.longest_ms

    @property
    def longest_ms(self) -> float | None:
        """As `ms`, but among the clients whose outage is known."""
        return distribution["max"] if (distribution := self.distribution()) else None

    def distribution(self) -> ClientOutages | None:
        if not self.clients:
            return None
        lengths = np.zeros(self.clients, np.int64)
        lengths[: len(self.stalls)] = [length for length, _ in self.stalls]
        ranks = np.percentile(lengths, [50, 90, 99, 100], method="inverted_cdf")
        p50, p90, p99, longest = (milliseconds(ns) if ns < NEVER else None for ns in ranks)
        return ClientOutages(
            clients=self.clients, stalled=len(self.stalls), p50=p50, p90=p90, p99=p99, max=longest
        )


def outages(history: History, ledger: Ledger, excused: Excused) -> list[Outage]:
    """One for each fault."""
    if not history.faults:
        return []
    faults, cuts = _Faults(history), cut_off(history)
    found = [Outage() for _ in history.faults]
    present = np.zeros(len(found), np.int64)
    for (host, _), group in _waits_by_host_and_role(history, ledger).items():
        usual = _Usual(group, history.faults[0].t)
        exempt = [*excused.get(host, ()), (cuts.get(host, NEVER), NEVER)]
        owed = np.ones(len(found), np.bool_)
        for since, until in exempt:
            owed[bisect_left(faults.starts, since) : bisect_right(faults.starts, until)] = False
        for each in group:
            took_part = np.zeros(len(found), np.bool_)
            first = bisect_right(faults.ends, each.client.started)
            took_part[first : bisect_left(faults.starts, each.last_active)] = True
            longest: dict[int, tuple[int, bool]] = {}
            for number, length, was_cut_off in _stalls(each, usual, faults, exempt):
                longest[number] = max(longest.get(number, (0, False)), (length, was_cut_off))
            for number, (length, was_cut_off) in longest.items():
                if owed[number]:
                    took_part[number] = True
                    found[number].stalls.append((length, each.client))
                    if was_cut_off and length > _ENDLESS_NS:
                        found[number].interrupted.append(each.client)
            if each.unsure and all(length < NEVER for length, _ in longest.values()):
                number = bisect_right(faults.starts, each.unsure.since) - 1
                if number >= 0 and owed[number]:
                    took_part[number] = True
                    found[number].unsure.append((each.unsure.why, each.client))
            present += took_part & owed
    if _shows_outage(history):
        for outage, count in zip(found, present.tolist(), strict=True):
            outage.clients = count
    return found


def _shows_outage(history: History) -> bool:
    """Version 1 lacks failed attempts, the only sign of an outage of short connections."""
    return history.run.v > 1 or not any(
        client.wire and len(client.ended) - len(client.disconnected) > 2
        for client in history.clients.values()
    )


def _waits_by_host_and_role(
    history: History, ledger: Ledger
) -> dict[tuple[str, str], list[ClientWaits]]:
    successors = Successors(history)
    consumers = Consumers(history, ledger, successors)
    refusals, publishers = Refusals(history, ledger), history.with_role("publisher")
    waits = [publisher_waits(history, ledger, each, successors, refusals) for each in publishers]
    waits += map(consumers.waits, history.with_role("consumer"))
    waits += reported_waits(history, ledger)
    last_active: defaultdict[str, int] = defaultdict(int)
    for each in waits:
        if each.client.wire:
            last_active[each.client.host] = max(last_active[each.client.host], each.last_active)
    groups = defaultdict(list)
    for each in [*waits, *attempt_waits(history, last_active)]:
        if not each.client.excused:
            groups[each.client.host, each.client.role].append(each)
    return groups


class _Faults:
    """The span of time that each fault answers for. Faults that come together share theirs."""

    def __init__(self, history: History) -> None:
        self.starts = [fault.t for fault in history.faults]
        following = [*self.starts, NEVER]
        self.ends = [
            following[bisect_right(self.starts, fault.applied + STALL_FLOOR_NS)]
            for fault in history.faults
        ]
        heals = (history.healed(fault) for fault in history.faults)
        self.changes = sorted([*(fault.applied for fault in history.faults), *heals])
        """When any was applied or healed."""


class _Usual:
    """How long the clients of one host and role wait when nothing is wrong."""

    def __init__(self, group: Sequence[ClientWaits], first_fault: int) -> None:
        # A client's first wait may include the making of its queue.
        warm = Spans.gathered(each.waits.where(slice(1, None)) for each in group)
        quiet = warm.where(warm.until < first_fault)
        self.threshold = stall_threshold(quiet)
        if group[0].client.role == ROLE and len(quiet.since) < _LEAST_LOGINS:
            self.threshold = max(self.threshold, _LATE_STALL_NS)  # A login is many round trips.
        longest = int(STALL_FACTOR * quiet.lengths.max(initial=0))
        self.late_threshold = max(2 * self.threshold, longest, _LATE_STALL_NS)
        """For a wait that begins after the client has had service since the fault."""
        self.shared_stalls = Spans.of(())
        """When most waited and none had service. A lossy link stalls clients one at a time."""
        if len(group) > 1 and self.threshold > STALL_FLOOR_NS:
            order = np.argsort(warm.until, kind="stable")
            since, until = earliest_onward(warm.since[order]), warm.until[order]
            since[1:] = np.maximum(since[1:], until[:-1])
            shared = Spans(since, until)
            threshold = stall_threshold(shared.where(until < first_fault))
            waiting = np.searchsorted(warm.since, until) - np.arange(len(until))
            is_common = waiting > len(group) / 2
            self.shared_stalls = shared.where((shared.lengths > threshold) & is_common)


def _stalls(
    waits: ClientWaits, usual: _Usual, faults: _Faults, exempt: Sequence[tuple[int, int]]
) -> Iterator[tuple[int, int, bool]]:
    """A client's stalls, once for each fault that they count for.

    Each is the fault's index, the length from the fault on, and whether a cut of the host ended it.
    """
    breaks = Spans.of(waits.breaks)
    breaks = Spans(breaks.since, np.maximum.accumulate(breaks.until))
    all_waits = waits.waits
    # The first break that is not over when each wait begins.
    lost = np.append(breaks.since, NEVER)[np.searchsorted(breaks.until, all_waits.since, "right")]
    notable = (all_waits.lengths > STALL_FLOOR_NS) | (lost < all_waits.until)
    notable &= all_waits.until > faults.starts[0]
    for (since, until), lost_at in zip(
        all_waits.where(notable).pairs(), lost[notable].tolist(), strict=True
    ):
        if any(start <= since <= end for start, end in exempt):
            continue
        exempt_from = min((start for start, _ in exempt if start > since), default=NEVER)
        was_cut_off, until = exempt_from < until, min(until, exempt_from)
        was_lost = lost_at < until
        is_program = waits.client.wire or waits.client.command
        may_give_up = is_program and waits.client.role != "consumer"
        if until == NEVER and may_give_up and since < faults.starts[0] - _ENDLESS_NS:
            continue  # The program had given this up before any fault.

        at_change = _begins_at_change(waits.served, since, faults.changes, usual.threshold)
        threshold = usual.threshold if at_change else usual.late_threshold
        if until == NEVER and not was_lost:
            waited = waits.gave_up - since
            if waited <= (threshold if at_change else max(threshold, _ENDLESS_NS)):
                continue
        for number in range(bisect_right(faults.ends, since), bisect_left(faults.starts, until)):
            start, end = max(since, faults.starts[number]), min(until, faults.ends[number])
            shared = usual.shared_stalls.overlapping(start, end).lengths.max(initial=0)
            is_shared = shared > (STALL_FLOOR_NS if at_change else _LATE_STALL_NS)
            if lost_at < end or end - start > threshold or is_shared:
                yield number, NEVER if until == NEVER else until - start, was_cut_off


def _begins_at_change(served: Ints, since: int, changes: Sequence[int], slack: int) -> bool:
    """Whether a wait began at a fault or a heal, or with no service between that and itself."""
    index = bisect_right(changes, since + slack)
    return not index or bool(next_after(served, np.array([changes[index - 1] + slack])) > since)
