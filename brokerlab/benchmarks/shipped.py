"""How a benchmark sweeps one of the scenario files in examples/benchmarks."""

import contextlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from pathlib import Path

from brokerlab.experiments import sweep_summary
from brokerlab.experiments.sweep import Sweep
from brokerlab.experiments.variants import Variant
from brokerlab.formats.errors import CannotRun
from brokerlab.scenarios.result import Result, count
from brokerlab.testbed.examples import EXAMPLES

SCENARIOS = EXAMPLES / "benchmarks"

SCHEDULER: ContextVar[str | None] = ContextVar("scheduler", default=None)
"""The Dask cluster on which the present benchmark's sweeps run."""


@contextlib.contextmanager
def spread_over(scheduler: str | None) -> Iterator[None]:
    token = SCHEDULER.set(scheduler)
    try:
        yield
    finally:
        SCHEDULER.reset(token)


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
    scheduler = SCHEDULER.get()
    cells = experiment.run(say, jobs if scheduler is None else 1, scheduler)
    sweep_summary.write(experiment, figures=False)
    if gaps := experiment.gaps():
        raise CannotRun(f"{gaps}\nThe same command tries it again.")
    return {
        variant.name: [r for cell in cells if cell.variant == variant and (r := cell.result)]
        for variant in named
    }


def not_passed(runs: Sequence[Result]) -> int:
    """How many runs failed, or could not be judged."""
    return sum(run["verdict"] != "pass" for run in runs)


def total(runs: Sequence[Result], name: str) -> int | None:
    """The sum of a figure under `messages`. None, if any run did not measure it."""
    counts = [count(run, name) for run in runs]
    return None if None in counts else sum(filter(None, counts))
