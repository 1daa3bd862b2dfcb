"""report.html for one run, and its plots and tables as files of their own."""

import shlex
from collections.abc import Sequence

import yaml

from brokerlab.formats import files
from brokerlab.reports import drawing, maps, tables, timeline, times
from brokerlab.reports.page import Page, Section
from brokerlab.reports.paper import column, distributions, latex
from brokerlab.reports.system import SystemReport
from brokerlab.reports.tables import Table, spell
from brokerlab.scenarios.result import Result, section
from brokerlab.scenarios.run_folder import Run

_PLOTS = {"timeline": timeline.draw, "topology": maps.topology}


def write(run: Run, export: str | None = None, systems: Sequence[SystemReport] = ()) -> None:
    """With `export` (svg or pdf), also plots/ in that form, tables/, and figures/ for a paper."""
    listed = tables.of_result(run.result)
    systems = [each for each in systems if section(run.result, each.key) is not None]
    system_sections = []
    with drawing.house_style():
        figures = {name: figure for name, draw in _PLOTS.items() if (figure := draw(run))}
        svgs = {name: drawing.encode(figure, "svg") for name, figure in figures.items()}
        for system in systems:
            own_tables = tables.of_system(run.result, system)
            listed |= own_tables
            if figure := system.plot(run):
                figures[system.plot_name] = figure
                svgs[system.plot_name] = drawing.encode(figure, "svg")
            svg = svgs.get(system.plot_name)
            system_sections.append(Section(system.title, svg=svg, tables=[*own_tables.values()]))
        if export:
            plots = files.make_subfolder(run.path / "plots")
            for name, figure in figures.items():
                content = svgs[name] if export == "svg" else drawing.encode(figure, export)
                files.write_file(plots / f"{name}.{export}", content)
            sheets = files.make_subfolder(run.path / "tables")
            for name, table in listed.items():
                files.write_file(sheets / f"{name}.csv", table.csv())
                files.write_file(sheets / f"{name}.tex", latex.tabular(table))
    if export:
        _write_distributions(run, systems)
    files.write_file(
        run.path / "report.html",
        _page(run, svgs, listed, system_sections, _headlines(run.result, systems)).html(),
    )


def _write_distributions(run: Run, systems: Sequence[SystemReport]) -> None:
    groups = {}
    for label, values in times.of_run(run, systems).items():
        groups[label] = {"": distributions.Distribution()}
        groups[label][""].add(values)
    with column.style():
        for exhibit in distributions.exhibits(groups):
            column.save(exhibit, run.path / "figures")


def _page(
    run: Run,
    svgs: dict[str, bytes],
    listed: dict[str, Table],
    system_sections: Sequence[Section],
    headlines: dict[str, str],
) -> Page:
    def pick(*names: str) -> list[Table]:
        return [listed[name] for name in names if name in listed]

    result = run.result
    environment = dict(result["environment"])
    machine = Table(
        "Versions and machine",
        ["part", "value"],
        list((environment.pop("versions") | environment).items()),
    )
    command = ("sudo " if environment["datapath"] else "") + shlex.join(run.history.run.command)
    sections = [
        Section(
            "Timeline",
            "Dotted lines are faults. A message's latency is drawn at the time it was due, and a "
            "lost message at the time it was confirmed.",
            svgs.get("timeline"),
            pick("faults", "outages", "factory", "metrics", "commands"),
        ),
        Section("Messages", tables=pick("messages", "losses", "queues", "latency", "load")),
        *system_sections,
        Section(
            "Network",
            "Each link shows its mean load in Mbit/s, both directions summed.",
            svgs.get("topology"),
            pick("links", "brokers"),
        ),
        Section(
            "To repeat it",
            _origin(result),
            tables=[machine, *pick("components")],
            listings={
                **({"Command": command} if run.history.run.command else {}),
                "Scenario, with its defaults filled in": yaml.safe_dump(
                    run.history.scenario,
                    sort_keys=False,
                    allow_unicode=True,
                    default_flow_style=None,
                ),
            },
        ),
    ]
    return Page(
        result["name"],
        sections,
        result["verdict"],
        result["reasons"],
        result["warnings"],
        headlines,
    )


def _origin(result: Result) -> str:
    if not (source := result["source"]):
        return ""
    return (
        f"The scenario file was {source['file']}, with SHA-256 {source['sha256']}. "
        "It has any value that is not recorded here."
    )


def _headlines(result: Result, systems: Sequence[SystemReport]) -> dict[str, str]:
    found = tables.figures(result, systems)
    return {
        label: spell(found[key])
        for key, label in tables.headlines(systems, found).items()
        if found.get(key) is not None and key != "imbalance"
    }
