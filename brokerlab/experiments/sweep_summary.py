"""What a sweep found: a row for each run, and medians and paired differences for each variant."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple
from typing import NamedTuple

from brokerlab.experiments import sweep_figures
from brokerlab.experiments.cells import Cell, Figures, SweepRuns
from brokerlab.experiments.estimates import Estimate
from brokerlab.experiments.sweep_folder import TABLES
from brokerlab.formats import files
from brokerlab.reports import drawing, tables
from brokerlab.reports.dots import dot_plot
from brokerlab.reports.page import Page, Section
from brokerlab.reports.paper import latex
from brokerlab.reports.tables import Table
from brokerlab.systems.table import REPORTS

METHOD = (
    "Medians over seeds, failed runs included. An outage or a handover that never ended counts as "
    "endless. A run whose verdict is unknown, one that was cut short, and a figure that was not "
    "measured are left out, and counted. Differences are from the first variant, paired by seed. "
    "Brackets hold 95% confidence intervals from order statistics, which take at least 6 seeds."
)

_SUMMARY_COLUMNS = (
    *("figure", "variant", "runs", "median", "low", "high"),
    *("pairs", "difference", "difference_low", "difference_high", "unmeasured", "endless"),
)
_OUTCOMES = ("pass", "fail", "unknown", "error", "not run")


class _Row(NamedTuple):
    """One figure of one variant."""

    own: Estimate
    difference: Estimate
    unmeasured: int
    """The runs that have a verdict, and no value to pool."""
    endless: int


def write(sweep: SweepRuns, measures: Sequence[str] = (), *, figures: bool = True) -> list[Table]:
    """Write the CSV files, the page, and the tables and figures for a paper.

    Returns the tables to show. `measures` get figures beside the main ones.
    """
    by_variant: dict[str, list[Cell]] = {variant.name: [] for variant in sweep.variants}
    for cell in sweep.cells:
        by_variant[cell.variant.name].append(cell)
    pooled = {
        name: {cell.seed: _pooled(cell) for cell in cells if cell.outcome}
        for name, cells in by_variant.items()
    }
    keys = _keys(sweep)
    baseline = next(iter(pooled.values()))
    rows = {(key, name): _row(key, own, baseline) for key in keys for name, own in pooled.items()}

    shown = [_outcomes(by_variant), _medians(rows, list(by_variant))]
    with drawing.house_style():
        groups = {name: list(seeds.values()) for name, seeds in pooled.items()}
        svg = drawing.svg_of(dot_plot(groups, REPORTS))
    files.write_file(sweep.out / "runs.csv", runs_table(sweep).csv())
    exhibits = sweep_figures.write(sweep, measures) if figures else []
    page = Page(
        f"Sweep of {sweep.name}",
        [
            Section("Each run", "A dot is a run, and a bar the median.", svg),
            Section("Summary", METHOD, tables=shown),
            *exhibits,
        ],
    )
    summary = [
        [*names, *astuple(row.own), *astuple(row.difference), row.unmeasured, row.endless]
        for names, row in rows.items()
    ]
    for table in shown:
        path = files.make_subfolder(sweep.out / TABLES) / table.title.lower()
        files.write_file(path.with_suffix(".tex"), latex.tabular(table))
        files.write_file(path.with_suffix(".csv"), table.csv())
    files.write_file(sweep.out / "summary.csv", Table("Summary", _SUMMARY_COLUMNS, summary).csv())
    files.write_file(sweep.out / "report.html", page.html())
    if svg:
        files.write_file(sweep.out / "summary.svg", svg)
    return shown


def _pooled(cell: Cell) -> Figures:
    return cell.figures if cell.outcome and cell.outcome.is_pooled else {}


def _row(key: str, own: dict[int, Figures], baseline: dict[int, Figures]) -> _Row:
    def measured(runs: dict[int, Figures]) -> dict[int, float]:
        return {seed: value for seed, run in runs.items() if (value := run.get(key)) is not None}

    values = measured(own)
    others = {} if own is baseline else measured(baseline)
    # Two endless values are a tie.
    differences = [
        0 if value == others[seed] else float(f"{value - others[seed]:.10g}")
        for seed, value in values.items()
        if seed in others
    ]
    return _Row(
        Estimate.of(list(values.values())),
        Estimate.of(differences),
        unmeasured=len(own) - len(values),
        endless=sum(value == math.inf for value in values.values()),
    )


def _medians(rows: dict[tuple[str, str], _Row], names: list[str]) -> Table:
    lines = []
    for key, label in tables.headlines(REPORTS, (key for key, _ in rows)).items():
        for name in names:
            if row := rows.get((key, name)):
                measured = f"{row.own.count} of {row.own.count + row.unmeasured}"
                lines.append([label, name, str(row.own), str(row.difference), measured])
    header = ["figure", "variant", "median", "difference", "runs measured"]
    return Table("Medians", header, lines, labels=2)


def _outcome(cell: Cell) -> str:
    if cell.outcome:
        return cell.outcome.verdict
    return "error" if cell.error else "not run"


def _outcomes(by_variant: dict[str, list[Cell]]) -> Table:
    rows = []
    for name, cells in by_variant.items():
        counts = Counter(map(_outcome, cells))
        never = sum(bool(cell.figures.get("never_recovered")) for cell in cells)
        rows.append([name, *(counts[outcome] for outcome in _OUTCOMES), never])
    return Table("Runs", ["variant", *_OUTCOMES, "never recovered"], rows)


def _keys(sweep: SweepRuns) -> list[str]:
    """Of the figures that any run measured."""
    return list(dict.fromkeys(key for cell in sweep.cells for key in cell.figures))


def runs_table(sweep: SweepRuns) -> Table:
    keys = _keys(sweep)
    axes = list(dict.fromkeys(key for variant in sweep.variants for key, _ in variant.labels))
    rows = []
    for cell in sweep.cells:
        figures = cell.figures
        rows.append(
            [
                cell.variant.name,
                *map(dict(cell.variant.labels).get, axes),
                cell.seed,
                _outcome(cell),
                *map(figures.get, keys),
                cell.outcome.reasons if cell.outcome else "",
                str(cell.path.relative_to(sweep.out)),
            ]
        )
    return Table("Runs", ["variant", *axes, "seed", "verdict", *keys, "reasons", "folder"], rows)
