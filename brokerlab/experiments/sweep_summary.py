"""What a sweep found: a row for each run, and medians and paired differences for each variant."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import NamedTuple

from scipy.stats import binom

from brokerlab.experiments.sweep import Cell, Sweep
from brokerlab.formats import files
from brokerlab.reports import drawing, tables
from brokerlab.reports.dots import dot_plot
from brokerlab.reports.page import Page, Section
from brokerlab.reports.tables import Table, spell
from brokerlab.scenarios.result import Result
from brokerlab.systems.table import REPORTS

CONFIDENCE = 0.95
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

Figures = dict[str, float | None]


@dataclass(frozen=True)
class Estimate:
    """A median, and the interval that holds the true one whatever the distribution."""

    count: int
    median: float | None = None
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(cls, values: Sequence[float]) -> "Estimate":
        if not values:
            return cls(0)
        ordered = sorted(values)
        # The interval misses if fewer than `rank` values fall on one side of the true median.
        rank = int(binom.ppf((1 - CONFIDENCE) / 2, len(values), 0.5))
        ends = (ordered[rank - 1], ordered[-rank]) if rank else (None, None)
        median = statistics.median(ordered)  # Not a number, between two opposite infinities.
        return cls(len(values), None if math.isnan(median) else median, *ends)

    def __str__(self) -> str:
        interval = "" if self.low is None else f" [{spell(self.low)}, {spell(self.high)}]"
        return spell(self.median) + interval


class _Row(NamedTuple):
    """One figure of one variant."""

    own: Estimate
    difference: Estimate
    unmeasured: int
    """The runs that have a verdict, and no value to pool."""
    endless: int


def write(sweep: Sweep) -> list[Table]:
    """Write runs.csv, summary.csv, summary.svg and report.html; return the tables to show."""
    by_variant: dict[str, list[Cell]] = {variant.name: [] for variant in sweep.variants}
    for cell in sweep.cells:
        by_variant[cell.variant.name].append(cell)
    pooled = {
        name: {cell.seed: _pooled(cell.result) for cell in cells if cell.result}
        for name, cells in by_variant.items()
    }
    runs = [tables.figures(cell.result, REPORTS) for cell in sweep.cells if cell.result]
    keys = list(dict.fromkeys(k for run in runs for k, value in run.items() if value is not None))
    baseline = next(iter(pooled.values()))
    rows = {(key, name): _row(key, own, baseline) for key in keys for name, own in pooled.items()}

    shown = [_outcomes(by_variant), _medians(rows, list(by_variant))]
    with drawing.house_style():
        groups = {name: list(seeds.values()) for name, seeds in pooled.items()}
        svg = drawing.svg_of(dot_plot(groups, REPORTS))
    page = Page(
        f"Sweep of {sweep.name}",
        [
            Section("Each run", "A dot is a run, and a bar the median.", svg),
            Section("Summary", METHOD, tables=shown),
        ],
    )
    summary = [
        [*names, *astuple(row.own), *astuple(row.difference), row.unmeasured, row.endless]
        for names, row in rows.items()
    ]
    files.write_file(sweep.out / "runs.csv", _runs(sweep, keys).csv())
    files.write_file(sweep.out / "summary.csv", Table("Summary", _SUMMARY_COLUMNS, summary).csv())
    files.write_file(sweep.out / "report.html", page.html())
    if svg:
        files.write_file(sweep.out / "summary.svg", svg)
    return shown


def _pooled(result: Result) -> Figures:
    """The figures of a run that may enter a median: none, if its counts may be short."""
    if result["verdict"] == "unknown" or not result["complete"]:
        return {}
    return tables.figures(result, REPORTS)


def _row(key: str, own: dict[int, Figures], baseline: dict[int, Figures]) -> _Row:
    def measured(runs: dict[int, Figures]) -> dict[int, float]:
        return {seed: value for seed, run in runs.items() if (value := run.get(key)) is not None}

    values = measured(own)
    others = {} if own is baseline else measured(baseline)
    # Two endless values are a tie.
    differences = [
        0 if value == others[seed] else round(value - others[seed], 6)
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
    if cell.result:
        return cell.result["verdict"]
    return "error" if cell.error else "not run"


def _outcomes(by_variant: dict[str, list[Cell]]) -> Table:
    rows = []
    for name, cells in by_variant.items():
        counts = Counter(map(_outcome, cells))
        faults = [cell.result["faults"] for cell in cells if cell.result]
        never = sum(any(fault["never_recovered"] for fault in each) for each in faults)
        rows.append([name, *(counts[outcome] for outcome in _OUTCOMES), never])
    return Table("Runs", ["variant", *_OUTCOMES, "never recovered"], rows)


def _runs(sweep: Sweep, keys: list[str]) -> Table:
    axes = list(dict.fromkeys(key for variant in sweep.variants for key, _ in variant.labels))
    rows = []
    for cell in sweep.cells:
        figures = tables.figures(cell.result, REPORTS) if cell.result else {}
        rows.append(
            [
                cell.variant.name,
                *map(dict(cell.variant.labels).get, axes),
                cell.seed,
                _outcome(cell),
                *map(figures.get, keys),
                "; ".join(cell.result["reasons"]) if cell.result else "",
                str(cell.path.relative_to(sweep.out)),
            ]
        )
    return Table("Runs", ["variant", *axes, "seed", "verdict", *keys, "reasons", "folder"], rows)
