"""Reads the positions of a field's nodes: a table with headings, or a bare `id x y` list."""

import csv
import io
import re
import reprlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from brokerlab.formats.files import read_bounded
from brokerlab.topologies.radio import Kind, Site

MAX_SENSORS = 200_000
MAX_GATEWAYS = 20_000
MAX_METRES = 1e7
MAX_FILE_BYTES = 16 << 20

_PREFIXES: dict[Kind, str] = {"gateway": "g", "sensor": "n"}
_TITLE_LINES = 100
_BLANKS = " "
"""As a delimiter: any run of spaces and tabs."""
_DELIMITERS = (";", "\t", "|", ",", _BLANKS)
_COMMENTS = ("#", "%", "//")
_NUMBER = re.compile(r"([+-]?(?:\d++(?:\.\d*+)?|\.\d++)(?:e[+-]?\d++)?)\s*m?")
_SUMMARIES = {"total", "sum", "mean", "average"}
_BARE_COLUMNS = {2: ["x", "y"], 3: ["id", "x", "y"]}


class Positions(NamedTuple):
    sites: list[Site]
    """Gateways first. Each kind is numbered from 1, in the order of its rows."""
    warnings: list[str]


class _Layout(NamedTuple):
    skipped: int
    """The lines above the first row."""
    delimiter: str
    columns: list[str]
    is_bare: bool = False


def read_positions(path: Path) -> Positions:
    """Without a `kind` column, every row is a sensor. Raises ValueError."""
    data = read_bounded(path, MAX_FILE_BYTES)
    # Only ASCII cells are used, so a note in some other encoding does no harm.
    lines = io.StringIO(data.decode("utf-8-sig", "replace"), newline=None).readlines()
    layout = _layout(path, lines)
    found: dict[Kind, list[Site]] = {kind: [] for kind in _PREFIXES}
    ids: set[str] = set()
    warnings: list[str] = []
    for line, row in _rows(path, lines, layout):
        try:
            site = _site(row, found, layout)
            if layout.is_bare and "id" in row:
                _check_id(row["id"], ids)
        except ValueError as error:
            raise ValueError(f"{path}:{line}: {error}") from None
        found[site.kind].append(site)
        given = row.get("id", "")
        is_renumbered = given.isdecimal() and given.lstrip("0") != site.name[1:]
        if is_renumbered and "kind" not in row and not warnings:
            warnings.append(
                f"{path.name}:{line}: sensors are numbered by row, so id {given} is {site.name}"
            )
    for (kind, sites), limit in zip(found.items(), (MAX_GATEWAYS, MAX_SENSORS), strict=True):
        if not 1 <= len(sites) <= limit and (kind == "sensor" or "kind" in layout.columns):
            raise ValueError(f"{path}: has {len(sites):,} {kind}s; a field has 1 to {limit:,}")
    return Positions(found["gateway"] + found["sensor"], warnings)


def _layout(path: Path, lines: list[str]) -> _Layout:
    """Finds the line that names the columns, or else the first row of a bare list."""
    top = [line[:10_000] for line in lines[:_TITLE_LINES]]
    for number, line in enumerate(top, 1):
        heading = line.lower().replace("(m)", "").lstrip("#%/ ")
        for delimiter in _DELIMITERS:
            names = _cells(heading, delimiter)
            is_heading = names.count("x") == names.count("y") == 1 >= names.count("kind")
            # A sentence can hold the words x and y too.
            if is_heading and (delimiter != _BLANKS or _heads_row(names, top[number:])):
                return _Layout(number, delimiter, names)
    for number, line in enumerate(top, 1):
        for delimiter in _DELIMITERS if _is_row(line) else ():
            cells = _cells(line, delimiter)
            if sum(_number(cell, delimiter) is not None for cell in cells[-2:]) < 2:
                continue
            if len(cells) not in _BARE_COLUMNS:
                raise ValueError(
                    f"{path}:{number}: a bare list has the columns `id x y`, or `x y`; for "
                    f"{len(cells)} columns, add a line that names them, `x` and `y` once each"
                )
            _check_title(path, top[: number - 1], len(cells))
            return _Layout(number - 1, delimiter, _BARE_COLUMNS[len(cells)], is_bare=True)
    raise ValueError(
        f"{path}: no line at the top names the columns `x` and `y`, once each, or is a row like "
        "`1 20.5 13`; add one, and save the file as UTF-8 text"
    )


def _heads_row(names: list[str], below: list[str]) -> bool:
    return len(next(filter(_is_row, below), "").split()) == len(names)


