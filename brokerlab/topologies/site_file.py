"""Reads the positions of a field's sensors and gateways from a CSV file."""

import csv
import io
import re
import reprlib
from pathlib import Path

from brokerlab.formats.files import read_bounded
from brokerlab.topologies.radio import Kind, Site

MAX_SENSORS = 200_000
MAX_GATEWAYS = 20_000
MAX_METRES = 1e7
MAX_FILE_BYTES = 16 << 20

_COLUMNS = ("kind", "x", "y")
_PREFIXES: dict[Kind, str] = {"gateway": "g", "sensor": "n"}
_TITLE_LINES = 20


def read_sites(path: Path) -> list[Site]:
    """Columns `kind`, `x` and `y`, in any order among others. Each kind is numbered from 1."""
    data = read_bounded(path, MAX_FILE_BYTES)
    # Only ASCII cells are used, so a note in some other encoding does no harm.
    lines = io.StringIO(data.decode("utf-8-sig", "replace"), newline=None).readlines()
    heading, delimiter, names = _heading(path, lines)
    rows = csv.reader(lines[heading:], delimiter=delimiter, skipinitialspace=True)
    found: dict[Kind, list[Site]] = {kind: [] for kind in _PREFIXES}
    line = heading + 1  # where the next row starts
    try:
        for row in rows:
            cells = [cell.strip().lower() for cell in row]
            _check_quotes(cells, delimiter)
            if any(cells[len(names) :]):
                raise ValueError(f"{len(cells)} cells under {len(names)} headings")
            if any(cells):
                site = _site(dict(zip(names, cells, strict=False)), found, delimiter)
                found[site.kind].append(site)
            line = heading + rows.line_num + 1
    except ValueError as error:
        raise ValueError(f"{path}:{line}: {error}") from None
    except csv.Error as error:
        raise ValueError(f"{path}:{line}: {error}; is a quote on this line left open?") from None
    for (kind, sites), limit in zip(found.items(), (MAX_GATEWAYS, MAX_SENSORS), strict=True):
        if not 1 <= len(sites) <= limit:
            raise ValueError(f"{path}: has {len(sites):,} {kind}s; a field has 1 to {limit:,}")
    return found["gateway"] + found["sensor"]


def _check_quotes(cells: list[str], delimiter: str) -> None:
    """Refuse a quoted cell that holds rows. A note may span lines, but not those of nodes."""
    for cell in cells:
        for line in cell.split("\n")[1:]:
            words = [word.strip(' "') for word in line.split(delimiter)]
            if len(words) > 1 and not _PREFIXES.keys().isdisjoint(words):
                raise ValueError(
                    "a quote on this line is left open, so the rows below it would be read as "
                    "one cell; close it or remove it"
                )


def _heading(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The number of the line that names the columns, its delimiter, and those names."""
    for number, line in enumerate(lines[:_TITLE_LINES], 1):
        for delimiter in ",;\t|":
            cells = next(
                csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), []
            )
            names = [cell.lower().replace("(m)", "").strip() for cell in cells]
            if all(names.count(name) == 1 for name in _COLUMNS):
                return number, delimiter, names
    raise ValueError(
        f"{path}: no line at the top names the columns `kind`, `x` and `y`, once each; "
        "add one, and save the file as UTF-8 CSV"
    )


def _site(cells: dict[str, str], before: dict[Kind, list[Site]], delimiter: str) -> Site:
    kind = next((kind for kind in _PREFIXES if kind == cells.get("kind")), None)
    if kind is None:
        raise ValueError(
            f"`kind` is {reprlib.repr(cells.get('kind', ''))}; write sensor or gateway"
        )
    name = f"{_PREFIXES[kind]}{len(before[kind]) + 1}"
    for given in (cells.get("id", ""), cells.get("name", "")):
        if given != name and re.fullmatch(r"[gn]\d+", given):
            raise ValueError(f"nodes are numbered in order, so this one is {name} and not {given}")
    return Site(name, kind, *(_metres(axis, cells.get(axis, ""), delimiter) for axis in "xy"))


def _metres(axis: str, cell: str, delimiter: str) -> float:
    text = cell.replace(",", ".") if delimiter == ";" else cell
    number = re.fullmatch(r"([+-]?(?:\d++(?:\.\d*+)?|\.\d++)(?:e[+-]?\d++)?)\s*m?", text)
    if number and abs(metres := float(number[1])) <= MAX_METRES:
        return metres
    raise ValueError(
        f"`{axis}` is {reprlib.repr(cell)}; write metres like 12.5, up to {MAX_METRES:,.0f}"
    )
