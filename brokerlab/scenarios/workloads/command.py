"""The `command` workload: a user's own program, on a host of the lab."""

import os
import re
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from brokerlab.formats.documents import Misplaced, Place
from brokerlab.formats.events.run import CommandEnded, CommandStarted, Problem
from brokerlab.scenarios.workloads import ops_files
from brokerlab.scenarios.workloads.base import (
    Activity,
    Failed,
    NodeName,
    Offset,
    Stage,
    Word,
    Workload,
    check_host,
)
from brokerlab.scenarios.workloads.readiness import Ready, from_word
from brokerlab.testbed.faults.targets import COMMAND
from brokerlab.testbed.host import requirements
from brokerlab.testbed.host.processes import Process
from brokerlab.topologies.topology import Topology

_OURS = "BROKERLAB_(?:URL|BROKER_URLS|RUN_DIR|CA|OPS|WORK_DIR)"
_REFERENCE = re.compile(rf"\$(?:({_OURS})\b|\{{({_OURS})\}})")
_AFTER_LOAD_S = 120
_READY_POLL_S = 0.05
_READY_AGAIN_POLL_S = 0.25
"""During the load, which a probe should not disturb."""


def _variable(name: str) -> str:
    if not name or "=" in name:
        raise ValueError(f"{name!r} cannot name a variable")
    return name


def _name(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9][\w.-]{0,39}", name.lower(), re.ASCII):
        raise ValueError("use a letter or digit, then up to 39 of those, `-`, `_` or `.`")
    return name.lower()


class Command(Workload):
    kind: Literal["command"]
    name: Annotated[str, AfterValidator(_name)] | None = None
    """Makes it the fault target `command:NAME`."""
    host: NodeName
    run: list[Word] = Field(min_length=1)
    env: dict[Annotated[Word, AfterValidator(_variable)], Word] = Field(default_factory=dict)
    background: bool = False
    start: Offset = 0
    after_load: bool = False
    """Starts it when the load is over, while the background commands still run."""
    ready: (
        Annotated[
            Ready, BeforeValidator(from_word, json_schema_input_type=Ready | Literal["connected"])
        ]
        | None
    ) = None

    watched: ClassVar = frozenset({"lost", "unexpected", "duplicated", "reordered", "outage"})
    """The keys of `expect` that the tap or its own lines can measure for it."""

    @model_validator(mode="after")
    def _one_start(self) -> Self:
        if self.ready and self.start:
            raise Misplaced(("start",), "a command with `ready` starts before time zero")
        if self.after_load and (self.ready or self.start or self.background):
            raise Misplaced(("after_load",), "cannot go with `start`, `ready` or `background`")
        return self

    @property
    def target(self) -> str | None:
        return self.name and COMMAND + self.name

    @property
    def start_s(self) -> float:
        return self.start

    @property
    def ends_by_itself(self) -> bool:
        return not (self.background or self.after_load)

    def check(self, topology: Topology) -> None:
        check_host(("host",), self.host, topology.hosts, topology)

    def prepare(self, stage: Stage) -> Activity:
        if self.target:
            stage.lab.context.commands[self.target] = self.host
        name = stage.process_name("command", self.name or self.host)
        running = _AfterLoad if self.after_load else _Running
        return running(self, stage, name, ops_files.variables(stage, name, self.host))

    def environment(self, ours: dict[str, str]) -> dict[str, str]:
        """The command's own variables, with ours expanded in them. Any other `$` is text."""
        return {
            name: _REFERENCE.sub(lambda found: ours.get(found[1] or found[2], ""), value)
            for name, value in self.env.items()
        }

    def check_machine(self, scenario_folder: Path) -> None:
        search_path = self.env.get("PATH")
        check_program(self.run[0], scenario_folder, ("run",), search_path)
        if self.ready and self.ready.run:
            check_program(self.ready.run[0], scenario_folder, ("ready", "run"), search_path)


def check_program(program: str, folder: Path, place: Place, search_path: str | None = None) -> None:
    """Raise Misplaced unless a command that starts in this folder would find its program."""
    if "/" in program:
        if not (folder / program).is_file():
            raise Misplaced(place, f"there is no file {folder / program}")
        if not os.access(folder / program, os.X_OK):
            raise Misplaced(place, f"{program} is not executable; `chmod +x` it")
        return
    folders = (search_path or requirements.search_path()).split(os.pathsep)
    if not shutil.which(program, path=os.pathsep.join(str(folder / p) for p in folders)):
        remedy = "install it or give its full path (sudo has a PATH of its own)"
        if (folder / program).is_file():
            remedy = f"write ./{program} for the file beside the scenario"
        elif " " in program:
            remedy = "write each word as an item of the list, with commas between"
        raise Misplaced(place, f"no program {program!r} is on the PATH; {remedy}")


