"""`brokerlab hunt`."""

import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from brokerlab.cli.scenario import DaskAddress, File, Overrides, say
from brokerlab.formats.errors import BadInput, CannotRun
from brokerlab.formats.units import DURATION

if TYPE_CHECKING:
    from brokerlab.experiments.hunt.hunt import Hunt


def hunt(
    file: File,
    time: Annotated[
        str, typer.Option("--for", metavar="TIME", help="How long to search. Shrinking is extra.")
    ] = "10m",
    seed: Annotated[
        int | None, typer.Option(min=0, help="Fixes the search.", show_default="the file's")
    ] = None,
    faults: Annotated[
        str | None,
        typer.Option(metavar="KIND,KIND", help="Kinds of fault to try.", show_default="all"),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(help="A new folder, or one to resume.", show_default="runs/NAME-hunt-ID"),
    ] = None,
    overrides: Overrides = None,
    jobs: Annotated[
        int | None,
        typer.Option(min=1, max=256, help="Runs at a time.", show_default="2 for built-in clients"),
    ] = None,
    scheduler: DaskAddress = None,
) -> None:
    """Search for faults that fail a scenario. Exit 1 and found.yaml on a find, else 0."""
    from brokerlab.experiments.hunt.hunt import Hunt

    kinds = {word.strip().lower() for word in (faults or "").split(",")} - {""}
    if faults is not None and not kinds:
        raise BadInput("--faults: name kinds of fault, like kill,link-down")
    for_s = _seconds(time)
    search = Hunt(file, seed=seed, kinds=kinds, out=out, overrides=overrides or (), say=say)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        search.run(for_s, jobs, scheduler)
    except KeyboardInterrupt:
        _show_account(search)
        say("Interrupted. The same command resumes the hunt.")
        raise
    _show_account(search)
    if search.find:
        raise typer.Exit(1)
    if search.account.unjudged >= len(search.account.judged):
        raise CannotRun("Too few schedules could be judged to say that nothing fails.")
    print(f"Nothing found. The account is in {search.out / 'report.html'}")


def _seconds(text: str) -> float:
    try:
        seconds = DURATION.parse(text)
    except ValueError as error:
        raise BadInput(f"--for: {error}") from None
    if not 0 < seconds <= 365 * 86400:
        raise BadInput("--for: give a time above 0, and of at most a year")
    return seconds


def _show_account(search: "Hunt") -> None:
    from brokerlab.cli.scenario_output import show_table
    from brokerlab.experiments.hunt.hunt_folder import FOUND, reproduction

    account = search.account
    for table in account.tables():
        show_table(table)
    print(f"\n{account.summary()}")
    for remark in account.remarks():
        print(f"note: {remark}")
    if find := search.find:
        print(f"\nFOUND  {search.out / FOUND}")
        for step in (step for schedule in find.trial for step in schedule):
            print(f"  {step}")
        for reason in find.reasons:
            print(f"  - {reason}")
        print(f"{reproduction(find)} The report is {search.out / find.folder / 'report.html'}")
