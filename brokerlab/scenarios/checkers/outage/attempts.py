"""When a host's programs waited to log in, or for the answer to a request such as a declare."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from brokerlab.formats.events.clients import Answered, AttemptFailed
from brokerlab.scenarios.checkers.outage.waits import (
    Break,
    ClientWaits,
    Spans,
    next_after,
    waits_between_services,
)
from brokerlab.scenarios.history import NEVER, Client, History, Ints

ROLE = "connection"
"""That of the client that stands for all of a host's attempts."""

_LEAST_BEATS = 3
_LOGIN_NS = 500_000_000


def attempt_waits(history: History, last_active: dict[str, int]) -> Iterator[ClientWaits]:
    """One for each host whose programs connected, or tried. The wire cannot tell them apart."""
    answers: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
    failures: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
    for answer in history.events(Answered):
        answers[answer.host].append((answer.started, answer.t))
    for failure in history.events(AttemptFailed):
        failures[failure.host].append((failure.started, failure.t))
    for number, host in enumerate(sorted({*answers, *failures}), 1):
        answered, failed = Spans.of(answers[host]), Spans.of(failures[host])
        back = _after_failures(history, answered, failed, last_active.get(host, 0))
        since, until = np.r_[answered.since, failed.since], np.r_[answered.until, back]
        waits = waits_between_services(since, until, np.isin(until, answered.until))
        client = Client(-number, ROLE, host, "", NEVER, int(since.min()), wire=True)
        breaks = [Break(*pair) for pair in Spans(failed.since, back).pairs()]
        yield ClientWaits(client, waits, breaks, np.sort(answered.until), last_active=0)


def _after_failures(history: History, answered: Spans, failed: Spans, last_active: int) -> Ints:
    """For each failed attempt, when the program got in, failed again or stopped wanting to."""
    got_in = next_after(np.sort(answered.until), failed.until)
    if not len(got_in):
        return got_in
    attempts = np.sort(np.r_[answered.since, failed.since])
    retried = next_after(attempts, failed.until)
    next_failure = next_after(failed.since, failed.until)
    # A program that stopped trying and went on working did not need that connection.
    did_without = (got_in == NEVER) & (last_active > failed.until.max())
    # A program that connects on a beat, as for each message, is idle until its next beat.
    beats = np.diff(answered.since[answered.since < history.faults[0].t])
    if len(beats) >= _LEAST_BEATS:
        beat = float(np.median(beats))
        did_without |= (next_failure > got_in) & (abs(retried - failed.since - beat) < beat / 2)
    # A program that the run's end stops in the middle of a login has not failed.
    at_end = (failed.until >= history.stop) & (failed.since >= history.stop - _LOGIN_NS)
    if at_end[got_in == NEVER].all():
        did_without |= at_end
    return np.where(did_without, failed.until, np.minimum(got_in, next_failure))
