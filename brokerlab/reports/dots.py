"""Headline figures of groups of runs: a dot for each run, and a bar at each group's median."""

import math
import statistics
import textwrap
from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from brokerlab.reports import drawing
from brokerlab.reports.tables import SystemTables, headlines, spell

_COLUMNS = 3
_LOG_RATIO = 50


def dot_plot(
    groups: Mapping[str, Sequence[Mapping[str, float | None]]], systems: Sequence[SystemTables] = ()
) -> Figure | None:
    labels_by_key = headlines(
        systems, (key for runs in groups.values() for run in runs for key in run)
    )
    panels = {
        key: [[v for run in runs if (v := run.get(key)) is not None] for runs in groups.values()]
        for key in labels_by_key
    }
    panels = {key: values for key, values in panels.items() if any(values)}
    if not panels:
        return None
    columns = min(_COLUMNS, len(panels))
    rows = math.ceil(len(panels) / columns)
    labels = [textwrap.fill(name, 30) for name in groups]
    pitch = 0.2 + 0.15 * max(label.count("\n") + 1 for label in labels)
    figure = Figure((drawing.WIDTH_INCHES, rows * (0.75 + pitch * len(groups))))
    grid = figure.subplots(rows, columns, sharey=True, squeeze=False)
    for axes, (key, values) in zip(grid.flat, panels.items(), strict=False):
        _panel(axes, values)
        axes.set_xlabel(labels_by_key[key])
    for axes in grid.flat[len(panels) :]:
        axes.remove()
    grid[0, 0].set_yticks(range(len(groups)), labels)
    grid[0, 0].set_ylim(len(groups) - 0.5, -0.7)
    return figure


def _panel(axes: Axes, groups: list[list[float]]) -> None:
    finite = [value for values in groups for value in values if value < math.inf]
    for row, values in enumerate(groups):
        shown = [value for value in values if value < math.inf]
        edge = axes.get_yaxis_transform()
        if shown:  # An empty line that is not clipped would wreck the layout.
            axes.plot(shown, [row] * len(shown), "o", color=drawing.BLUE, alpha=0.6, clip_on=False)
        elif not values:
            axes.text(0.05, row, "not measured", transform=edge, color=drawing.GREY)
        if values and (median := statistics.median(values)) < math.inf:
            if len(values) > 1:
                axes.plot(median, row, "|", color=drawing.INK, markersize=12, mew=1.6)
            label = spell(int(median) if median == int(median) else median)
            axes.annotate(label, (median, row), (0, 9), textcoords="offset points", ha="center")
        if never := len(values) - len(shown):
            label = f"{never} never"
            axes.text(1, row + 0.15, label, transform=edge, color=drawing.RED, ha="right", va="top")
    if finite and 0 < min(finite) < max(finite) / _LOG_RATIO:
        axes.set_xscale("log")
        axes.set_xlim(min(finite) / 2, max(finite) * 3)
        drawing.plain_log_ticks(axes.xaxis)
    else:
        bottom, top = min([0, *finite]) * 1.2, max([0, *finite]) * 1.2
        span = top - bottom or 1
        axes.set_xlim(bottom - 0.05 * span, bottom + span)
        whole = all(isinstance(value, int) for value in finite)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=whole, steps=[1, 2, 5, 10]))