@dataclass
class _Running(Activity):
    command: Command
    stage: Stage
    name: str
    own: dict[str, str]
    """The lab's variables that are for it alone."""
    process: Process | None = None
    over: bool = False
    started: int = 0
    """The latest of its starts that has been recorded."""
    is_ready: Callable[[], bool] | None = None
    """Its `ready` check, from each start until it passes."""
    checked_s: float = 0

    def wait_ready(self) -> None:
        if self.command.ready and (cause := self._await_ready(self._launch())):
            raise Failed(cause)  # Only the first line is recorded.

    def _await_ready(self, process: Process) -> str | None:
        """Returns why it did not become ready in time, if it did not."""
        lab, ready = self.stage.lab, self.command.ready
        if not (ready and self.is_ready):
            return None
        lab.progress(f"waiting for {self.name} to be ready")
        while True:
            lab.check()
            code = process.poll()
            if self._passes_check():
                return None
            if code is not None or time.monotonic() > process.started / 1e9 + ready.within:
                why = f"within {ready.within:g} s" if code is None else f"when it exited ({code})"
                reason = f"{self.name} was not ready {why}; see logs/{process.log.name}"
                return f"{reason}\n{process.tail()}"
            time.sleep(_READY_POLL_S)

    def _passes_check(self) -> bool:
        self.checked_s = time.monotonic()
        if self.is_ready and self.is_ready():
            self.is_ready = None
        return not self.is_ready

    def begin(self) -> None:
        self.poll(0)

    def poll(self, elapsed_s: float) -> None:
        if not (process := self.process):
            if elapsed_s >= self.command.start and not self._is_held:
                self._launch()
        elif not self.over:
            self._note_start(process)
            if (code := process.own_exit()) is not None:
                self._record(code)
            elif time.monotonic() > self.checked_s + _READY_AGAIN_POLL_S and not self._is_held:
                self._passes_check()

    @property
    def _is_held(self) -> bool:
        """Whether a fault has it stopped or frozen, or keeps it from starting."""
        lab, command = self.stage.lab, self.command
        if self.process:
            return lab.context.supervisor.holds(self.process)
        return any(
            fault.target == command.target
            or (fault.target == command.host and fault.do == "power-off")
            for fault in lab.faults
            if not fault.healed
        )

    def _launch(self) -> Process:
        process = self.process = self._start(self.command.run, self.name)
        if target := self.command.target:
            self.stage.lab.context.processes[target].append(process)
        self._note_start(process)
        return process

    def _note_start(self, process: Process) -> None:
        """Record its first start, or one that followed a fault."""
        if self.started == process.started:
            return
        command, self.started = self.command, process.started
        self.stage.events.write(CommandStarted(self.name, command.host), self.started)
        if command.ready:
            self.is_ready = command.ready.watcher(
                process,
                lambda argv: self._start(argv, f"{self.name}-probe"),
                lambda: bool(self.stage.lab.open_ports(command.host)),
            )

    def _start(self, argv: list[str], name: str) -> Process:
        return self.stage.lab.start(
            self.command.host,
            argv,
            name=name,
            env=self.own | self.command.environment(self.stage.lab.variables | self.own),
            cwd=self.stage.scenario_folder,
            as_caller=True,
        )

    @property
    def holds_run_open(self) -> bool:
        """One that a fault has stopped does not: the fault's heal does, if it has one."""
        is_unfinished = not self.process or not (self.command.background or self.over)
        return is_unfinished and not self._is_held

    def stop_sending(self) -> None:
        self.poll(self.command.start)
        if not self.command.background:
            self._end(grace_s=0)

    def finish_sending(self) -> None:
        """A program that was started again after a fault has to become ready again."""
        process = self.process
        if process and not (self.over or self._is_held) and (cause := self._await_ready(process)):
            self.stage.events.write(Problem("after a fault, " + cause.partition("\n")[0]))

    def stop(self) -> None:
        self.poll(self.command.start)
        self._end(grace_s=2)

    def _end(self, grace_s: float) -> None:
        if self.over:
            return
        is_held, code = self._is_held, None
        if self.process:
            code = self.process.poll() if is_held else None
            self.process.stop(grace_s)
        else:
            self.stage.events.warn(f"{self.name} never ran, since a fault kept it from starting")
        self._record(code, by_fault=is_held)

    def _record(self, code: int | None, *, by_fault: bool = False) -> None:
        """`code` is None for a command that was still running when its time was up."""
        self.over = True
        command = self.command
        event = CommandEnded(self.name, command.host, command.background, code)
        event.target, event.by_fault = command.target, by_fault
        self.stage.events.write(event)


class _AfterLoad(_Running):
    """Runs once, between the end of the load and that of the background commands."""

    def poll(self, elapsed_s: float) -> None:
        if self.process:
            super().poll(elapsed_s)

    @property
    def holds_run_open(self) -> bool:
        return False

    def stop_sending(self) -> None:
        """It has yet to start."""

    def after_load(self) -> None:
        self.stage.lab.progress(f"running {self.name}")
        deadline = time.monotonic() + _AFTER_LOAD_S
        super().poll(0)
        while self.process and not self.over and time.monotonic() < deadline:
            time.sleep(_READY_POLL_S)
            self.stage.lab.check()
            self.poll(0)
        if self.process and not self.over:
            cause = f"did not end within {_AFTER_LOAD_S} s; see logs/{self.process.log.name}"
            raise Failed(f"{self.name} {cause}")
