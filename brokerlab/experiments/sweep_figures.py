"""A sweep's figures for a paper: lines along each numeric axis, and distributions of times."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from brokerlab.experiments import numeric_axes
from brokerlab.experiments.cells import Cell, SweepRuns
from brokerlab.experiments.estimates import CONFIDENCE, Estimate
from brokerlab.experiments.sweep_folder import FIGURES
from brokerlab.experiments.variants import Variant
from brokerlab.formats.documents import suggestion
from brokerlab.formats.errors import BadInput
from brokerlab.reports import tables, times
from brokerlab.reports.page import Section
from brokerlab.reports.paper import column, distributions, lines
from brokerlab.scenarios.run_folder import Run
from brokerlab.systems.table import CHECKERS, REPORTS

MAX_SEEDS_READ = 30
"""A distribution pools so many runs of each variant, since it must read their whole histories."""
_MAX_VARIANTS_READ = 24
_LINES = "Medians over seeds, in their confidence bands."
_DISTRIBUTIONS = f"Pooled over the first {MAX_SEEDS_READ} seeds at most."

_Runs = dict[Variant, list[Cell]]


def write(sweep: SweepRuns, measures: Sequence[str] = ()) -> list[Section]:
    """Write figures/, and return them for the page. `measures` are drawn beside the main ones."""
    runs: _Runs = {variant: [] for variant in sweep.variants}
    for cell in sweep.cells:
        if cell.outcome and cell.outcome.is_pooled:
            runs[cell.variant].append(cell)
    sections: list[Section] = []
    with column.style():
        for note, drawn in (_LINES, _lines(sweep, runs, measures)), (_DISTRIBUTIONS, _times(runs)):
            for exhibit in drawn:
                text = f"{note} The files are {FIGURES}/{exhibit.name}.pdf, .svg and .csv."
                svgs = column.save(exhibit, sweep.out / FIGURES)
                sections += (Section(exhibit.numbers.title, text, s, is_narrow=True) for s in svgs)
    return sections


def _lines(sweep: SweepRuns, runs: _Runs, asked: Sequence[str]) -> Iterator[column.Exhibit]:
    keys = dict.fromkeys(key for cells in runs.values() for cell in cells for key in cell.figures)
    axes = list(numeric_axes.find(sweep.variants))
    for key in asked:
        if key not in keys:
            raise BadInput(f"--measure {key}: no run measured it; {suggestion(key, keys)}")
        if not axes:
            raise BadInput(f"--measure {key}: the sweep has no axis of numbers to draw it along")
    headlines, taken = tables.headlines(REPORTS, keys), set[str]()
    for axis in axes:
        for key in keys:
            name = _file_name(f"{key}-by-{axis.key}", taken)
            # One that was asked for before is drawn again, so that no figure is out of date.
            if key in headlines or key in asked or (sweep.out / FIGURES / f"{name}.csv").exists():
                series = {
                    label: [_point(x, runs[variant], key) for x, variant in points]
                    for label, points in axis.series.items()
                }
                yield lines.exhibit(name, axis.label, headlines.get(key, key), series)


def _file_name(text: str, taken: set[str]) -> str:
    """With no dot, which LaTeX's `includegraphics` would take for the start of the suffix."""
    name = re.sub(r"[^\w-]+", "-", text, flags=re.ASCII).strip("-")[:200]
    while name.lower() in taken:
        name += "_"
    taken.add(name.lower())
    return name


def _point(x: float, cells: list[Cell], key: str) -> lines.Point:
    """With too few seeds for the usual interval, the band is their range, which is less sure."""
    values = [value for cell in cells if (value := cell.figures.get(key)) is not None]
    count, estimate = len(values), Estimate.of(values)
    if estimate.low is not None:
        return lines.Point(x, count, estimate.median, estimate.low, estimate.high, CONFIDENCE)
    if count > 1:
        return lines.Point(x, count, estimate.median, min(values), max(values), 1 - 2 / 2**count)
    return lines.Point(x, count, estimate.median, None, None, None)


def _times(runs: _Runs) -> Iterator[column.Exhibit]:
    if len(runs) > _MAX_VARIANTS_READ:
        return
    names = [numeric_axes.series_name(variant.labels) for variant in runs]
    if len(set(names)) < len(names):
        names = [variant.name for variant in runs]
    groups: dict[str, dict[str, distributions.Distribution]] = {}
    for name, cells in zip(names, runs.values(), strict=True):
        for cell in cells[:MAX_SEEDS_READ]:
            if not (cell.path / "history.jsonl").exists():  # A user may have freed the space.
                continue
            for label, values in times.of_run(Run.read(cell.path, CHECKERS), REPORTS).items():
                groups.setdefault(label, defaultdict(distributions.Distribution))[name].add(values)
    yield from distributions.exhibits(groups)
