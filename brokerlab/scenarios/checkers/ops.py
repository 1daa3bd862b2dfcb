"""The checker of the lines that programs append to $BROKERLAB_OPS, and their metrics."""

from collections.abc import Iterator

from brokerlab.formats.events.ops import MetricReported, OpsRejected, OpsReported, log_name
from brokerlab.scenarios.checkers.evidence import Evidence
from brokerlab.scenarios.checkers.fates.programs import unusable_lines
from brokerlab.scenarios.checkers.findings import Finding, unknown, warning
from brokerlab.scenarios.history import History


def metrics(history: History) -> dict[str, int | float]:
    """The last value of each."""
    in_order = sorted(history.events(MetricReported), key=lambda event: event.t)
    return {event.name: event.value for event in in_order}


def has_lines(evidence: Evidence) -> bool:
    return any(evidence.history.events(kind) for kind in (OpsReported, MetricReported, OpsRejected))


def check_lines(evidence: Evidence) -> Iterator[Finding]:
    unusable = unusable_lines(evidence.history)
    for line in evidence.history.events(OpsRejected):
        place = f"logs/{log_name(line.command)}" + (f", line {line.line}" if line.line else "")
        if line in unusable:
            yield unknown(f"$BROKERLAB_OPS ({place}): {line.cause}")
        else:
            yield warning(f"$BROKERLAB_OPS ({place}): {line.command} was stopped in mid-line")
    if evidence.history.faults:
        for command in sorted(evidence.ledger.programs.buffered):
            yield warning(
                f"the lines of {command} came many at a time, so its outage is not measured. "
                "Flush $BROKERLAB_OPS after each line, or give `t`"
            )
