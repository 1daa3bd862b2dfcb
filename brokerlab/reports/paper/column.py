"""What every figure for a paper shares: its size, its series' looks, its legend and its files."""

import contextlib
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from brokerlab.formats import files
from brokerlab.reports import drawing
from brokerlab.reports.tables import Table

WIDTH_INCHES = 3.33
"""ACM's column, which fits IEEE's too."""
LOG_RATIO = 50
"""An axis whose values span more than this factor is logarithmic."""
_PLOT_INCHES = 2.1
_LEGEND_LINE_INCHES = 0.15
_LEGEND_CHARACTERS = 46
_MAX_PARTS = 4
_LOOKS = (
    ("#000000", "-", "o"),
    (drawing.RED, (0, (4, 1.5)), "s"),
    (drawing.BLUE, (0, (1, 1)), "^"),
    (drawing.GREEN, (0, (5, 1, 1, 1)), "D"),
    (drawing.PURPLE, (0, (2, 2)), "v"),
    (drawing.ORANGE, (0, (6, 1, 1, 1, 1, 1)), "X"),
)

T = TypeVar("T")


class Exhibit(NamedTuple):
    """A figure, and the numbers behind it."""

    name: str
    """Of its files."""
    numbers: Table
    parts: list[Figure]
    """One, unless its series are too many for one. None, if they are far too many."""


@contextlib.contextmanager
def style() -> Iterator[None]:
    """Figures are made and saved inside this."""
    with drawing.house_style():
        matplotlib.rcParams.update(
            {
                "font.size": 8,
                "legend.fontsize": 7,
                "legend.title_fontsize": 7,
                "axes.edgecolor": "black",
                "axes.formatter.useoffset": False,
                "lines.linewidth": 1.1,
                "lines.markersize": 4,
                "svg.fonttype": "path",  # The file then needs no font of its reader's.
            }
        )
        yield


def look(number: int) -> dict[str, Any]:
    """A series differs from the others in dash and marker, and not in colour alone."""
    colour, dashes, marker = _LOOKS[number]
    return {"color": colour, "linestyle": dashes, "marker": marker, "fillstyle": "none"}


def in_parts(series: Sequence[T]) -> list[Sequence[T]]:
    parts = [series[first : first + len(_LOOKS)] for first in range(0, len(series), len(_LOOKS))]
    return parts if len(parts) <= _MAX_PARTS else []


def new_axes(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure((WIDTH_INCHES, _PLOT_INCHES))
    axes = figure.subplots()
    axes.set(xlabel=textwrap.fill(x_label, 44), ylabel=textwrap.fill(y_label, 30))
    return figure, axes


def add_legend(figure: Figure, handles: Sequence[Any], names: Sequence[str], note: str) -> None:
    """Above the plot, where it hides nothing. The figure grows to hold it."""
    named = {textwrap.fill(n, _LEGEND_CHARACTERS): h for h, n in zip(handles, names, strict=True)}
    named.pop("", None)
    if not (named or note):
        return
    longest = max(map(len, named), default=0)
    columns = max(1, min(len(named), (_LEGEND_CHARACTERS + 8) // (longest + 8)))
    lines = -(-sum(name.count("\n") + 1 for name in named) // columns) + bool(note)
    figure.set_figheight(_PLOT_INCHES + lines * _LEGEND_LINE_INCHES)
    legend = figure.legend(
        list(named.values()),
        ["-"] * len(named),
        loc="outside upper center",
        ncols=columns,
        title=note or None,
        handlelength=3.2,
        columnspacing=1.2,
        labelspacing=0.3,
        borderpad=0,
    )
    for text, name in zip(legend.get_texts(), named, strict=True):
        text.set_text(name)  # matplotlib would hide a name that starts with an underscore.


def save(exhibit: Exhibit, folder: Path) -> list[bytes]:
    """Write NAME.csv, NAME.pdf and NAME.svg, and return the SVG of each part."""
    files.write_file(files.make_subfolder(folder) / f"{exhibit.name}.csv", exhibit.numbers.csv())
    svgs = []
    for number, figure in enumerate(exhibit.parts, 1):
        stem = exhibit.name if number == 1 else f"{exhibit.name}-{number}"
        svgs.append(drawing.encode(figure, "svg"))
        figure.set_layout_engine("none")  # It has been laid out, which takes most of the time.
        files.write_file(folder / f"{stem}.svg", svgs[-1])
        files.write_file(folder / f"{stem}.pdf", drawing.encode(figure, "pdf"))
    return svgs
