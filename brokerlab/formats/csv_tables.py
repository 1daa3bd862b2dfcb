"""Reading a CSV table with named columns, as spreadsheets and people save it."""

import csv
import io
import re
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from brokerlab.formats.files import read_bounded

_TITLE_LINES = 20
_NUMBER = re.compile(r"[+-]?(?:\d++(?:\.\d*+)?|\.\d++)(?:e[+-]?\d{1,2})?", re.ASCII | re.I)
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True)
class Row:
    place: str
    """Its file and line, to begin an error with."""
    cells: dict[str, str]
    """By heading, in lower case."""
    delimiter: str

    def number(self, column: str, unit: str = "") -> float:
        """Raises ValueError. A decimal comma is taken where commas do not part the cells."""
        cell = self.cells[column].removesuffix(unit).rstrip()
        usual_mark = "," if self.delimiter == ";" else "."
        if _MAYBE_THOUSANDS.fullmatch(cell) and usual_mark not in cell:
            cause = "which may be thousands or a fraction; write it with no thousands separator"
            raise ValueError(f"{self.place}: `{column}` is {cell}, {cause}, or add a final 0")
        text = cell if self.delimiter == "," else cell.replace(",", ".")
        if not _NUMBER.fullmatch(text):
            cause = f"`{column}` is {reprlib.repr(cell)}; write a plain number, like 12.5"
            raise ValueError(f"{self.place}: {cause}")
        return float(text)


def read_rows(
    path: Path, columns: Sequence[str], limit_bytes: int, aliases: Mapping[str, str] = {}
) -> Iterator[Row]:
    """The rows under the line that names these columns, among any others. Raises ValueError.

    `aliases` gives the column that each further heading stands for. Cells keep their headings.
    """
    try:
        text = read_bounded(path, limit_bytes).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path}: not UTF-8; save it as UTF-8 CSV") from None
    lines = io.StringIO(text, newline=None).readlines()
    heading, delimiter, names = _heading(path, lines, columns, aliases)
    rows = csv.reader(lines[heading:], delimiter=delimiter, skipinitialspace=True)
    place = f"{path}:{heading + 1}"
    try:
        for row in rows:
            cells = [cell.strip() for cell in row]
            if any(cells[len(names) :]):
                raise ValueError(f"{place}: {len(cells)} cells under {len(names)} headings")
            if any(line.count(delimiter) >= max(len(columns) - 1, 1) for line in _later_lines(row)):
                raise ValueError(f"{place}: a quote is left open, and would hide the rows below")
            if any(cells):
                yield Row(
                    place, dict(zip(names, cells + [""] * len(names), strict=False)), delimiter
                )
            place = f"{path}:{heading + rows.line_num + 1}"
    except csv.Error as error:
        raise ValueError(f"{place}: {error}; is a quote on this line left open?") from None


def _later_lines(row: list[str]) -> list[str]:
    return [line for cell in row for line in cell.split("\n")[1:]]


def tidy(heading: str) -> str:
    """`Work (ms)` becomes `work_ms`."""
    return "_".join(re.findall(r"[^\W_]+", heading.lower()))


def _heading(
    path: Path, lines: list[str], columns: Sequence[str], aliases: Mapping[str, str]
) -> tuple[int, str, list[str]]:
    """The number of the line that names the columns, its delimiter, and its names."""
    for number, line in enumerate(lines[:_TITLE_LINES], 1):
        for delimiter in ",;\t|":
            [cells] = csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True)
            names = list(map(tidy, cells))
            meant = [aliases.get(name, name) for name in names]
            if all(column in meant for column in columns):
                for column in {*columns, *aliases.values()}:
                    if meant.count(column) > 1:
                        raise ValueError(f"{path}:{number}: two columns stand for `{column}`")
                return number, delimiter, names
    wanted = ", ".join(f"`{column}`" for column in columns)
    raise ValueError(f"{path}: no line at the top names the columns {wanted}, once each")
