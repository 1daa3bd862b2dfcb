"""A measure against a number: a line for each series, inside its confidence band."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, NullLocator

from brokerlab.reports import drawing
from brokerlab.reports.paper import column
from brokerlab.reports.tables import Table

_MAX_TICKS = 6
_X_LOG_RATIO = 15


class Point(NamedTuple):
    """What never ended is infinite, and what was not measured is None."""

    x: float
    runs: int
    median: float | None
    low: float | None
    high: float | None
    confidence: float | None


def exhibit(
    name: str, x_label: str, y_label: str, series: Mapping[str, Sequence[Point]]
) -> column.Exhibit:
    rows = [[label, *point] for label, points in series.items() for point in points]
    numbers = Table(f"{y_label}, by {x_label}", ["series", x_label, *Point._fields[1:]], rows)
    parts = [_draw(x_label, y_label, dict(part)) for part in column.in_parts([*series.items()])]
    return column.Exhibit(name, numbers, parts)


def _draw(x_label: str, y_label: str, series: Mapping[str, Sequence[Point]]) -> Figure:
    figure, axes = column.new_axes(x_label, y_label)
    everything = [point for points in series.values() for point in points]
    _scale_x(axes, sorted({point.x for point in everything}))
    top = _scale_y(
        axes, [y for p in everything for y in (p.median, p.low, p.high) if y is not None]
    )
    handles = [_line(axes, points, n, top) for n, points in enumerate(series.values())]
    if any(point.median == math.inf for point in everything):
        axes.annotate("endless", (0, 1), (2, 4), "axes fraction", "offset points", size=7)
    least = min((point.confidence for point in everything if point.confidence), default=1)
    note = f"few seeds: bands of {least:.0%} confidence or more" if least < 0.95 else ""
    column.add_legend(figure, handles, list(series), note)
    return figure


def _line(axes: Axes, points: Sequence[Point], number: int, top: float) -> Line2D:
    """An endless median is a marker on the top edge, which the line does not join."""

    def heights(values: Sequence[float | None], endless: float) -> list[float]:
        return [math.nan if y is None else endless if y == math.inf else y for y in values]

    look = column.look(number)
    xs, _, medians, lows, highs, _ = zip(*points, strict=True)
    band = heights(lows, top), heights(highs, top)
    axes.fill_between(xs, *band, color=look["color"], alpha=0.15, linewidth=0)
    [line] = axes.plot(xs, heights(medians, math.nan), **look)
    if endless := [point.x for point in points if point.median == math.inf]:
        look["linestyle"] = "none"
        axes.plot(endless, [top] * len(endless), clip_on=False, **look)
    return line


def _scale_x(axes: Axes, xs: list[float]) -> None:
    """Logarithmic, if the values were chosen by factors and not by steps."""
    if xs[0] > 0 and xs[-1] / xs[0] > _X_LOG_RATIO and xs[len(xs) // 2] < xs[-1] / 3:
        axes.set(xscale="log", xlim=(xs[0] / 1.15, xs[-1] * 1.15))
        drawing.plain_log_ticks(axes.xaxis)
        places = list(map(math.log, xs))
    else:
        margin = 0.04 * (xs[-1] - xs[0])
        axes.set_xlim(xs[0] - margin, xs[-1] + margin)
        places = xs
    least_gap = min(after - before for before, after in pairwise(places))
    if least_gap * _MAX_TICKS >= places[-1] - places[0]:
        axes.set_xticks(xs)
        axes.xaxis.set_minor_locator(NullLocator())
        axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:,.10g}"))


def _scale_y(axes: Axes, ys: list[float]) -> float:
    """Returns the top of the axis."""
    finite = [y for y in ys if math.isfinite(y)] or [0]
    low, high = min(finite), max(finite)
    if 0 < low < high / column.LOG_RATIO:
        axes.set(yscale="log", ylim=(low / 1.5, high * 1.5))
        drawing.plain_log_ticks(axes.yaxis)
    else:
        low, high = min(low, 0), max(high, 0)
        span = high - low or 1
        axes.set_ylim(low - 0.04 * span, low + 1.1 * span)
        axes.yaxis.set_major_formatter(FuncFormatter(lambda y, _: f"{round(y, 12):,.10g}"))
    return axes.get_ylim()[1]
