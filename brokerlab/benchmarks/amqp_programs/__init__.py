"""Whether the verdict is true of generated AMQP programs whose truth is known."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import mkdtemp

from brokerlab.benchmarks.amqp_programs import trial
from brokerlab.benchmarks.amqp_programs.trial import Comparison
from brokerlab.benchmarks.shipped import say
from brokerlab.reports.page import Section
from brokerlab.reports.tables import Table

METHOD = (
    "Each program is drawn from its number: exchanges of every type, queues with TTLs, limits, "
    "retry loops and policies, and a mix of confirms, transactions, equal bodies, nacks, purges "
    "and binds that race with publishes. They run with pika against one RabbitMQ, 250 to a lab. "
    "Half lose messages: to a theft from a host that has no tap or, in every other lab, to the "
    "broker's death. The truth is read from the broker, and routing is checked "
    "against its firehose."
)
_LABS = 4
COLUMNS = (
    *("programs", "with losses", "wrong pass", "wrong fail", "wrong count", "unknown"),
    "misrouted",
)


def run(out: Path, quick: bool) -> list[Section]:
    size, rows, wrong = 20 if quick else 250, [], []
    for number in range(2 if quick else _LABS):
        with_fault, numbers = number % 2 == 1, range(number * size, (number + 1) * size)
        folder = Path(mkdtemp(prefix=f"lab-{number + 1}-", dir=out), "run")
        comparisons, result = trial.run(numbers, folder, with_fault=with_fault)
        counts = score(comparisons)
        say(f"lab {number + 1}: " + ", ".join(f"{n} {name}" for name, n in counts.items()))
        losses = "theft and a kill" if with_fault else "theft"
        rows.append([number + 1, losses, *counts.values(), result["messages"]["unexpected"]])
        wrong += [list(map(str, each)) for each in comparisons if not is_exact(each)]
    tables = [Table("Verdicts", ["lab", "losses by", *COLUMNS, "unexpected"], rows)]
    if wrong:
        tables.append(Table("Disagreements", list(Comparison._fields), wrong))
    return [Section("Generated AMQP programs", METHOD, tables=tables)]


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
