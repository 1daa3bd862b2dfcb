"""The checkers of whether a run was carried out as its scenario says."""

from collections.abc import Iterator

from brokerlab.formats.events.log import WarningEvent
from brokerlab.formats.events.run import CommandEnded, FaultMissed, Problem, RunAborted
from brokerlab.formats.events.verdict import PolicyFailed
from brokerlab.scenarios.checkers.evidence import Evidence
from brokerlab.scenarios.checkers.findings import Finding, failure, unknown
from brokerlab.scenarios.checkers.reach import cut_off
from brokerlab.scenarios.checkers.wording import name_clients
from brokerlab.scenarios.history import NEVER, Client, History

_POLICY_WARNING = "the policy failed, so least-connections stood in: "
"""How a history of version 1 records a PolicyFailed."""


def check_run(evidence: Evidence) -> Iterator[Finding]:
    history = evidence.history
    for problem in history.events(Problem):
        yield failure(problem.text)
    for missed in history.events(FaultMissed):
        yield unknown(
            f"{missed.do} of {missed.target} never fired: no `{missed.after}` event came between "
            f"{missed.at_s:g} s and the end of the load"
        )
    for aborted in history.events(RunAborted):
        # Any other code is Ctrl-C's or the machine's, which says nothing of what was under test.
        yield failure(aborted.text) if aborted.exit_code == 1 else unknown(aborted.text)
    if not history.complete and not history.events(RunAborted):
        yield unknown("the run was cut short: its history has no end. Run it again")
    for cause in _policy_errors(history)[:1]:
        yield failure(f"the policy failed, so least-connections was measured instead: {cause}")


def _policy_errors(history: History) -> list[str]:
    return [event.cause for event in history.events(PolicyFailed)] + [
        event.text.removeprefix(_POLICY_WARNING)
        for event in history.events(WarningEvent)
        if event.text.startswith(_POLICY_WARNING)
    ]


def has_commands(evidence: Evidence) -> bool:
    return bool(evidence.history.events(CommandEnded))


def check_commands(evidence: Evidence) -> Iterator[Finding]:
    for command in evidence.history.events(CommandEnded):
        code = command.code
        if command.is_as_expected:
            continue
        if code is None:
            what = "was still running when `duration` was up"
        else:
            what = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
            if command.background:
                what += ", but a background command must stay up"
        yield failure(f"{command.name} {what}; see logs/{command.name}.log")


def _built_in(history: History) -> list[Client]:
    return [client for client in history.with_role("publisher", "consumer") if not client.wire]


def has_built_in_clients(evidence: Evidence) -> bool:
    return evidence.history.complete and bool(_built_in(evidence.history))


def check_built_in_clients(evidence: Evidence) -> Iterator[Finding]:
    """They have no exit code to say that they could not do their work."""
    ledger, clients = evidence.ledger, _built_in(evidence.history)
    publishers = [each for each in clients if each.role == "publisher" and each.confirming]
    confirms = (ledger.confirmed[ledger.messages_of(each.number)] for each in publishers)
    if publishers and not any((times < NEVER).any() for times in confirms):
        yield failure("the publishers had no message confirmed")
    isolated = cut_off(evidence.history)
    shut_out = [
        client
        for client in clients
        if client.failed_connects and not client.connected and client.host not in isolated
    ]
    if shut_out:
        cause = shut_out[0].failed_connects[-1].cause
        yield failure(f"{name_clients(shut_out)} never connected: {cause}")
