"""`brokerlab.run` and `brokerlab.sweep`: the two commands as functions.

Every run is in another process, so the caller may have threads and an event loop.
"""

import json
import os
import re
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from brokerlab.experiments import sweep_summary
from brokerlab.experiments.run_processes import run_in_child
from brokerlab.experiments.sweep import Sweep
from brokerlab.experiments.variants import combinations
from brokerlab.formats import documents
from brokerlab.formats.errors import BadInput, CannotRun
from brokerlab.scenarios import folder
from brokerlab.systems.table import load_scenario

_PLAIN_WORD = re.compile(r"(?!null$)\w[\w./%+-]*(:\w+)?", re.IGNORECASE)

_one_thread = threading.Lock()
"""Loading users' code, and drawing, both use the whole process's state."""


class RunResult(dict[str, Any]):
    """A run's result.json."""

    folder: Path


class SweepRows(list[dict[str, Any]]):
    """The rows of a sweep's runs.csv, with numbers as numbers."""

    folder: Path


def run(
    file: str | os.PathLike[str],
    set: Mapping[str, object] | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    report: bool = True,
) -> RunResult:
    """Run a scenario. A run that fails returns too; one that cannot run raises BrokerlabError."""
    overrides = _overrides(set)
    with _one_thread:
        name = load_scenario(Path(file), overrides).name
    path = (folder.default_path(name) if out is None else Path(out)).absolute()
    result = RunResult(run_in_child(Path(file), path, overrides, report=report))
    result.folder = path
    return result


def sweep(
    file: str | os.PathLike[str],
    vary: Mapping[str, Iterable[object]] | None = None,
    seeds: int = 1,
    *,
    set: Mapping[str, object] | None = None,
    out: str | os.PathLike[str] | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
    measures: Sequence[str] = (),
    progress: Callable[[str], None] = lambda line: None,
) -> SweepRows:
    """Run or resume a sweep. Raises BrokerlabError if any run is left without a verdict."""
    for name, count in ("seeds", seeds), ("jobs", jobs):
        if not (isinstance(count, int) and count > 0):
            raise BadInput(f"sweep(): {name}: give a whole number above 0, not {count!r}")
    axes = [(key, _values(key, values)) for key, values in _mapping("vary", vary).items()]
    with _one_thread:
        path = None if out is None else Path(out)
        experiment = Sweep(Path(file), combinations(axes), seeds, path, _overrides(set))
    experiment.run(progress, jobs, scheduler)
    with _one_thread:
        sweep_summary.write(experiment, measures)
    if gaps := experiment.gaps():
        raise CannotRun(gaps)
    table = sweep_summary.runs_table(experiment)
    rows = SweepRows(dict(zip(table.header, row, strict=True)) for row in table.rows)
    rows.folder = experiment.out.absolute()
    for key, _ in experiment.variants[0].labels:
        typed = {label: _typed(label) for label in {row[key] for row in rows}}
        for row in rows:
            row[key] = typed[row[key]]
    return rows


def _mapping(name: str, given: object) -> Mapping[str, Any]:
    if given is not None and not isinstance(given, Mapping):
        raise BadInput(f"{name}: give a dict whose keys are like 'topology.sensors'")
    return given or {}


def _overrides(settings: object) -> list[str]:
    return [f"{key}={_written(key, value)}" for key, value in _mapping("set", settings).items()]


def _values(key: str, values: object) -> list[str]:
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise BadInput(f"vary: {key}: give a list of values, not {values!r}")
    return [_written(key, value) for value in values]


def _written(key: str, value: object) -> str:
    """A Python value as `--set` takes it."""

    def as_json(other: Any) -> object:
        if isinstance(other, os.PathLike):
            return str(Path(other).absolute())
        if hasattr(other, "tolist"):  # NumPy's numbers and arrays
            return other.tolist()
        raise BadInput(f"{key}: a scenario file cannot hold {other!r}")

    if isinstance(value, str) and _PLAIN_WORD.fullmatch(value) and _typed(value) == value:
        return str(value)
    return json.dumps(value, ensure_ascii=False, default=as_json)


def _typed(label: str) -> object:
    value = documents.plain(documents.parse(label, "vary").data)
    return value if isinstance(value, str | int | float) else label
