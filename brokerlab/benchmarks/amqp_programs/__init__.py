"""Whether the verdict is true of generated AMQP programs whose truth is known."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import mkdtemp

from pydantic import Field

from brokerlab.benchmarks.amqp_programs import trial
from brokerlab.benchmarks.amqp_programs.trial import Comparison
from brokerlab.benchmarks.shipped import say
from brokerlab.formats.documents import Model
from brokerlab.reports.page import Section
from brokerlab.reports.tables import Table

METHOD = (
    "Each program is drawn from its number: exchanges of every type, queues with TTLs, limits, "
    "retry loops and policies, and a mix of confirms, transactions, equal bodies, nacks, purges "
    "and binds that race with publishes. They run with pika against one RabbitMQ, 250 to a lab. "
    "Half lose messages: to a theft from a host that has no tap or, in every other lab, to the "
    "broker's restart. The truth is read from the broker, and routing is checked "
    "against its firehose."
)
_LABS = 4
COLUMNS = (
    *("programs", "with losses", "wrong pass", "wrong fail", "wrong count", "unknown"),
    "misrouted",
)


class Settings(Model):
    first: int = Field(default=0, ge=0)
    """The number of the first program."""


def run(out: Path, quick: bool, settings: Settings) -> list[Section]:
    size, rows = 20 if quick else 250, []
    everything: list[Comparison] = []
    unexpected = 0
    for number in range(2 if quick else _LABS):
        first = settings.first + number * size
        with_fault, numbers = number % 2 == 1, range(first, first + size)
        folder = Path(mkdtemp(prefix=f"lab-{number + 1}-", dir=out), "run")
        comparisons, result = trial.run(numbers, folder, with_fault=with_fault)
        counts = score(comparisons)
        say(f"lab {number + 1}: " + ", ".join(f"{n} {name}" for name, n in counts.items()))
        losses = "theft and a restart" if with_fault else "theft"
        rows.append([number + 1, losses, *counts.values(), result["messages"]["unexpected"]])
        everything += comparisons
        unexpected += result["messages"]["unexpected"] or 0
    rows.append(["all", "", *score(everything).values(), unexpected])
    tables = [Table("Verdicts", ["lab", "losses by", *COLUMNS, "unexpected"], rows)]
    if wrong := [list(map(str, each)) for each in everything if not is_exact(each)]:
        tables.append(Table("Disagreements", list(Comparison._fields), wrong))
    missed = failure(everything, unexpected)
    return [Section("Generated AMQP programs", METHOD, tables=tables, failure=missed)]


def failure(comparisons: Sequence[Comparison], unexpected: int) -> str:
    """What was wrong, or nothing. Under 1% of the programs may be unknown, and one always may."""
    counts = score(comparisons)
    wrong = {name: counts[name] for name in COLUMNS if name.startswith(("wrong", "misrouted"))}
    wrong["unexpected"] = unexpected
    if counts["unknown"] >= max(len(comparisons) / 100, 2):
        wrong["unknown"] = counts["unknown"]
    return ", ".join(f"{count} {name}" for name, count in wrong.items() if count)


def is_exact(each: Comparison) -> bool:
    return each.found_lost == each.truly_lost and not each.unknown and not each.misrouted


def score(comparisons: Sequence[Comparison]) -> dict[str, int]:
    """How many programs belong in each of COLUMNS."""
    known = [each for each in comparisons if not each.unknown]
    counts = [
        len(comparisons),
        sum(bool(each.truly_lost) for each in comparisons),
        sum(bool(each.truly_lost) and not each.found_lost for each in known),
        sum(bool(each.found_lost) and not each.truly_lost for each in comparisons),
        sum(each.found_lost != each.truly_lost for each in known),
        len(comparisons) - len(known),
        sum(bool(each.misrouted) for each in comparisons),
    ]
    return dict(zip(COLUMNS, counts, strict=True))
