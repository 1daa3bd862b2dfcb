"""Distributions of times, as the share of them that is at most each value."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike, NDArray

from brokerlab.reports import drawing
from brokerlab.reports.paper import column
from brokerlab.reports.tables import Table
from brokerlab.scenarios import folder

_MAX_STEPS = 1000
_MARKERS = 5

Floats = NDArray[np.float64]


class Distribution:
    """Times from any number of runs, in bounded memory. What never ended is infinite."""

    def __init__(self) -> None:
        self._values: list[Floats] = []
        self._weights: list[Floats] = []

    def add(self, times: ArrayLike) -> None:
        ordered = np.sort(np.asarray(times, float))
        ranks = _kept_ranks(len(ordered))
        self._values.append(ordered[ranks - 1])
        self._weights.append(np.diff(ranks, prepend=0).astype(float))

    def steps(self) -> tuple[Floats, Floats]:
        """Values in order, and the share of the times that is at most each."""
        values, places = np.unique(np.concatenate(self._values), return_inverse=True)
        totals = np.bincount(places, np.concatenate(self._weights)).cumsum()
        kept = _kept_ranks(len(values)) - 1
        return values[kept], totals[kept] / totals[-1]


def _kept_ranks(count: int) -> NDArray[np.int64]:
    """All of a few. Of many: even steps, and finer ones towards the longest."""
    if count <= _MAX_STEPS:
        return np.arange(1, count + 1)
    even, tail = np.linspace(1, count, _MAX_STEPS), count + 1 - np.geomspace(1, count, 100)
    return np.unique(np.concatenate([even, tail]).round().astype(np.int64))


def exhibits(groups: Mapping[str, Mapping[str, Distribution]]) -> Iterator[column.Exhibit]:
    """One for each label of times. `groups` has each one's distributions, by series."""
    for label, series in groups.items():
        steps = {name: distribution.steps() for name, distribution in series.items()}
        rows = [
            [name, value, round(share, 9)]
            for name, (values, shares) in steps.items()
            for value, share in zip(values.tolist(), shares.tolist(), strict=True)
        ]
        numbers = Table(f"Distribution of {label}", ["series", label, "share"], rows)
        parts = [_draw(label, part) for part in column.in_parts([*steps.items()])]
        name = f"{folder.slug(label.removesuffix('(ms)'))}-distribution"
        yield column.Exhibit(name, numbers, parts)


def _draw(label: str, series: Sequence[tuple[str, tuple[Floats, Floats]]]) -> Figure:
    figure, axes = column.new_axes(label, "cumulative share")
    everything = np.concatenate([values for _, (values, _) in series])
    finite = everything[np.isfinite(everything)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0, 0)
    if 0 < low < high / column.LOG_RATIO:
        axes.set(xscale="log", xlim=(low / 1.3, high * 1.3))
        drawing.plain_log_ticks(axes.xaxis)
    else:
        axes.set_xlim(-0.02 * (high or 1), 1.05 * (high or 1))
    (left, right), handles = axes.get_xlim(), []
    for number, (_, (values, shares)) in enumerate(series):
        ended = np.isfinite(values)
        xs, ys = [left, *values[ended], right], [0, *shares[ended], shares[ended].max(initial=0)]
        # Each series has its markers at shares of its own, so that equal curves show all.
        marked = np.searchsorted(ys, (np.arange(_MARKERS) + (number + 1) / 7) / _MARKERS)
        marks = sorted({int(place) for place in marked if place < len(xs) - 1})
        handles += axes.step(xs, ys, where="post", markevery=marks, **column.look(number))
    axes.set_ylim(-0.02, 1.03)
    note = "a curve stops below 1 by what never ended" if len(finite) < len(everything) else ""
    column.add_legend(figure, handles, [name for name, _ in series], note)
    return figure
