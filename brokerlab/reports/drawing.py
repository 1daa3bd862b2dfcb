"""The look that all plots share, and their files.

Colours are Okabe and Ito's, which stay apart under colour blindness. Series also differ in dash
or marker, for print.
"""

import contextlib
import io
import re
import warnings
from collections.abc import Iterator
from itertools import cycle
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

BLUE, ORANGE, GREEN, RED, SKY, PURPLE = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#d55e00",
    "#56b4e9",
    "#cc79a7",
)
INK, GREY, FAINT = "#1c2430", "#76808c", "#dfe3e8"
WIDTH_INCHES = 9.6
_LABELLED_FAULTS = 8
FORMS = {"svg": ("Date", "Creator", "Format", "Type"), "pdf": ("CreationDate",), "png": ()}
"""The kinds of file, each with the metadata to leave out of it."""


def line_styles() -> Iterator[dict[str, Any]]:
    colours, dashes = cycle([BLUE, ORANGE, GREEN, PURPLE, SKY, RED]), cycle(["-", "--", "-.", ":"])
    return ({"color": c, "linestyle": dash} for c, dash in zip(colours, dashes, strict=True))


@contextlib.contextmanager
def house_style() -> Iterator[None]:
    """Figures are made and saved inside this."""
    with warnings.catch_warnings(), matplotlib.rc_context():
        # SVG keeps text as text, and the viewer has fonts for scripts that matplotlib's lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(
            {
                "font.size": 9.5,
                "font.sans-serif": ["DejaVu Sans"],
                "text.parse_math": False,  # a user's `$` is a dollar
                "axes.spines.top": False,
                "axes.spines.right": False,
                "axes.edgecolor": GREY,
                "axes.grid": True,
                "axes.axisbelow": True,
                "axes.titlesize": 10,
                "grid.color": FAINT,
                "grid.linewidth": 0.6,
                "lines.linewidth": 1.4,
                "legend.frameon": False,
                "figure.constrained_layout.use": True,
                "svg.fonttype": "none",
                "svg.hashsalt": "brokerlab",
                "pdf.fonttype": 42,
            }
        )
        yield


def plain_log_ticks(axis: Axis) -> None:
    low, high = sorted(axis.get_view_interval())
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axis.set_minor_formatter(NullFormatter())


def encode(figure: Figure, form: str) -> bytes:
    """The same bytes for the same figure: no date goes in."""
    file = io.BytesIO()
    figure.savefig(file, format=form, metadata=dict.fromkeys(FORMS[form]))
    return file.getvalue()


def svg_of(figure: Figure | None) -> bytes | None:
    return encode(figure, "svg") if figure else None


def inline(svg: bytes, prefix: str) -> str:
    """An SVG file as an element of a page, with ids that no other figure's clash with."""
    text = svg.decode()
    text = re.sub(r' xmlns(:\w+)?="[^"]*"', "", text[text.index("<svg") :], count=2)
    return re.sub(
        r'(<\w+ id="|<use xlink:href="#|(?:clip-path="|style="fill: )url\(#)', rf"\1{prefix}-", text
    )


def label_fault(axes: Axes, title: str, at_s: float, number: int, faults: int) -> None:
    """Name one of so many faults above a plot, on three lines in turn, unless they are too many."""
    if faults <= _LABELLED_FAULTS:
        axes.annotate(
            title,
            (at_s, 1),
            (0, 3 + 11 * (number % 3)),
            xycoords=axes.get_xaxis_transform(),
            textcoords="offset points",
            size=8.5,
        )
