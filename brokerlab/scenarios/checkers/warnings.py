"""What the user should know of a run, and that leaves its verdict as it is."""

from collections.abc import Iterator

from brokerlab.formats.events.clients import Answered, AttemptFailed
from brokerlab.formats.events.log import WarningEvent
from brokerlab.scenarios.checkers import bounds, recovery
from brokerlab.scenarios.checkers.evidence import Evidence
from brokerlab.scenarios.checkers.reach import cut_off
from brokerlab.scenarios.history import History


def warnings(evidence: Evidence) -> Iterator[str]:
    history = evidence.history
    for event in history.events(WarningEvent):
        yield event.text
    yield from _unprovoked_disconnections(history)
    yield from _never_logged_in(history)
    if history.faults:
        hosts = {client.host for client in evidence.ledger.clients.values()}
        for host in sorted(hosts & cut_off(history).keys()):
            yield f"{host} was cut off for good, so its clients count only until then"
    yield from evidence.ledger.warnings
    if history.complete:
        yield from _unbounded(evidence)


def _unprovoked_disconnections(history: History) -> Iterator[str]:
    first_fault = min((fault.t for fault in history.faults), default=history.stop)
    for client in history.with_role("publisher", "consumer"):
        for event in client.disconnected:
            if event.t < first_fault and not client.wire:
                yield f"{client} lost its connection with no fault to blame: {event.cause}"


def _never_logged_in(history: History) -> Iterator[str]:
    failed = {event.host for event in history.events(AttemptFailed)}
    for host in sorted(failed - {event.host for event in history.events(Answered)}):
        yield f"a program on {host} tried to log in to the cluster, and never did"


def _unbounded(evidence: Evidence) -> Iterator[str]:
    """What would have kept the run from passing, had its bounds been tighter."""
    if not recovery.is_required(evidence) and not recovery.is_bounded(evidence):
        yield from recovery.stranded_clients(evidence)
        yield from (finding.text for finding in recovery.undecided(evidence))
    for name in "lost", "vanished", "missed", "unexpected":
        if 0 < (evidence.count(name) or 0) <= evidence.bound(name):
            yield bounds.describe(name, evidence, f"`expect: {{{name}: 0}}` would fail the run")
    if not bounds.needs_observation(evidence):
        yield from bounds.doubts(evidence)
    yield from (
        text for text in bounds.unseen_programs(evidence) if text not in bounds.doubts(evidence)
    )
