"""How a benchmark sweeps one of the scenario files in examples/benchmarks."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from brokerlab.experiments import sweep_summary
from brokerlab.experiments.sweep import Sweep
from brokerlab.experiments.variants import Variant
from brokerlab.formats.errors import CannotRun
from brokerlab.scenarios.result import Result, count
from brokerlab.testbed.examples import EXAMPLES

SCENARIOS = EXAMPLES / "benchmarks"


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def sweep(
    file: str | Path,
    variants: Mapping[str, Sequence[str]],
    out: Path,
    *,
    seeds: int = 1,
    overrides: Sequence[str] = (),
    jobs: int = 1,
) -> dict[str, list[Result]]:
    """Each variant's results, by seed, failed runs included. Its values are as `--set` takes them.

    `out` becomes an ordinary sweep folder, and is resumed if it is one already.
    """
    named = [Variant(name, tuple(settings)) for name, settings in variants.items()]
    experiment = Sweep(SCENARIOS / file, named, seeds, out, overrides)
    cells = experiment.run(say, jobs)
    sweep_summary.write(experiment)
    if broken := next((cell for cell in cells if not cell.result), None):
        cause = broken.error or "it is under way"
        raise CannotRun(f"{broken.path}: {cause}\nThe same command tries it again.")
    return {
        variant.name: [cell.result for cell in cells if cell.variant == variant and cell.result]
        for variant in named
    }


def not_passed(runs: Sequence[Result]) -> int:
    """How many runs failed, or could not be judged."""
    return sum(run["verdict"] != "pass" for run in runs)


def total(runs: Sequence[Result], name: str) -> int | None:
    """The sum of a figure under `messages`. None, if any run did not measure it."""
    counts = [count(run, name) for run in runs]
    return None if None in counts else sum(filter(None, counts))
