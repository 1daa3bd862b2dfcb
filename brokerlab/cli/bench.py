"""The command that runs the shipped benchmarks."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from brokerlab.cli.scenario import DaskAddress


def bench(
    name: Annotated[str | None, typer.Argument(help="Without one, list them.")] = None,
    quick: Annotated[bool, typer.Option("--quick", help="A short form.")] = False,
    out: Annotated[
        Path | None,
        typer.Option(help="A new folder, or one to resume.", show_default="runs/bench-NAME"),
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a setting of the benchmark."),
    ] = None,
    scheduler: DaskAddress = None,
) -> None:
    """Run a shipped benchmark. The same command resumes it. Exit 1 if it finds a fault."""
    from brokerlab.benchmarks import catalogue
    from brokerlab.cli.scenario_output import show_table

    if name is None:
        for known, subject in catalogue.BENCHMARKS.items():
            print(f"{known:20}{subject}")
        return
    try:
        folder, sections = catalogue.run(name, out, quick, overrides or (), scheduler)
    except KeyboardInterrupt:
        print("Interrupted. The same command resumes the benchmark.", file=sys.stderr)
        raise
    for section in sections:
        for table in section.tables:
            show_table(table)
    print(f"\nThe method and the plots are in {folder / 'report.html'}")
    if failures := [section.failure for section in sections if section.failure]:
        print("\n".join(f"FAIL: {failure}" for failure in failures), file=sys.stderr)
        raise typer.Exit(1)
