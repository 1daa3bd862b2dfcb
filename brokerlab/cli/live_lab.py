"""The commands that open a lab to look around in, and that enter one from another terminal."""

import json
import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from brokerlab.cli.scenario import File, Out, Overrides, say
from brokerlab.formats import files
from brokerlab.formats.errors import BadInput

Which = Annotated[
    str | None, typer.Option("--lab", metavar="ID", help="Which lab, if several are running.")
]


def shell(file: File, out: Out = None, overrides: Overrides = None) -> None:
    """Start a scenario's lab and workloads, and open Mininet's prompt. You inject the faults."""
    from brokerlab.cli.scenario_output import show_run
    from brokerlab.reports import run_report
    from brokerlab.scenarios import runner
    from brokerlab.systems.table import CHECKERS, REPORTS, load_scenario

    finished = runner.run(
        load_scenario(file, overrides or ()), out, say, CHECKERS, interactive=True
    )
    if finished.unrecorded:
        say(finished.unrecorded)
    if (exit_code := finished.result["exit_code"]) not in (0, 1):
        say("\n".join(finished.result["reasons"]))
        raise typer.Exit(exit_code)
    show_run(finished, REPORTS)
    run_report.write(finished, systems=REPORTS)


def ps(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False,
) -> None:
    """List the labs that are running."""
    from brokerlab.testbed.interactive import registry

    labs = registry.running()
    if as_json:
        rows = [
            {"id": lab.id, "pid": lab.pid, "mode": lab.mode, "folder": lab.folder}
            | {"nodes": list(lab.nodes), "links": list(lab.links)}
            for lab in labs
        ]
        print(json.dumps(rows, indent=2))
        return
    print(f"{'ID':8}{'PID':9}{'MODE':9}{'NODES':32}FOLDER")
    for lab in labs:
        names = list(lab.nodes)
        nodes = " ".join(names if len(names) <= 8 else [*names[:5], f"and {len(names) - 5} more"])
        print(f"{lab.id:8}{lab.pid:<9}{lab.mode:9}{nodes:31} {lab.folder}")


def exec(
    host: str,
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")],
    lab: Which = None,
) -> None:
    """Run a command on a node of a running lab, as root, and exit with its code."""
    from brokerlab.testbed.interactive import registry

    raise typer.Exit(registry.find(lab).run(host.lower(), command))


def capture(
    link: str,
    out: Annotated[
        Path | None,
        typer.Option(
            "--out",
            "-w",
            help="A new file, or - for the pipe.",
            show_default="LINK.pcap, or a pipe",
        ),
    ] = None,
    count: Annotated[int | None, typer.Option(min=1, help="Stop after so many packets.")] = None,
    lab: Which = None,
) -> None:
    """Capture a link of a running lab until Ctrl-C, into a pcap file or a pipe to Wireshark."""
    from brokerlab.testbed.host import requirements
    from brokerlab.testbed.interactive import registry
    from brokerlab.testbed.network import captures

    running = registry.find(lab)
    requirements.demand(requirements.CAPTURE)
    switch, interface = running.link(link)
    out = out or Path(f"{link.lower()}.pcap" if sys.stdout.isatty() else "-")
    if out != Path("-"):
        os.dup2(captures.create_pcap(out), sys.stdout.fileno())
        say(f"writing {out}")
    code = running.run(switch, [*captures.tcpdump(interface), *([f"-c{count}"] if count else [])])
    # The end of the lab, or of the reader, is an ordinary end of a capture.
    raise typer.Exit(0 if code - 128 in (signal.SIGKILL, signal.SIGPIPE) else code)


def graph(
    file: File,
    out: Annotated[
        Path | None,
        typer.Option(help="An .svg, .png or .pdf file.", show_default="FILE's name.svg"),
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Draw a scenario's topology. Needs no root."""
    from brokerlab.reports import drawing, plan_map
    from brokerlab.systems.table import REPORTS, load_scenario

    out = out or Path(f"{file.stem}.svg")
    if (form := out.suffix.lower()[1:]) not in drawing.FORMS:
        raise BadInput(f"--out {out}: name a file that ends in .{', .'.join(drawing.FORMS)}")
    network = load_scenario(file, overrides or ()).scenario.network
    with drawing.house_style():
        own = (report.plot_topology(network) for report in REPORTS)
        picture = drawing.encode(next(filter(None, own), None) or plan_map.draw(network), form)
    files.write_output(out, picture)
    print(out)
