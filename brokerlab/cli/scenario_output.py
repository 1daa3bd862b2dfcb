"""Progress lines, tables and the verdict, as the terminal shows them."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from brokerlab.reports import tables
from brokerlab.scenarios.checkers.wording import shortened

if TYPE_CHECKING:
    from brokerlab.scenarios.run_folder import Run

_SHOWN = (
    "faults",
    "outages",
    "messages",
    "queues",
    "latency",
    "factory",
    "metrics",
    "commands",
    "links",
)
_STYLES = {"pass": "bold green", "fail": "bold red", "unknown": "bold yellow"}
_MAX_ROWS = 12
_PIPED_WIDTH = 240
_LOG_LINES = 10
_LOG_BYTES = 4096


def _console() -> Console:
    width = None if sys.stdout.isatty() else _PIPED_WIDTH
    return Console(markup=False, emoji=False, highlight=False, width=width)


def show_table(table: tables.Table) -> None:
    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(table.header):
        grid.add_column(name, justify="left" if index < table.labels else "right", overflow="fold")
    for row in table.cells:
        grid.add_row(*row)
    _console().print(Text(f"\n{table.title}", "bold"), grid)


def _failed_commands(run: "Run") -> Iterator[tuple[str, str]]:
    """The name of each command that a reason points to, and its last lines."""
    for command in run.result["commands"]:
        log = f"logs/{command['name']}.log"
        path = run.path / log
        is_named = any(reason.endswith(log) for reason in run.result["reasons"])
        if is_named and path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                file.seek(max(path.stat().st_size - _LOG_BYTES, 0))
                lines = file.read().decode(errors="replace").splitlines()
            if lines:
                yield command["name"], "\n".join(lines[-_LOG_LINES:])


def show_run(run: "Run", systems: Sequence[tables.SystemTables] = ()) -> None:
    result, console = run.result, _console()
    listed = tables.of_result(result)
    for name in filter(listed.__contains__, _SHOWN):
        table = listed[name]
        if len(table.rows) > _MAX_ROWS:
            rows = sorted(table.rows, key=lambda row: -row[1]) if name == "links" else table.rows
            title = f"{table.title} ({_MAX_ROWS} of {len(rows)}; the rest are in result.json)"
            table = replace(table, title=title, rows=rows[:_MAX_ROWS])
        if name == "queues":
            table = replace(table, rows=[[shortened(row[0], 40), *row[1:]] for row in table.rows])
        show_table(table)
    for system in systems:
        for table in list(tables.of_system(result, system).values())[:1]:
            show_table(table)
    for name, tail in _failed_commands(run):
        console.print(Text(f"\nThe end of logs/{name}.log", "bold"))
        console.print(Text.from_ansi(tail), soft_wrap=True)
    console.print()
    for warning in result["warnings"]:
        console.print(Text.assemble(("warning: ", "yellow"), warning), soft_wrap=True)
    style = _STYLES[result["verdict"]]
    console.print(Text.assemble((result["verdict"].upper(), style), f"  {result['name']}"))
    for reason in result["reasons"]:
        console.print(f"  - {reason}", soft_wrap=True)
    console.print(f"Results are in {run.path}", soft_wrap=True)
