"""Progress lines, tables and the verdict, as the terminal shows them."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from brokerlab.reports import tables

if TYPE_CHECKING:
    from brokerlab.scenarios.run_folder import Run

_SHORT = ("faults", "messages", "latency", "factory", "commands", "links")
_STYLES = {"pass": "bold green", "fail": "bold red", "unknown": "bold yellow"}
_MAX_ROWS = 12
_PIPED_WIDTH = 240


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


def show_run(run: "Run", systems: Sequence[tables.SystemTables] = ()) -> None:
    result, console = run.result, _console()
    for name, table in tables.of_result(result).items():
        if name in _SHORT and len(table.rows) <= _MAX_ROWS:
            show_table(table)
        elif name in _SHORT:
            rows = sorted(table.rows, key=lambda row: -row[1]) if name == "links" else table.rows
            title = f"{table.title} ({_MAX_ROWS} of {len(rows)}; the rest are in result.json)"
            show_table(replace(table, title=title, rows=rows[:_MAX_ROWS]))
    for system in systems:
        for table in list(tables.of_system(result, system).values())[:1]:
            show_table(table)
    console.print()
    for warning in result["warnings"]:
        console.print(Text.assemble(("warning: ", "yellow"), warning), soft_wrap=True)
    style = _STYLES[result["verdict"]]
    console.print(Text.assemble((result["verdict"].upper(), style), f"  {result['name']}"))
    for reason in result["reasons"]:
        console.print(f"  - {reason}", soft_wrap=True)
    console.print(f"Results are in {run.path}", soft_wrap=True)
