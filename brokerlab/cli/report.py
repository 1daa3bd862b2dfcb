"""The commands that take run folders."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from brokerlab.formats.errors import BadInput


class PlotFormat(StrEnum):
    SVG = "svg"
    PDF = "pdf"


def report(
    folder: Annotated[
        Path, typer.Argument(help="A run's or a sweep's folder.", show_default=False)
    ],
    plots: Annotated[
        PlotFormat, typer.Option(help="The form of the files in plots/.", case_sensitive=False)
    ] = PlotFormat.SVG,
    measures: Annotated[
        list[str] | None,
        typer.Option(
            "--measure", metavar="NAME", help="For a sweep: draw this column of runs.csv."
        ),
    ] = None,
) -> None:
    """Judge a run again from its history, or sum up a sweep. Write the page, plots and tables."""
    from brokerlab.experiments.sweep_folder import MANIFEST

    if (folder / MANIFEST).is_file():
        _report_sweep(folder, measures or [])
    elif measures:
        raise BadInput(f"--measure is for a sweep's folder, and {folder} has no {MANIFEST}")
    else:
        _report_run(folder, plots)


def _report_sweep(folder: Path, measures: list[str]) -> None:
    from brokerlab.cli.scenario_output import show_table
    from brokerlab.experiments import sweep_summary
    from brokerlab.experiments.stored_sweep import StoredSweep

    for table in sweep_summary.write(StoredSweep.read(folder), measures):
        show_table(table)
    print(f"\nResults are in {folder}")


def _report_run(folder: Path, plots: PlotFormat) -> None:
    from brokerlab.cli.scenario_output import show_run
    from brokerlab.reports import run_report
    from brokerlab.scenarios.run_folder import Run
    from brokerlab.systems.table import CHECKERS, REPORTS

    run = Run.read(folder, CHECKERS)
    run.save_result()
    run_report.write(run, plots.value, REPORTS)
    show_run(run, REPORTS)


def compare(
    folders: Annotated[list[Path], typer.Argument(help="Run folders.", show_default=False)],
    out: Annotated[Path, typer.Option(help="The page; a CSV file goes beside it.")] = Path(
        "compare.html"
    ),
) -> None:
    """Set runs side by side."""
    from brokerlab.cli.scenario_output import show_table
    from brokerlab.reports import compare
    from brokerlab.systems.table import CHECKERS, REPORTS

    if out.suffix.lower() != ".html":
        raise BadInput(f"--out {out}: name a file that ends in .html")
    for table in compare.compare(folders, out, CHECKERS, REPORTS):
        show_table(table)
    print(f"\nThe page is {out}")
