"""What a lab takes beside its topology and cluster: top-level keys of a scenario."""

import os
import shlex
import shutil
from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, ValidationInfo, model_validator

from brokerlab.formats.controller_config import AppFile, Port
from brokerlab.formats.documents import Misplaced, Model, Text, blaming, suggestion
from brokerlab.testbed.host import requirements
from brokerlab.topologies.topology import Link, Topology

MAX_CAPTURES = 32


def _words(value: object) -> object:
    return shlex.split(value) if isinstance(value, str) else value


class ControllerSettings(Model):
    """A user's own OpenFlow controller."""

    run: Annotated[
        tuple[Text, ...], BeforeValidator(_words, json_schema_input_type=str | list[str])
    ] = ()
    """Starts it inside the lab. Without this, it already listens on the machine's loopback."""
    port: Port = 6653
    _folder: Path | None = None

    @model_validator(mode="after")
    def _note_folder(self, info: ValidationInfo) -> Self:
        self._folder = self._folder or Path((info.context or {}).get("folder", "")).absolute()
        return self

    @property
    def folder(self) -> Path:
        """The scenario's, in which `run` runs."""
        assert self._folder
        return self._folder

    def check_installed(self) -> None:
        for name in self.run[:1]:
            program = str(self.folder / name) if os.sep in name else name
            if not shutil.which(program, path=requirements.search_path()):
                raise Misplaced(("run",), f"there is no program {name!r}, or it is not executable")


class Extras(Model):
    apps: tuple[AppFile, ...] = ()
    """Python files of Ryu or os-ken apps."""
    controller: ControllerSettings | None = None
    reach: tuple[Port, ...] = Field(default=(), max_length=16)
    """TCP ports of the machine's loopback that clients find on their own."""
    capture: tuple[str, ...] = ()
    """Links, or nodes for all their links, whose packets are saved."""

    def check_controllers(self, topology: Topology, *, has_virtual_ip: bool) -> None:
        """Raise Misplaced for `apps` or a `controller` that this lab has no place for."""
        if (self.apps or self.controller) and not topology.switches:
            cause = "no switch of this topology takes a controller"
            raise Misplaced(("apps" if self.apps else "controller",), cause)
        if not self.controller:
            return
        if self.apps:
            raise Misplaced(("controller",), "`apps` run in the lab's; give one or the other")
        if topology.named("gateway"):
            raise Misplaced(("controller",), "a sensor field needs the lab's own")
        if has_virtual_ip:
            cause = "`mode: sdc` needs the lab's own; set `cluster.mode` to haproxy, single or none"
            raise Misplaced(("controller",), cause)

    def check_programs(self) -> None:
        """Raise Misplaced for an app that does not load, or a controller that is not installed."""
        if self.apps:
            from brokerlab.controller_apps.ryu_apps import loader  # os-ken is slow to import.

            with blaming("apps"):
                loader.check([app.absolute() for app in self.apps])
        if self.controller:
            with blaming("controller"):
                self.controller.check_installed()

    def captured(self, topology: Topology) -> list[Link]:
        links: dict[Link, None] = {}
        for index, written in enumerate(self.capture):
            name = written.lower()
            if name not in topology.graph and not topology.link(name):
                hint = suggestion(name, [*(link.name for link in topology.links), *topology.graph])
                raise Misplaced(("capture", index), f"no link or node is named {name!r}; {hint}")
            links |= dict.fromkeys(topology.links_in(name))
        if len(links) > MAX_CAPTURES:
            raise Misplaced(("capture",), f"{len(links)} links; the limit is {MAX_CAPTURES}")
        return list(links)
