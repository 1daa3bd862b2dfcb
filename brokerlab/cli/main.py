"""The `brokerlab` command: its verbs, and how failures reach the user.

Commands import what they need when they are called, so that each starts quickly and the
deployable ones run on a machine with no Mininet.
"""

import io
import sys
from collections.abc import Callable

import typer

from brokerlab.cli import (
    admin,
    bench,
    hunt,
    live_lab,
    machine,
    report,
    republish,
    scenario,
    services,
)
from brokerlab.formats import files
from brokerlab.formats.errors import BrokerlabError

INTERRUPTED = 130

app = typer.Typer(
    help="Measure how long a broker, link, gateway or controller failure keeps clients out.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)

_PANELS: dict[str, list[Callable[..., object]]] = {
    "Experiments": [scenario.run, scenario.validate, scenario.sweep, bench.bench, scenario.schema],
    "Searching for faults": [hunt.hunt],
    "An interactive lab": [
        live_lab.shell,
        live_lab.ps,
        live_lab.exec,
        live_lab.capture,
        live_lab.graph,
    ],
    "Results": [report.report, report.compare],
    "This machine": [machine.setup, machine.doctor, machine.init],
    "Deployment": [services.controller, services.listener, admin.credentials],
    "A live cluster": [
        admin.status,
        admin.drain,
        admin.add,
        admin.remove,
        admin.promote,
        republish.republish,
    ],
}
for _panel, _commands in _PANELS.items():
    for _command in _commands:
        app.command(rich_help_panel=_panel)(_command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name that the locale cannot spell.
    try:
        app(prog_name="brokerlab")
    except BrokerlabError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_code)
    except OSError as error:
        if error.errno not in files.NO_SPACE:
            raise
        print(files.DiskFull(error.filename or "brokerlab"), file=sys.stderr)
        sys.exit(files.DiskFull.exit_code)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
