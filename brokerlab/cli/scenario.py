"""The commands that take a scenario file."""

import json
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from brokerlab.formats import files
from brokerlab.formats.errors import BadInput, CannotRun

File = Annotated[Path, typer.Argument(help="A scenario file.", show_default=False)]
Out = Annotated[
    Path | None, typer.Option(help="A new or empty folder.", show_default="runs/NAME-TIME")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change one value, like faults.0.at=2s."),
]
DaskAddress = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Run on this Dask cluster, like tls://host:8786."),
]


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def run(
    file: File,
    out: Out = None,
    overrides: Overrides = None,
    report: Annotated[bool, typer.Option(help="Draw report.html.")] = True,
    junit: Annotated[Path | None, typer.Option(help="Write the verdict as JUnit XML.")] = None,
    quiet: Annotated[bool, typer.Option("--quiet", help="Show no progress.")] = False,
) -> None:
    """Run a scenario. Exit 0 pass, 1 fail or unknown, 2 bad input, 3 could not run."""
    from brokerlab.cli.scenario_output import show_run
    from brokerlab.reports.junit import document
    from brokerlab.scenarios import runner
    from brokerlab.systems.table import CHECKERS, REPORTS, load_scenario

    scenario = load_scenario(file, overrides or ())
    if junit and (junit.is_dir() or not (junit.parent.is_dir() or junit.parent == out)):
        raise BadInput(f"--junit {junit}: name a file in a folder that exists, or in --out")
    finished = runner.run(scenario, out, (lambda _: None) if quiet else say, CHECKERS)
    if finished.unrecorded:
        say(finished.unrecorded)
    exit_code = finished.result["exit_code"]
    if exit_code in (0, 1):
        show_run(finished, REPORTS)
    else:
        say("\n".join([*finished.result["reasons"], f"What was recorded is in {finished.path}"]))
    if junit:
        files.write_output(junit, document(finished.result, REPORTS))
    if report:
        from brokerlab.reports import run_report

        run_report.write(finished, systems=REPORTS)
    raise typer.Exit(exit_code)


def validate(file: File, overrides: Overrides = None) -> None:
    """Check a scenario without running it. Needs no root. Exit 0 or 2."""
    from brokerlab.systems.table import load_scenario

    scenario = load_scenario(file, overrides or ())
    for line in (*scenario.scenario.warnings, *scenario.missing_here()):
        say(f"warning: {line}")
    print(f"{file}: valid")


def sweep(
    file: File,
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B", help="Values to try. Several of these make a matrix."),
    ] = None,
    seeds: Annotated[int, typer.Option(help="Runs of each variant, from the file's seed on.")] = 1,
    out: Annotated[
        Path | None,
        typer.Option(help="A new folder, or one to resume.", show_default="runs/NAME-sweep-ID"),
    ] = None,
    overrides: Overrides = None,
    jobs: Annotated[
        int, typer.Option(min=1, max=256, help="Runs at a time. More than 1 disturbs timings.")
    ] = 1,
    commands: Annotated[
        bool, typer.Option("--commands", help="Print the remaining runs' commands; run nothing.")
    ] = False,
    scheduler: DaskAddress = None,
) -> None:
    """Run a scenario over values and seeds. The same command resumes it."""
    from brokerlab.cli.scenario_output import show_table
    from brokerlab.experiments import sweep_summary
    from brokerlab.experiments.sweep import Sweep
    from brokerlab.experiments.variants import matrix

    experiment = Sweep(file, matrix(vary or ()), seeds, out, overrides or ())
    if commands and scheduler is not None:
        raise BadInput("--commands runs nothing, so it takes no --scheduler")
    if commands:
        for command in experiment.commands(say):
            print(command)
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        experiment.run(say, jobs, scheduler)
    except KeyboardInterrupt:
        sweep_summary.write(experiment, figures=False)
        say("Interrupted. The same command resumes the sweep.")
        raise
    for table in sweep_summary.write(experiment):
        show_table(table)
    print(f"\n{sweep_summary.METHOD}\nResults are in {experiment.out}")
    if gaps := experiment.gaps():
        say(gaps)
        raise typer.Exit(CannotRun.exit_code)


def schema() -> None:
    """Print the JSON Schema of a scenario file, for editors."""
    from brokerlab.scenarios.model.schema import json_schema
    from brokerlab.systems.table import SECTIONS

    print(json.dumps(json_schema(*SECTIONS), indent=2))
