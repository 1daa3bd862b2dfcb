"""The `command` workload: a user's own program, on a host of the lab."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from brokerlab.formats.documents import Misplaced
from brokerlab.scenarios.workloads.base import (
    Activity,
    NodeName,
    Offset,
    Stage,
    Workload,
    check_host,
)
from brokerlab.testbed import requirements
from brokerlab.testbed.processes import Process
from brokerlab.topologies.topology import Topology

_OURS = "BROKERLAB_(?:URL|BROKER_URLS|RUN_DIR)"
_REFERENCE = re.compile(rf"\$(?:({_OURS})\b|\{{({_OURS})\}})")
_MAX_WORD_BYTES = 100_000  # under the kernel's limit for one argument


def _word(text: str) -> str:
    if "\0" in text or len(text.encode()) > _MAX_WORD_BYTES:
        raise ValueError(f"a program takes no NUL character, and at most {_MAX_WORD_BYTES:,} bytes")
    return text


def _variable(name: str) -> str:
    if not name or "=" in _word(name):
        raise ValueError(f"{name!r} cannot name a variable")
    return name


Word = Annotated[str, AfterValidator(_word)]


class Command(Workload):
    kind: Literal["command"]
    host: NodeName
    run: list[Word] = Field(min_length=1)
    env: dict[Annotated[str, AfterValidator(_variable)], Word] = Field(default_factory=dict)
    background: bool = False
    start: Offset = 0

    unbuilt = frozenset({"ready", "reach"})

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
            name: _REFERENCE.sub(lambda found: ours[found[1] or found[2]], value)
            for name, value in self.env.items()
        }

    def check_machine(self, scenario_folder: Path) -> None:
        program, folder = self.run[0], scenario_folder
        if "/" in program:
            if not (folder / program).is_file():
                raise Misplaced(("run",), f"there is no file {folder / program}")
            if not os.access(folder / program, os.X_OK):
                raise Misplaced(("run",), f"{program} is not executable; `chmod +x` it")
            return
        places = self.env.get("PATH", requirements.search_path()).split(os.pathsep)
        if not shutil.which(program, path=os.pathsep.join(str(folder / p) for p in places)):
            remedy = "install it or give its full path (sudo has a PATH of its own)"
            if (folder / program).is_file():
                remedy = f"write ./{program} for the file beside the scenario"
            elif " " in program:
                remedy = "write each word as an item of the list, with commas between"
            raise Misplaced(("run",), f"no program {program!r} is on the PATH; {remedy}")


@dataclass
class _Running(Activity):
    command: Command
    stage: Stage
    name: str
    process: Process | None = None
    over: bool = False

    def begin(self) -> None:
        self.poll(0)

    def poll(self, elapsed_s: float) -> None:
        if self.process:
            if not self.over and (code := self.process.poll()) is not None:
                self._record(self.process, code)
        elif elapsed_s >= self.command.start:
            lab = self.stage.lab
            self.process = lab.start(
                self.command.host,
                self.command.run,
                name=self.name,
                env=self.command.environment(lab.variables),
                cwd=self.stage.scenario_folder,
                as_caller=True,
            )
            self.stage.events.emit("command-started", name=self.name, host=self.command.host)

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
        expected = None if self.command.background else 0
        self.stage.events.emit(
            "command-ended",
            name=self.name,
            host=self.command.host,
            background=self.command.background,
            code=code,
            tail="" if code == expected else self.stage.secrets.hide(process.tail()),
        )
