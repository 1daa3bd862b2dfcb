"""A Gantt chart of a run's attempts with its faults, and below it the missed deadlines by class."""

import heapq

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from brokerlab.reports import drawing
from brokerlab.scenarios.history import NEVER, History, Ints
from brokerlab.systems.scheduling import events
from brokerlab.systems.scheduling.checking import rows
from brokerlab.systems.scheduling.checking.records import Records

_MAX_WORKERS = 40
_MAX_BARS = 30_000
_VECTOR_BARS = 1500
"""More are drawn as one picture, which keeps the page small."""
_MAX_FAULTS = 200
_COLOURS = {"finished": drawing.BLUE, "late": drawing.ORANGE, "interrupted": drawing.RED}
_OTHER = "cancelled or repeated"


def draw(history: History) -> Figure | None:
    run = Records.of(history)
    if not (run and run.has_started.any()):
        return None
    shown = _shown_workers(run)
    heights = [min(1 + 0.4 * len(shown), 8)]
    has_misses = bool((run.is_late | ~run.is_done).any())
    if has_misses:
        heights.append(1.5)
    figure = Figure((drawing.WIDTH_INCHES, sum(heights) + 0.7))
    panels = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    end_s = max(run.end[run.has_started].max(), run.ready.max(), 1) / 1e6
    _bars(panels[0], run, shown)
    _faults(panels[0], history, [run.workers.names[each] for each in shown], end_s)
    if has_misses:
        _misses(panels[1], run, end_s)
    panels[-1].set(xlim=(0, end_s * 1.01), xlabel="seconds")
    return figure


def _shown_workers(run: Records) -> list[int]:
    """All if they fit; otherwise those that faults hit, and an even spread of the rest."""
    names = run.workers.names
    hit = {name for fault in run.history.faults for name in _nodes(fault.target)}
    shown = [index for index, name in enumerate(names) if name in hit][: _MAX_WORKERS // 2]
    room = len(names) if len(names) <= _MAX_WORKERS else _MAX_WORKERS - len(shown)
    return sorted({*shown, *np.linspace(0, len(names) - 1, room).round().astype(int).tolist()})


def _nodes(target: str) -> list[str]:
    return target.replace("-", ",").split(",")


def _bars(axes: Axes, run: Records, shown: list[int]) -> None:
    drawn = np.flatnonzero(run.has_started & np.isin(run.worker, shown))
    drawn = drawn[np.argsort(run.start[drawn], kind="stable")]
    titles = []
    if len(shown) < len(run.workers.names):
        titles.append(f"{len(shown)} of {len(run.workers.names):,} workers")
    words = np.array(rows.OUTCOMES)[rows.outcomes(run)[drawn]]
    if len(drawn) > _MAX_BARS:
        kept = np.linspace(0, len(drawn) - 1, _MAX_BARS).astype(int)
        kept = np.union1d(kept, np.flatnonzero(words == "interrupted")[:_MAX_BARS])
        titles.append(f"{len(kept):,} of their {len(drawn):,} attempts")
        drawn, words = drawn[kept], words[kept]
    top, bottom = _lanes(run, drawn, shown)
    start, end = run.start[drawn] / 1e6, run.end[drawn] / 1e6
    corners = np.array([[start, top], [end, top], [end, bottom], [start, bottom]]).transpose(
        2, 0, 1
    )
    words = np.where(np.isin(words, list(_COLOURS)), words, _OTHER)
    is_dense, legend = len(drawn) > _VECTOR_BARS, []
    for word, colour in ({_OTHER: drawing.GREY} | _COLOURS).items():
        if len(boxes := corners[words == word]):
            edge = colour if is_dense else "white"
            bars = PolyCollection(list(boxes), facecolors=colour, edgecolors=edge, linewidths=0.3)
            bars.set_rasterized(is_dense)
            axes.add_collection(bars)
            legend.append(Patch(color=colour, label=word))
    axes.legend(handles=legend, loc="upper left", bbox_to_anchor=(1, 1))
    axes.set_yticks(range(len(shown)), [run.workers.names[each] for each in shown])
    axes.set(ylim=(len(shown) - 0.5, -0.5), xlabel=", and ".join(titles))
    axes.grid(False, axis="y")


def _lanes(run: Records, drawn: Ints, shown: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """The top and bottom of each bar. Attempts that overlap on a worker share out its row."""
    free: dict[int, list[int]] = {worker: [] for worker in shown}
    busy: dict[int, list[tuple[int, int]]] = {worker: [] for worker in shown}
    lanes = []
    columns = (column[drawn].tolist() for column in (run.worker, run.start, run.end))
    for worker, start, end in zip(*columns, strict=True):
        while busy[worker] and busy[worker][0][0] <= start:
            heapq.heappush(free[worker], heapq.heappop(busy[worker])[1])
        lanes.append(heapq.heappop(free[worker]) if free[worker] else len(busy[worker]))
        heapq.heappush(busy[worker], (end, lanes[-1]))
    row = np.searchsorted(shown, run.worker[drawn])
    height = 0.8 / np.array([max(len(free[each]) + len(busy[each]), 1) for each in shown])[row]
    top = row - 0.4 + np.array(lanes) * height
    return top, top + height


def _faults(axes: Axes, history: History, names: list[str], end_s: float) -> None:
    """A fault of a worker shades its row, and any other all rows."""
    for number, fault in enumerate(history.faults[:_MAX_FAULTS]):
        began, healed = (fault.t - history.zero) / 1e9, history.healed(fault)
        if began > end_s:
            break
        ended = end_s * 1.01 if healed == NEVER else (healed - history.zero) / 1e9
        hit = [names.index(name) for name in _nodes(fault.target) if name in names]
        for low, high in [(row - 0.5, row + 0.5) for row in hit] or [(-0.5, len(names) - 0.5)]:
            axes.fill_between([began, ended], low, high, color=drawing.RED, alpha=0.15, lw=0)
        axes.axvline(began, color=drawing.INK, linestyle=":", linewidth=1)
        drawing.label_fault(axes, fault.title, began, number, len(history.faults))


def _misses(axes: Axes, run: Records, end_s: float) -> None:
    missed = run.is_late | ~run.is_done
    deadline = run.tasks["deadline_us"]
    times = np.where(deadline == events.NONE, run.ready, deadline).clip(max=end_s * 1e6) / 1e6
    grid = np.linspace(0, end_s, 600)
    for (code, name), style in zip(enumerate(events.CLASSES), drawing.line_styles(), strict=False):
        own = np.sort(times[missed & (run.tasks["task_class"] == code)])
        if len(own):
            so_far = np.searchsorted(own, grid, side="right")
            axes.step(grid, so_far, where="post", label=f"{name}: {len(own):,}", **style)
    axes.set(ylabel="late, dropped\nor lost so far", ylim=(0, None))
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    axes.legend(title="class", loc="upper left", bbox_to_anchor=(1, 1))
