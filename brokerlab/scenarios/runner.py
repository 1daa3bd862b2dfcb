"""From a scenario file to a run folder: perform the scenario, then judge its history."""

import contextlib
import os
import platform
import re
import signal
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import yaml

from brokerlab.formats import files, sudo_user
from brokerlab.formats.errors import BadInput, BrokerlabError
from brokerlab.formats.events.log import EventLog
from brokerlab.formats.events.run import RunAborted, RunEnded, RunStarted
from brokerlab.formats.events.source import RunSource, Source
from brokerlab.scenarios import folder, in_progress
from brokerlab.scenarios.checkers.system import SystemChecker
from brokerlab.scenarios.engines import simulated
from brokerlab.scenarios.model.private_values import recordable, recordable_setting
from brokerlab.scenarios.model.scenario import ScenarioFile
from brokerlab.scenarios.provenance import Provenance
from brokerlab.scenarios.run_folder import Run
from brokerlab.testbed.host import requirements

INTERRUPTED = 128 + signal.SIGINT
TERMINATED = 128 + signal.SIGTERM

Progress = Callable[[str], None]


def demand_machine(file: ScenarioFile) -> None:
    """Raise, with the remedy, if the run could not even start here."""
    if missing := file.missing_here():
        raise BadInput("\n".join(missing))
    if not file.scenario.is_simulated:
        requirements.demand(requirements.NETWORK)  # Off Linux, the import below would fail.
        from brokerlab.scenarios.engines import emulated

        emulated.lab_for(file.scenario, None).demand_machine()


def run(
    file: ScenarioFile,
    out: Path | None,
    progress: Progress,
    systems: Sequence[SystemChecker],
    *,
    interactive: bool = False,
) -> Run:
    """Run a scenario and judge it. Once its folder exists it gets a result, however it ends."""
    if out:
        folder.refuse_used(out)
    if interactive and file.scenario.is_simulated:
        raise BadInput(f"{file.path}: the simulator has no hosts; use `engine: emulated`")
    demand_machine(file)
    provenance = Provenance(file)
    path = out or folder.default_path(file.name)
    run_folder = folder.create(path)
    with in_progress.marked(run_folder):
        with _uninterrupted():
            events = _open_history(file, run_folder, provenance.source)
        error_text = ""
        try:
            with _terminable():
                _perform(file, run_folder, events, progress, interactive)
            events.write(RunEnded())
        except KeyboardInterrupt:
            events.write(RunAborted("the run was interrupted", INTERRUPTED))
        except _Terminated:
            events.write(RunAborted("the run was terminated", TERMINATED))
        except BrokerlabError as error:
            events.write(RunAborted(_without_output(str(error)), error.exit_code))
            error_text = str(error)
        with _uninterrupted():
            events.write(RunSource(provenance.after_run()))
            events.close()
            finished = Run.read(path, systems)
            finished.save_result()
    return replace(finished, unrecorded=error_text if "\n" in error_text else "")


def _without_output(error: str) -> str:
    """An error's first line. The others quote a program's output, which stays in its log."""
    return re.sub(r"The end of (\S+):$", r"See logs/\1", error.partition("\n")[0])


def _perform(
    file: ScenarioFile, run_folder: Path, events: EventLog, progress: Progress, interactive: bool
) -> None:
    if file.scenario.is_simulated:
        simulated.perform(file.scenario, events, progress)
    else:
        from brokerlab.scenarios.engines import emulated

        emulated.perform(file, run_folder, events, progress, interactive)


def _open_history(file: ScenarioFile, run_folder: Path, source: Source) -> EventLog:
    network = file.scenario.network
    scenario = recordable({"version": 1, "name": file.name} | file.scenario.resolved())
    origin = f"# From {source['file']!r}\n# SHA-256 {source['sha256']}\n"
    text = yaml.safe_dump(scenario, sort_keys=False, allow_unicode=True)
    files.write_file(run_folder / "scenario.yaml", origin + text)
    files.make_subfolder(run_folder / "logs")
    events = EventLog(run_folder / "history.jsonl", "runner")
    sudo_user.give(run_folder / "history.jsonl")
    overrides = [word for item in file.overrides for word in ("--set", recordable_setting(item))]
    started = RunStarted(
        scenario=scenario,
        command=["brokerlab", "run", str(file.path), *overrides],
        nodes={node: network.role(node) for node in network.graph},
        links=[[link.near.node, link.far.node] for link in network.links],
        environment={
            "versions": {"brokerlab": version("brokerlab"), "python": platform.python_version()},
            "datapath": None,
            "cores": os.cpu_count(),
        },
    )
    events.write(started)
    events.write(RunSource(source))
    return events


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold back Ctrl-C, so that a second one cannot leave a folder without its result."""
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


class _Terminated(BaseException):
    """Not a KeyboardInterrupt, which Mininet's prompt would swallow."""


@contextlib.contextmanager
def _terminable() -> Iterator[None]:
    """Let SIGTERM, as `timeout`, a CI server or a scheduler sends it, end a run in good order."""

    def stop(*_: object) -> None:
        signal.signal(signal.SIGTERM, lambda *_: None)  # The lab's init process sends it again.
        raise _Terminated

    handler = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGTERM) is stop:
            signal.signal(signal.SIGTERM, handler)
