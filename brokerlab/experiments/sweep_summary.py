"""What a sweep found: a row for each run, and medians and paired differences for each variant."""

import math
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from scipy.stats import binom

from brokerlab.experiments.sweep import Cell, Sweep
from brokerlab.reports import drawing, tables
from brokerlab.reports.dots import dot_plot
from brokerlab.reports.page import Page, Section
from brokerlab.reports.tables import HEADLINES, Table, spell
from brokerlab.scenarios import folder

CONFIDENCE = 0.95
METHOD = (
    "Medians over seeds, failed runs included; a run that never recovered counts as an endless "
    "outage. Differences are from the first variant, paired by seed. Brackets hold 95% confidence "
    "intervals from order statistics, which take at least 6 seeds."
)


_SUMMARY_COLUMNS = (
    *("figure", "variant", "runs", "median", "low", "high"),
    *("pairs", "difference", "difference_low", "difference_high"),
)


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
        return cls(len(values), statistics.median(ordered), *ends)

    def __str__(self) -> str:
        interval = "" if self.low is None else f" [{spell(self.low)}, {spell(self.high)}]"
        return spell(self.median) + interval


def write(sweep: Sweep) -> list[Table]:
    """Write runs.csv, summary.csv, summary.svg and report.html; return the tables to show."""
    by_variant = {
        variant.name: [cell for cell in sweep.cells if cell.variant == variant]
        for variant in sweep.variants
    }
    figures = {
        name: {cell.seed: tables.figures(cell.result) for cell in cells if cell.result}
        for name, cells in by_variant.items()
    }
    runs = [found for seeds in figures.values() for found in seeds.values()]
    keys = list(dict.fromkeys(k for run in runs for k in run if run.get(k) is not None))
    estimates = {}
    for key in keys:
        values = {
            name: {s: v for s, found in seeds.items() if (v := found.get(key)) is not None}
            for name, seeds in figures.items()
        }
        baseline = next(iter(values.values()))
        for name, own in values.items():
            pairs = [(own[s], baseline[s]) for s in own if s in baseline and own is not baseline]
            differences = [0 if a == b == math.inf else round(a - b, 6) for a, b in pairs]
            estimates[key, name] = Estimate.of(list(own.values())), Estimate.of(differences)

    summary = Table(
        "Summary",
        _SUMMARY_COLUMNS,
        [
            [*names, *(value for estimate in pair for value in vars(estimate).values())]
            for names, pair in estimates.items()
        ],
    )
    headlines = [
        [HEADLINES[key], name, *map(str, estimates[key, name])]
        for key in HEADLINES
        if key in keys
        for name in figures
    ]
    shown = [
        _outcomes(by_variant),
        Table("Medians", ["figure", "variant", "median", "difference"], headlines, labels=2),
    ]
    with drawing.house_style():
        figure = dot_plot({name: list(seeds.values()) for name, seeds in figures.items()})
        svg = drawing.svg_of(figure)
    page = Page(
        f"Sweep of {sweep.name}",
        [
            Section("Each run", "A dot is a run, and a bar the median.", svg),
            Section("Summary", METHOD, tables=shown),
        ],
    )
    folder.save(sweep.out / "runs.csv", _runs(sweep, keys).csv())
    folder.save(sweep.out / "summary.csv", summary.csv())
    folder.save(sweep.out / "report.html", page.html())
    if svg:
        folder.save(sweep.out / "summary.svg", svg)
    return shown


def _verdict(cell: Cell) -> str:
    return str(cell.result["verdict"]) if cell.result else "error" if cell.error else "not run"


def _outcomes(by_variant: dict[str, list[Cell]]) -> Table:
    verdicts = ("pass", "fail", "error", "not run")
    rows = [
        [
            name,
            *(sum(_verdict(cell) == verdict for cell in cells) for verdict in verdicts),
            sum(bool(c.result and tables.figures(c.result)["never_recovered"]) for c in cells),
        ]
        for name, cells in by_variant.items()
    ]
    return Table("Runs", ["variant", *verdicts, "never recovered"], rows)


def _runs(sweep: Sweep, keys: list[str]) -> Table:
    def settings(name: str) -> dict[str, str]:
        pieces = re.split(r"(?:^| )([\w.-]+)=", name)
        return dict(zip(pieces[1::2], pieces[2::2], strict=True))

    axes = list(dict.fromkeys(key for variant in sweep.variants for key in settings(variant.name)))
    rows = []
    for cell in sweep.cells:
        found = tables.figures(cell.result) if cell.result else {}
        rows.append(
            [
                cell.variant.name,
                *map(settings(cell.variant.name).get, axes),
                cell.seed,
                _verdict(cell),
                *map(found.get, keys),
                "; ".join(cell.result["reasons"]) if cell.result else cell.error,
                str(cell.path.relative_to(sweep.out)),
            ]
        )
    return Table("Runs", ["variant", *axes, "seed", "verdict", *keys, "reasons", "folder"], rows)
