"""Runs side by side: their figures, their latencies, and the settings in which they differ."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from brokerlab.formats import files
from brokerlab.reports import drawing, tables
from brokerlab.reports.dots import dot_plot
from brokerlab.reports.page import Page, Section
from brokerlab.reports.tables import SystemTables, Table
from brokerlab.scenarios.checkers.system import SystemChecker
from brokerlab.scenarios.history import NEVER
from brokerlab.scenarios.model.private_values import NOT_RECORDED
from brokerlab.scenarios.result import Result
from brokerlab.scenarios.run_folder import Run

_SLOWER = np.geomspace(1, 1e-4, 200)


@dataclass(frozen=True)
class _Summary:
    """All that is kept of a run, so that only one history is in memory at a time."""

    result: Result
    settings: dict[str, str]
    tail_ms: list[float]
    """For each share in _SLOWER that the run has messages for, the latency that so many reached."""

    @classmethod
    def of(cls, path: Path, checkers: Sequence[SystemChecker]) -> "_Summary":
        run = Run.read(path, checkers)
        waits = (run.ledger.confirmed - run.ledger.due)[run.ledger.confirmed < NEVER] / 1e6
        slower = (_SLOWER * len(waits)).astype(int)
        tail = np.sort(waits)[-slower[slower > 0]].clip(0.001).tolist()
        settings = dict(_settings(run.history.scenario, ""))
        if source := run.result["source"]:
            # Two runs can differ in a file's contents, or in a value that neither records.
            settings |= {f"hash of {name}": sha[:8] for name, sha in source["inputs"].items()}
            if any(NOT_RECORDED in value for value in settings.values()):
                settings["hash of all settings"] = source["settings"][:8]
        return cls(run.result, settings, tail)


def compare(
    paths: Sequence[Path],
    out: Path,
    checkers: Sequence[SystemChecker] = (),
    systems: Sequence[SystemTables] = (),
) -> list[Table]:
    """Write the page to `out` and its figures beside it as CSV; return its tables."""
    whole = list(dict.fromkeys(path.resolve() for path in paths))
    shared = os.path.commonpath([path.parent for path in whole])
    runs = {str(path.relative_to(shared)): _Summary.of(path, checkers) for path in whole}

    figures = {name: tables.figures(run.result, systems) for name, run in runs.items()}
    keys = dict.fromkeys(k for found in figures.values() for k in found if found[k] is not None)
    rows: list[list[object]] = [["verdict", *(run.result["verdict"] for run in runs.values())]]
    rows += [[key, *(found.get(key) for found in figures.values())] for key in keys]
    measured = Table("Results", ["figure", *runs], rows)
    settings = [
        [key, *(run.settings.get(key) for run in runs.values())]
        for key in dict.fromkeys(key for run in runs.values() for key in run.settings)
    ]
    differing = [row for row in settings if len(set(row[1:])) > 1]
    changed = [Table("Settings that differ", ["key", *runs], differing)] if differing else []

    with drawing.house_style():
        dots = dot_plot({name: [found] for name, found in figures.items()}, systems)
        dots_svg, tails_svg = drawing.svg_of(dots), drawing.svg_of(_tails(runs))
    page = Page(
        f"{len(runs)} runs compared",
        [
            Section("Headline figures", svg=dots_svg, tables=changed),
            Section("Confirm latency", "Further left is faster.", tails_svg),
            Section("All figures", tables=[measured]),
        ],
        reasons=[f"{name}: {why}" for name, run in runs.items() for why in run.result["reasons"]],
    )
    files.write_output(out, page.html())
    files.write_output(out.with_suffix(".csv"), measured.csv())
    return [*changed, measured]


def _settings(data: object, prefix: str) -> Iterator[tuple[str, str]]:
    if isinstance(data, list) and data and isinstance(data[0], dict):
        data = dict(enumerate(data))
    if isinstance(data, dict):
        for key, value in data.items():
            yield from _settings(value, f"{prefix}{key}.")
    else:
        yield prefix[:-1], data if isinstance(data, str) else json.dumps(data)


def _tails(runs: dict[str, _Summary]) -> Figure | None:
    tails = {name: run.tail_ms for name, run in runs.items() if run.tail_ms}
    if not tails:
        return None
    figure = Figure((drawing.WIDTH_INCHES, 3.4))
    axes = figure.subplots()
    lines = [
        axes.loglog(tail, 100 * _SLOWER[: len(tail)], **style)[0]
        for tail, style in zip(tails.values(), drawing.line_styles(), strict=False)
    ]
    axes.set(xlabel="confirm latency (ms)", ylabel="messages at least this slow (%)")
    drawing.plain_log_ticks(axes.xaxis)
    drawing.plain_log_ticks(axes.yaxis)
    figure.legend(lines, tails, loc="outside right upper")
    return figure
