"""The checkers of the bounds on counts of messages, and of whether those could be counted."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from brokerlab.formats.events.verdict import LoopbackUsed
from brokerlab.scenarios.checkers.evidence import Evidence
from brokerlab.scenarios.checkers.fates.account import Fate
from brokerlab.scenarios.checkers.findings import Finding, failure, unknown
from brokerlab.scenarios.checkers.losses import explanation
from brokerlab.scenarios.history import NEVER
from brokerlab.scenarios.model.expect import NEEDS, ZERO_BY_DEFAULT


class Meaning(NamedTuple):
    excess: str
    """What the counted messages are."""
    traffic: tuple[str, ...]
    """The counts of which one must be above 0 for this count to say anything."""
    lack: str
    """What is missing when none is."""


_NO_DELIVERY = "no consumer got a message"
MEANINGS = {
    "lost": Meaning("confirmed and never received", ("confirmed",), "no publish was confirmed"),
    "vanished": Meaning(
        "published without confirms and never seen again", ("sent",), "nothing was published"
    ),
    "missed": Meaning(
        "published while a fault kept a clean session away", ("sent",), "nothing was published"
    ),
    "unexpected": Meaning(
        "received that nobody sent, or altered",
        ("sent", "received", "unexpected"),
        "nothing was published or delivered",
    ),
    "duplicated": Meaning("delivered again", ("delivered",), _NO_DELIVERY),
    "reordered": Meaning("delivered out of order", ("delivered",), _NO_DELIVERY),
}


def in_force(name: str, evidence: Evidence) -> bool:
    return evidence.history.complete and evidence.bound(name) < math.inf


def check(name: str, evidence: Evidence) -> Iterator[Finding]:
    count, bound, meaning = evidence.count(name), evidence.bound(name), MEANINGS[name]
    if count is not None and count > bound:
        yield failure(describe(name, evidence, f"expected at most {bound:,}"))
    elif evidence.ledger.is_blind:
        yield from check_observed(evidence)
    elif not any(_traffic(evidence, kind) for kind in meaning.traffic):
        yield unknown(
            f"{name}: not measured, since {meaning.lack}. Check that the workloads do their work "
            f"through $BROKERLAB_URL or report it in $BROKERLAB_OPS, or drop `{name}` from `expect`"
        )
    elif (count is None or count + _undecided(name, evidence) > bound) and doubts(evidence):
        yield from check_observed(evidence)
    elif count is not None and count + _undecided(name, evidence) > bound:
        yield unknown(
            f"{name}: the fate of some messages is unknown, so it may be over {bound:,}. "
            "The warnings say why"
        )
    elif count is None:
        yield unknown(
            f"{name}: this run's history cannot show it. Run it again with {NEEDS[name]}, "
            f"or write `expect: {{{name}: any}}`"
        )


def describe(name: str, evidence: Evidence, remark: str) -> str:
    """What a count above 0 stands for. For `lost`, also how that came about."""
    text = f"{name}: {evidence.count(name):,} {MEANINGS[name].excess}; {remark}"
    groups = evidence.measured["losses"]
    return f"{text}. {explanation(groups)}" if name == "lost" and groups else text


def _undecided(name: str, evidence: Evidence) -> int:
    """How many messages of unknown fate could add to a count."""
    ledger = evidence.ledger
    confirmed = ledger.confirmed < NEVER
    among = {"lost": confirmed, "vanished": ~confirmed, "missed": ledger.sent < NEVER}
    return int((ledger.has_fate(Fate.UNKNOWN) & among[name]).sum()) if name in among else 0


def _traffic(evidence: Evidence, kind: str) -> int | None:
    return len(evidence.ledger.delivery_time) if kind == "delivered" else evidence.count(kind)


def needs_observation(evidence: Evidence) -> bool:
    """Whether any bound rests on the messages. Unread traffic may have put a default in force."""
    if not evidence.history.complete:
        return False
    if any(evidence.is_written(name) for name in NEEDS):
        return True
    has_traffic = bool(evidence.count("confirmed") or doubts(evidence))
    return has_traffic and any(name not in evidence.expect for name in ZERO_BY_DEFAULT)


def check_observed(evidence: Evidence) -> Iterator[Finding]:
    return map(unknown, doubts(evidence))


def doubts(evidence: Evidence) -> list[str]:
    """Why the counts of messages may be wrong."""
    if any((evidence.count(name) or 0) > evidence.bound(name) for name in ("lost", "unexpected")):
        return evidence.ledger.doubts  # The run fails, and a warning names any unseen program.
    return [*evidence.ledger.doubts, *unseen_programs(evidence)]


def unseen_programs(evidence: Evidence) -> list[str]:
    return [
        f"a command on {event.host} connected to that host's own server, unseen by the tap, "
        "so what it took counts as lost and what it sent as unexpected. Run it on a client host"
        for event in evidence.history.events(LoopbackUsed)
    ]
