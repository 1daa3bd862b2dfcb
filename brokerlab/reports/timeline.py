"""A run over time: what happened, and what it did to throughput, latency and the links."""

from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from brokerlab.reports import drawing
from brokerlab.scenarios.history import NEVER, History, Ints
from brokerlab.scenarios.run_folder import Run

_BINS = 200
_MESSAGES_PER_BIN = 8
_LINKS = 4
_LABELLED_EVENTS = 4
_BESIDE = {"loc": "upper left", "bbox_to_anchor": (1, 1)}

# Event -> its row, marker, colour, and the label of one.
_MARKS = {
    "fault": ("fault", "X", drawing.RED, "{do} {target}"),
    "broker-evicted": ("eviction", "v", drawing.ORANGE, "{broker}"),
    "client-reset": ("reset", "|", drawing.PURPLE, ""),
    "connected": ("connection", "o", drawing.BLUE, ""),
    "heal": ("heal", "P", drawing.GREEN, ""),
    "broker-serving": ("rejoin", "^", drawing.GREEN, "{broker}"),
}


def draw(run: Run) -> Figure | None:
    history = run.history
    has_messages = bool((run.ledger.confirmed < NEVER).any())
    panels = [
        (panel, height)
        for panel, height, shown in (
            (_events, 0.3 + 0.24 * len(_marks(history)), _marks(history)),
            (_throughput, 1.7, has_messages),
            (_latency, 1.7, has_messages),
            (_links, 1.5, run.result["links"]),
        )
        if shown
    ]
    if not panels or not history.duration_s:
        return None
    heights = [height for _, height in panels]
    figure = Figure((drawing.WIDTH_INCHES, sum(heights) + 0.6))
    column = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    faults_s = [(event["t"] - history.zero) / 1e9 for event in history.events("fault")]
    for axes, (panel, _) in zip(column, panels, strict=True):
        panel(axes, run)
        across = axes.get_xaxis_transform()
        axes.vlines(faults_s, 0, 1, drawing.RED, ":", linewidth=1, transform=across)
    column[-1].set(xlabel="time from the start of the load (s)", xlim=(0, history.duration_s))
    figure.align_ylabels()
    return figure


def _marks(history: History) -> dict[str, list[tuple[float, str]]]:
    marks = {
        kind: [
            ((event["t"] - history.zero) / 1e9, label.format_map(event))
            for event in history.events(kind)
            if history.zero <= event["t"] <= history.stop
        ]
        for kind, (*_, label) in _MARKS.items()
    }
    return {kind: found for kind, found in marks.items() if found}


def _events(axes: Axes, run: Run) -> None:
    marks = _marks(run.history)
    for row, (kind, found) in enumerate(marks.items()):
        _, marker, colour, _ = _MARKS[kind]
        # Thousands of clients may reconnect at once; marks within a pixel are one mark.
        step = run.history.duration_s / 1000
        times = np.unique(np.round([at / step for at, _ in found])) * step
        axes.plot(times, [row] * len(times), marker, color=colour, markersize=6, clip_on=False)
        for at, label in found if len(found) <= _LABELLED_EVENTS else ():
            axes.annotate(label, (at, row), (7, 0), textcoords="offset points", va="center")
    axes.set_yticks(range(len(marks)), [_MARKS[kind][0] for kind in marks])
    axes.set_ylim(len(marks) - 0.4, -0.6)


def _edges_s(run: Run) -> NDArray[np.float64]:
    bins = int(np.clip(len(run.ledger.sent) // _MESSAGES_PER_BIN, 1, _BINS))
    duration_s = run.history.duration_s
    # A round width, so that a steady rate does not beat against it.
    decade = 10 ** np.floor(np.log10(duration_s / bins))
    width: float = next(
        step * decade for step in (1, 2, 5, 10) if step * decade >= duration_s / bins
    )
    return np.arange(max(int(duration_s / width), 1) + 1, dtype=np.float64) * width


def _bins(run: Run, times: Ints) -> NDArray[np.int16]:
    """The bin of each time; one past the last for those outside."""
    edges = _edges_s(run)
    bins = (times - run.history.zero) // int(edges[1] * 1e9)
    return np.where((bins < 0) | (bins >= len(edges)), len(edges) - 1, bins).astype(np.int16)


def _throughput(axes: Axes, run: Run) -> None:
    edges, ledger = _edges_s(run), run.ledger
    series = {"confirmed": ledger.confirmed, "delivered": ledger.delivery_time}
    for (name, times), style in zip(series.items(), drawing.line_styles(), strict=False):
        if len(times):
            rates = np.bincount(_bins(run, times), minlength=len(edges))[:-1] / edges[1]
            axes.stairs(rates, edges, baseline=None, label=name, linewidth=1.4, **style)
    axes.set_ylabel("messages (1/s)")
    axes.set_ylim(0, axes.get_ylim()[1] * 1.1)
    axes.legend(**_BESIDE)


def _latency(axes: Axes, run: Run) -> None:
    edges, ledger = _edges_s(run), run.ledger
    done = ledger.confirmed < NEVER
    due = ledger.due[done]
    bins = _bins(run, due)
    order = np.argsort(bins, kind="stable")  # a radix sort, for 16-bit keys
    waits_ms = (ledger.confirmed[done] - due)[order] / 1e6
    bounds = np.searchsorted(bins[order], np.arange(len(edges)))
    ranks = np.array(
        [
            np.percentile(waits_ms[start:end], [50, 100]) if end > start else [np.nan, np.nan]
            for start, end in pairwise(bounds)
        ]
    ).clip(0.001)
    middles = edges[1:] - edges[1] / 2
    axes.plot(middles, ranks[:, 1], ".", color=drawing.ORANGE, markersize=4, label="slowest")
    axes.plot(middles, ranks[:, 0], color=drawing.BLUE, label="median")
    axes.set_ylabel("confirm latency (ms)")
    if not np.isnan(ranks).all():
        axes.set_yscale("log")
        drawing.plain_log_ticks(axes.yaxis)
    axes.legend(**_BESIDE)


def _links(axes: Axes, run: Run) -> None:
    samples = run.history.events("link-bytes")
    samples = samples[:: len(samples) // _BINS + 1]
    edges = np.array([sample["t"] - run.history.zero for sample in samples]) / 1e9
    busiest = sorted(run.result["links"], key=lambda link: -link["bytes"])[:_LINKS]
    names = sorted(link["name"] for link in busiest)
    for name, style in zip(names, drawing.line_styles(), strict=False):
        growth = np.diff([sample["bytes"][name] for sample in samples]).clip(0)
        mbit = growth * 8e-6 / np.diff(edges)
        axes.stairs(mbit, edges, baseline=None, label=name, linewidth=1.4, **style)
    axes.set_ylabel("link load (Mbit/s)")
    axes.set_ylim(0, axes.get_ylim()[1] * 1.1)
    axes.legend(**_BESIDE)
