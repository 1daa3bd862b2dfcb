"""The `command` workload: a user's own program, on a host of the lab."""

import os
import re
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from brokerlab.formats.documents import Misplaced, Place
from brokerlab.formats.events.run import CommandEnded, CommandStarted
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
from brokerlab.testbed.host import requirements
from brokerlab.testbed.host.processes import Process
from brokerlab.topologies.topology import Topology

_OURS = "BROKERLAB_(?:URL|BROKER_URLS|RUN_DIR|CA)"
_REFERENCE = re.compile(rf"\$(?:({_OURS})\b|\{{({_OURS})\}})")
_READY_POLL_S = 0.05


def _variable(name: str) -> str:
    if not name or "=" in name:
        raise ValueError(f"{name!r} cannot name a variable")
    return name


class Command(Workload):
    kind: Literal["command"]
    host: NodeName
    run: list[Word] = Field(min_length=1)
    env: dict[Annotated[Word, AfterValidator(_variable)], Word] = Field(default_factory=dict)
    background: bool = False
    start: Offset = 0
    ready: (
        Annotated[
            Ready, BeforeValidator(from_word, json_schema_input_type=Ready | Literal["connected"])
        ]
        | None
    ) = None

    watched: ClassVar = frozenset({"lost", "unexpected", "duplicated", "reordered", "outage"})
    """The keys of `expect` that the tap can measure for it."""

    @model_validator(mode="after")
    def _one_start(self) -> Self:
        if self.ready and self.start:
            raise Misplaced(("start",), "a command with `ready` starts before time zero")
        return self

    @property
    def start_s(self) -> float:
        return self.start

    @property
    def ends_by_itself(self) -> bool:
        return not self.background

    def check(self, topology: Topology) -> None:
        check_host(("host",), self.host, topology.hosts, topology)

    def prepare(self, stage: Stage) -> Activity:
        return _Running(self, stage, stage.process_name("command", self.host))

    def environment(self, ours: dict[str, str]) -> dict[str, str]:
        """The command's own variables, with ours expanded in them. Any other `$` is text."""
        return {
            name: _REFERENCE.sub(lambda found: ours.get(found[1] or found[2], ""), value)
            for name, value in self.env.items()
        }

    def check_machine(self, scenario_folder: Path) -> None:
        self._find(self.run[0], scenario_folder, ("run",))
        if self.ready and self.ready.run:
            self._find(self.ready.run[0], scenario_folder, ("ready", "run"))

    def _find(self, program: str, folder: Path, place: Place) -> None:
        if "/" in program:
            if not (folder / program).is_file():
                raise Misplaced(place, f"there is no file {folder / program}")
            if not os.access(folder / program, os.X_OK):
                raise Misplaced(place, f"{program} is not executable; `chmod +x` it")
            return
        folders = self.env.get("PATH", requirements.search_path()).split(os.pathsep)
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
    process: Process | None = None
    over: bool = False

    def wait_ready(self) -> None:
        if not (ready := self.command.ready):
            return
        lab, process = self.stage.lab, self._launch()
        lab.progress(f"waiting for {self.name} to be ready")
        is_ready = ready.watcher(
            process,
            lambda argv: self._start(argv, f"{self.name}-probe"),
            lambda: bool(lab.open_ports(self.command.host)),
        )
        deadline = time.monotonic() + ready.within
        while True:
            lab.check()
            code = process.poll()
            if is_ready():
                return
            if code is not None or time.monotonic() > deadline:
                why = f"within {ready.within:g} s" if code is None else f"when it exited ({code})"
                reason = f"{self.name} was not ready {why}; see logs/{process.log.name}"
                raise Failed(f"{reason}\n{process.tail()}")  # Only the first line is recorded.
            time.sleep(_READY_POLL_S)

    def begin(self) -> None:
        self.poll(0)

    def poll(self, elapsed_s: float) -> None:
        if self.process:
            if not self.over and (code := self.process.poll()) is not None:
                self._record(self.process, code)
        elif elapsed_s >= self.command.start:
            self._launch()

    def _launch(self) -> Process:
        self.process = self._start(self.command.run, self.name)
        self.stage.events.write(CommandStarted(self.name, self.command.host))
        return self.process

    def _start(self, argv: list[str], name: str) -> Process:
        return self.stage.lab.start(
            self.command.host,
            argv,
            name=name,
            env=self.command.environment(self.stage.lab.variables),
            cwd=self.stage.scenario_folder,
            as_caller=True,
        )

    @property
    def holds_run_open(self) -> bool:
        return not self.process or not (self.command.background or self.over)

    def stop_sending(self) -> None:
        self.poll(self.command.start)
        if not self.command.background:
            self._end(grace_s=0)

    def stop(self) -> None:
        self.poll(self.command.start)
        self._end(grace_s=2)

    def _end(self, grace_s: float) -> None:
        if self.process and not self.over:
            self.process.stop(grace_s)
            self._record(self.process, None)

    def _record(self, process: Process, code: int | None) -> None:
        """`code` is None for a command that was still running when its time was up."""
        self.over = True
        command = self.command
        self.stage.events.write(CommandEnded(self.name, command.host, command.background, code))
