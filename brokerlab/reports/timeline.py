"""A run over time: what happened, and what it did to throughput, queues, latency and links."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from brokerlab.formats.events.clients import Connected
from brokerlab.formats.events.controller import BrokerEvicted, BrokerServing, ClientReset
from brokerlab.formats.events.log import E, Event
from brokerlab.formats.events.run import FaultHealed, FaultInjected, LinkBytes
from brokerlab.reports import drawing
from brokerlab.scenarios.checkers.fates.account import Fate
from brokerlab.scenarios.checkers.wording import shortened
from brokerlab.scenarios.history import NEVER, Ints
from brokerlab.scenarios.run_folder import Run

_BINS = 200
_MESSAGES_PER_BIN = 8
_LINKS = 4
_CHARACTERS_ACROSS = 85
_SHORTEST_LABEL = 6
_LABELLED_EVENTS = 4
_BESIDE: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}

_NAMED_QUEUES = 6
_DRAWN_QUEUES = 100
_DEPTH_SAMPLES = 500
_LEGEND_CHARACTERS = 25


class _Row(NamedTuple):
    """One kind of event in the top panel."""

    name: str
    marker: str
    colour: str
    times: Sequence[int] | Ints
    labels: Sequence[str] = ()


def draw(run: Run) -> Figure | None:
    history = run.history
    rows = _rows(run)
    has_messages = bool((run.ledger.confirmed < NEVER).any())
    panels = [
        (panel, height)
        for panel, height, shown in (
            (_events, 0.3 + 0.24 * len(rows), rows),
            (_throughput, 1.7, has_messages),
            (
                _depths,
                1.7,
                run.result["queues"] and (run.ledger.debts.fate != Fate.UNROUTABLE).any(),
            ),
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
    faults_s = [(fault.t - history.zero) / 1e9 for fault in history.faults]
    for axes, (panel, _) in zip(column, panels, strict=True):
        panel(axes, run)
        across = axes.get_xaxis_transform()
        axes.vlines(faults_s, 0, 1, drawing.RED, ":", linewidth=1, transform=across)
    column[-1].set(xlabel="time from the start of the load (s)", xlim=(0, history.duration_s))
    figure.align_ylabels()
    return figure


def _rows(run: Run) -> list[_Row]:
    history = run.history

    def during(kind: type[E]) -> list[E]:
        return [event for event in history.events(kind) if zero <= event.t <= stop]

    def row(name: str, marker: str, colour: str, events: Sequence[Event], *labels: str) -> _Row:
        return _Row(name, marker, colour, [event.t for event in events], labels)

    zero, stop = history.zero, history.stop
    faults, evictions, rejoins = during(FaultInjected), during(BrokerEvicted), during(BrokerServing)
    rows = [
        row("fault", "X", drawing.RED, faults, *(f"{e.do} {e.target}" for e in faults)),
        _Row("lost", "|", drawing.RED, run.losses.confirmed.clip(zero, stop)),
        row("eviction", "v", drawing.ORANGE, evictions, *(e.broker for e in evictions)),
        row("reset", "|", drawing.PURPLE, during(ClientReset)),
        row("connection", "o", drawing.BLUE, during(Connected)),
        row("heal", "P", drawing.GREEN, during(FaultHealed)),
        row("rejoin", "^", drawing.GREEN, rejoins, *(e.broker for e in rejoins)),
    ]
    return [each for each in rows if len(each.times)]


def _events(axes: Axes, run: Run) -> None:
    rows = _rows(run)
    for place, row in enumerate(rows):
        times_s = (np.array(row.times) - run.history.zero) / 1e9
        # Thousands of clients may reconnect at once; marks within a pixel are one mark.
        step = run.history.duration_s / 1000
        marks = np.unique(np.round(times_s / step)) * step
        axes.plot(
            marks, [place] * len(marks), row.marker, color=row.colour, markersize=6, clip_on=False
        )
        if len(row.labels) <= _LABELLED_EVENTS:
            for at, label in _captions(times_s.tolist(), row.labels, run.history.duration_s):
                axes.annotate(label, (at, place), (7, 0), textcoords="offset points", va="center")
    axes.set_yticks(range(len(rows)), [row.name for row in rows])
    axes.set_ylim(len(rows) - 0.4, -0.6)


def _captions(
    times_s: Sequence[float], labels: Sequence[str], duration_s: float
) -> list[tuple[float, str]]:
    """Marks that are too close for a label each share one, which follows the last of them."""
    captions: list[tuple[float, str]] = []
    for at, label in zip(times_s, labels, strict=False):
        if captions:
            since, text = captions.pop()
            room = int((at - since) / duration_s * _CHARACTERS_ACROSS) - 3
            if room < min(len(text), _SHORTEST_LABEL):
                label = f"{text}, {label}"
            else:
                captions.append((since, text if len(text) <= room else f"{text[: room - 1]}…"))
        captions.append((at, label))
    return captions


def _depths(axes: Axes, run: Run) -> None:
    """The first few queues have lines in colour, and the next are grey."""
    names, depths = _queue_depths(run)
    times_s = np.linspace(0, run.history.duration_s, _DEPTH_SAMPLES + 1)
    lines, labels = [], [shortened(name, _LEGEND_CHARACTERS) for name in names[:_NAMED_QUEUES]]
    for depth, style in zip(depths[:_NAMED_QUEUES], drawing.line_styles(), strict=False):
        lines += axes.plot(times_s, depth, drawstyle="steps-post", **style)
    if len(others := depths[_NAMED_QUEUES:]):
        lines += axes.plot(times_s, others.T, color=drawing.GREY, linewidth=0.4, zorder=1.5)[:1]
        total = len(names) - _NAMED_QUEUES
        labels.append(
            f"{total} more" if total == len(others) else f"{len(others)} of {total:,} more"
        )
    axes.set_ylabel("queue depth")
    top = max(axes.get_ylim()[1] * 1.05, 1)
    axes.set_ylim(-top / 50, top)
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    # Given this way, a name that begins with an underscore is shown too.
    axes.legend(lines, labels, **_BESIDE)


def _queue_depths(run: Run) -> tuple[list[str], Ints]:
    """The names of the queues, by their losses and then their depth, and the first ones' depths."""
    history, debts, names = run.history, run.ledger.debts, run.ledger.queues
    until = debts.until.copy()
    # A lost message leaves its queue with its fault. No queue is known to have held the others.
    lost_debts, struck = run.losses.debts, np.array([*(f.t for f in history.faults), NEVER])
    until[lost_debts] = np.where(run.losses.fault < 0, until[lost_debts], struck[run.losses.fault])
    until[np.isin(debts.fate, [Fate.UNROUTABLE, Fate.VANISHED, Fate.MISSED])] = 0
    step = (history.stop - history.zero) / _DEPTH_SAMPLES
    entered, left = (
        np.ceil((times - history.zero) / step).clip(0, _DEPTH_SAMPLES + 1).astype(np.int64)
        for times in (debts.since, np.maximum(until, debts.since))
    )
    used = np.bincount(debts.queue[debts.fate != Fate.UNROUTABLE], minlength=len(names))
    held = np.bincount(debts.queue, left - entered, len(names))
    lost = np.bincount(debts.queue[run.losses.debts], minlength=len(names))
    order = np.lexsort((-used, -held, -lost))[: np.count_nonzero(used)]
    drawn = order[:_DRAWN_QUEUES]
    line = np.full(len(names), len(drawn))
    line[drawn] = np.arange(len(drawn))
    changes = np.zeros((len(drawn) + 1, _DEPTH_SAMPLES + 2), np.int64)
    np.add.at(changes, (line[debts.queue], entered), 1)
    np.add.at(changes, (line[debts.queue], left), -1)
    return [names[number] for number in order], changes.cumsum(axis=1)[:-1, :-1]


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
    samples = run.history.events(LinkBytes)
    samples = samples[:: len(samples) // _BINS + 1]
    edges = np.array([sample.t - run.history.zero for sample in samples]) / 1e9
    busiest = sorted(run.result["links"], key=lambda link: -link["bytes"])[:_LINKS]
    names = sorted(link["name"] for link in busiest)
    for name, style in zip(names, drawing.line_styles(), strict=False):
        growth = np.diff([sample.bytes[name] for sample in samples]).clip(0)
        mbit = growth * 8e-6 / np.diff(edges)
        axes.stairs(mbit, edges, baseline=None, label=name, linewidth=1.4, **style)
    axes.set_ylabel("link load (Mbit/s)")
    axes.set_ylim(0, axes.get_ylim()[1] * 1.1)
    axes.legend(**_BESIDE)
