"""Reads a trace of tasks from CSV."""

import re
import reprlib
from collections.abc import Mapping
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from brokerlab.formats import csv_tables
from brokerlab.formats.documents import suggestion
from brokerlab.formats.units import DURATION, SIZE
from brokerlab.systems.scheduling.events import CLASSES
from brokerlab.systems.scheduling.inputs.distribution import MAX_TIME_S
from brokerlab.systems.scheduling.inputs.graph import MAX_BYTES
from brokerlab.systems.scheduling.model import TaskClass

MAX_FILE_BYTES = 128 << 20
_END = "end_timestamp"
"""In the place of arrivals, as Azure's traces of functions have it."""
COLUMNS = {
    "at": ("at", "arrival", "arrival_time", "release", "released", "submit_time", "time", _END),
    "work": ("work", "duration", "runtime"),
    "deadline": ("deadline",),
    "id": ("id", "task", "task_id"),
    "class": ("class",),
    "cores": ("cores",),
    "origin": ("origin",),
    "input": ("input",),
}
"""The headings that each column may have. A quantity's may end in its unit."""
_DIMENSIONS = dict.fromkeys(("at", "work", "deadline"), DURATION) | {"input": SIZE}
_UNIT = re.compile(r"(?<![^\W\d_])[^\W\d_]*$")


class Row(Struct, gc=False):
    """A task. What is None is left to the workload."""

    place: str
    at: float
    work: float | None = None
    deadline: float | None = None
    id: str | None = None
    task_class: TaskClass | None = None
    cores: int | None = None
    origin: str | None = None
    input: int | None = None


class Trace(NamedTuple):
    rows: list[Row]
    """In order of arrival."""
    unread: list[str]
    """The headings that mean nothing here."""


def read_trace(path: Path, renamed: Mapping[str, str]) -> Trace:
    """`renamed` gives the heading of any column that has another. Raises ValueError."""
    aliases = _aliases(renamed)
    rows: list[Row] = []
    ids, headings = set[str](), list[str]()
    for cells in csv_tables.read_rows(path, [*{"at": "", **renamed}], MAX_FILE_BYTES, aliases):
        if not headings:
            headings = list(cells.cells)
            for heading in renamed.values():
                if csv_tables.tidy(heading) not in headings:
                    raise ValueError(f"{path}: no column is headed {heading!r}")
        rows.append(row := _row(cells, aliases))
        if row.id in ids:
            raise ValueError(f"{row.place}: the id {row.id!r} is given twice")
        if row.id:
            ids.add(row.id)
    if not rows:
        raise ValueError(f"{path}: has no task below its headings")
    if any(heading.startswith(_END) and aliases.get(heading) == "at" for heading in headings):
        _count_from_starts(rows)
    rows.sort(key=attrgetter("at"))
    return Trace(rows, [heading for heading in headings if heading and heading not in aliases])


def _aliases(renamed: Mapping[str, str]) -> dict[str, str]:
    """The column of each heading."""
    aliases: dict[str, str] = {}
    for column in COLUMNS.keys() - renamed.keys():
        units = _DIMENSIONS[column].units if column in _DIMENSIONS else ()
        for name in COLUMNS[column]:
            aliases |= dict.fromkeys([name, *(f"{name}_{unit}" for unit in units if unit)], column)
    return aliases | {csv_tables.tidy(heading): column for column, heading in renamed.items()}


def _count_from_starts(rows: list[Row]) -> None:
    first = min(row.at - (row.work or 0) for row in rows)
    for row in rows:
        row.at = row.at - (row.work or 0) - first


def _row(row: csv_tables.Row, aliases: Mapping[str, str]) -> Row:
    values: dict[str, Any] = {
        column: _value(row, heading, column)
        for heading, cell in row.cells.items()
        if cell and (column := aliases.get(heading))
    }
    if "at" not in values:
        raise ValueError(f"{row.place}: this row has no arrival time")
    return Row(row.place, task_class=values.pop("class", None), **values)


def _value(row: csv_tables.Row, heading: str, column: str) -> object:
    cell = row.cells[heading]
    match column:
        case "id" if cell.lower() in ("total", "totals", "sum"):
            raise _refusal(row, heading, "remove a row of totals, or give this task another id")
        case "id" if "\0" in cell:
            raise _refusal(row, heading, "an id cannot hold a NUL character")
        case "id":
            return cell
        case "class" if cell.lower() not in CLASSES:
            raise _refusal(row, heading, suggestion(cell, CLASSES))
        case "class" | "origin":
            return cell.lower()
        case "cores":
            if (cores := row.number(heading)) < 1 or not cores.is_integer():
                raise _refusal(row, heading, "write a whole number, from 1")
            return int(cores)
        case "input":
            return round(_quantity(row, heading, column, MAX_BYTES))
    return _quantity(row, heading, column, MAX_TIME_S)


def _quantity(row: csv_tables.Row, heading: str, column: str, most: float) -> float:
    """In the cell's own unit, or else the heading's, or else seconds or bytes."""
    dimension, found = _DIMENSIONS[column], _UNIT.search(row.cells[heading])
    own = found[0] if found else ""
    if own == row.cells[heading] or (own and own.lower() not in dimension.units):
        cause = f"write a {dimension.noun}, as a number or like {dimension.examples}"
        raise _refusal(row, heading, cause)
    unit = own.lower() or (heading.rpartition("_")[2] if "_" in heading else "")
    number = row.number(heading, own) * dimension.units.get(unit, 1)
    if number < 0:
        raise _refusal(row, heading, f"a {dimension.noun} cannot be negative")
    if number > most:
        raise _refusal(row, heading, f"the limit is {most:g} {dimension.base}")
    return round(number, 9)


def _refusal(row: csv_tables.Row, heading: str, cause: str) -> ValueError:
    return ValueError(f"{row.place}: `{heading}` is {reprlib.repr(row.cells[heading])}; {cause}")