def _check_title(path: Path, lines: list[str], columns: int) -> None:
    """Refuse to take a broken first row, or headings of other columns, for a title."""
    for number, line in enumerate(lines, 1):
        if re.search(r"\blat(itude)?\b|: *geo\b", line, re.IGNORECASE):
            raise ValueError(f"{path}:{number}: positions are `x` and `y` in metres, not degrees")
        if columns == 2 and re.fullmatch(r"\W*(id|node|mote)\W+\w+\W*", line, re.IGNORECASE):
            raise ValueError(f"{path}:{number}: beside an id, a row needs both `x` and `y`")
        if re.match(r"\s*\d+[\s,;|]+[-+.\d]", line):
            raise ValueError(f"{path}:{number}: this row does not end in the numbers x and y")


def _is_row(line: str) -> bool:
    """TSPLIB's files end in EOF."""
    return line.strip() not in ("", "EOF") and not line.lstrip().startswith(_COMMENTS)


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter == _BLANKS:
        return line.lower().split()
    cells = next(csv.reader([line.rstrip().rstrip(delimiter)], delimiter=delimiter), [])
    return [cell.lower().strip(' \t"') for cell in cells]


def _rows(path: Path, lines: list[str], layout: _Layout) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line, and its cells by column."""
    skipped, delimiter, columns, is_bare = layout
    has_comments = is_bare or delimiter == _BLANKS
    body = [line if _is_row(line) or not has_comments else "" for line in lines[skipped:]]
    if delimiter == _BLANKS or (is_bare and delimiter == "\t"):
        body = [delimiter.join(line.partition("#")[0].split()) for line in body]
    rows = csv.reader(body, delimiter=delimiter, skipinitialspace=True)
    line = skipped + 1  # where the next row starts
    try:
        for row in rows:
            cells = [cell.strip().lower() for cell in row]
            _check_quotes(cells, delimiter)
            if any(cells[len(columns) :]):
                raise ValueError(f"{len(cells)} cells under {len(columns)} headings")
            if any(cells):
                yield line, dict(zip(columns, cells, strict=False))
            line = skipped + rows.line_num + 1
    except ValueError as error:
        raise ValueError(f"{path}:{line}: {error}") from None
    except csv.Error as error:
        raise ValueError(f"{path}:{line}: {error}; is a quote on this line left open?") from None


def _check_quotes(cells: list[str], delimiter: str) -> None:
    """Refuse a quoted cell that holds rows. A note may span lines, but not those of nodes."""
    for cell in cells:
        for line in cell.split("\n")[1:]:
            words = [word.strip(' "') for word in line.split(delimiter)]
            numbers = [word for word in words if _number(word, delimiter) is not None]
            if len(numbers) > 1 or (len(words) > 1 and not _PREFIXES.keys().isdisjoint(words)):
                raise ValueError(
                    "a quote on this line is left open, so the rows below it would be read as "
                    "one cell; close it or remove it"
                )


def _check_id(given: str, ids: set[str]) -> None:
    """Refuse a first column that could be the x of `x y z`, or a kind."""
    if given in ids or given in _PREFIXES or re.fullmatch(r"-.*|\d*[.,]\d*[1-9]\d*", given):
        raise ValueError(
            f"{reprlib.repr(given)} is no new id; unless the columns are `id x y`, add a line "
            "that names them"
        )
    ids.add(given)


def _site(cells: dict[str, str], before: dict[Kind, list[Site]], layout: _Layout) -> Site:
    written = cells.get("kind", "") if "kind" in layout.columns else "sensor"
    kind = next((kind for kind in _PREFIXES if kind == written), None)
    if kind is None:
        raise ValueError(f"`kind` is {reprlib.repr(written)}; write sensor or gateway")
    if "kind" not in layout.columns and "gateway" in cells.values():
        raise ValueError("this row says gateway; name that column `kind`")
    if "kind" not in layout.columns and not _SUMMARIES.isdisjoint(cells.values()):
        raise ValueError("this row sums up the others; remove it")
    name = f"{_PREFIXES[kind]}{len(before[kind]) + 1}"
    for given in (cells.get("id", ""), cells.get("name", "")):
        if given != name and re.fullmatch(r"[gn]\d+", given):
            raise ValueError(f"nodes are numbered in order, so this one is {name} and not {given}")
    x, y = (_metres(axis, cells.get(axis, ""), layout.delimiter) for axis in "xy")
    return Site(name, kind, x, y)


def _number(cell: str, delimiter: str) -> float | None:
    found = _NUMBER.fullmatch(cell.replace(",", ".") if delimiter == ";" else cell)
    return float(found[1]) if found else None


def _metres(axis: str, cell: str, delimiter: str) -> float:
    metres = _number(cell, delimiter)
    if metres is None or abs(metres) > MAX_METRES:
        raise ValueError(
            f"`{axis}` is {reprlib.repr(cell)}; write metres like 12.5, up to {MAX_METRES:,.0f}"
        )
    return metres
