"""From a scenario file to a run folder: perform the scenario, then judge its history."""

import contextlib
import os
import platform
import signal
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path

import yaml

from brokerlab.formats import files, sudo_user
from brokerlab.formats.errors import BadInput, BrokerlabError
from brokerlab.formats.events.log import EventLog
from brokerlab.scenarios import folder
from brokerlab.scenarios.model.scenario import ScenarioFile
from brokerlab.scenarios.redaction import Secrets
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


def run(file: ScenarioFile, out: Path | None, progress: Progress, interactive: bool = False) -> Run:
    """Whatever ends a run once its folder exists, the folder gets a result that says so."""
    if out:
        folder.refuse_used(out)
    if interactive and file.scenario.is_simulated:
        raise BadInput(f"{file.path}: the simulator has no hosts; use `engine: emulated`")
    demand_machine(file)
    path = out or folder.default_path(file.name)
    run_folder, secrets = folder.create(path), Secrets()
    with _uninterrupted():
        events = _open_history(file, run_folder, secrets)
    try:
        with _terminable():
            _perform(file, run_folder, events, secrets, progress, interactive)
        events.emit("end")
    except KeyboardInterrupt:
        events.emit("aborted", text="the run was interrupted", exit_code=INTERRUPTED)
    except _Terminated:
        events.emit("aborted", text="the run was terminated", exit_code=TERMINATED)
    except BrokerlabError as error:
        events.emit("aborted", text=secrets.hide(str(error)), exit_code=error.exit_code)
    with _uninterrupted():
        events.close()
        finished = Run.read(path)
        finished.save_result()
    return finished


def _perform(
    file: ScenarioFile,
    run_folder: Path,
    events: EventLog,
    secrets: Secrets,
    progress: Progress,
    interactive: bool,
) -> None:
    if file.scenario.is_simulated:
        from brokerlab.scenarios import simulated

        simulated.perform(file.scenario, events, progress)
    else:
        from brokerlab.scenarios.engines import emulated

        emulated.perform(file, run_folder, events, secrets, progress, interactive)


def _open_history(file: ScenarioFile, run_folder: Path, secrets: Secrets) -> EventLog:
    scenario, network = file.scenario, file.scenario.network
    resolved = secrets.hide_in({"version": 1, "name": file.name} | scenario.resolved())
    text = yaml.safe_dump(resolved, sort_keys=False, allow_unicode=True)
    folder.save(run_folder / "scenario.yaml", text)
    files.make_folder(run_folder / "logs")
    events = EventLog(run_folder / "history.jsonl", "runner")
    sudo_user.give(run_folder / "history.jsonl")
    overrides = [word for item in file.overrides for word in ("--set", secrets.hide(item))]
    events.emit(
        "run",
        scenario=resolved,
        command=["brokerlab", "run", str(file.path), *overrides],
        nodes={node: network.role(node) for node in network.graph},
        links=[[link.near.node, link.far.node] for link in network.links],
        environment={
            "versions": {"brokerlab": version("brokerlab"), "python": platform.python_version()},
            "datapath": None,
            "cores": os.cpu_count(),
        },
    )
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
        signal.signal(signal.SIGTERM, lambda *_: None)  # The lab's keepers pass it on again.
        raise _Terminated

    handler = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGTERM) is stop:
            signal.signal(signal.SIGTERM, handler)
