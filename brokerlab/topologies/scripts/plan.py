"""`kind: python`: a Mininet script, or a Topo or function in a Python file."""

import copy
import importlib.util
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import Field

from brokerlab.formats.documents import Misplaced, Options, Text
from brokerlab.topologies.own import File, Placement, check_size, check_switches, check_usable
from brokerlab.topologies.plans import Plan
from brokerlab.topologies.scripts import layout
from brokerlab.topologies.scripts.recording import Recording
from brokerlab.topologies.topology import Topology


class MininetScript(Plan):
    """`brokers` lists the script's hosts that are brokers, or says how many to add to it."""

    kind: Literal["python"] = "python"
    path: File
    name: str | None = None
    """A Topo or function of the file. Without it, the file is run as a program."""
    options: Options = Field(default_factory=dict)
    args: tuple[Text, ...] = ()
    """The program's command line."""
    brokers: Placement | None = None
    """By default two, and none with `cluster: none`."""

    def without_cluster(self) -> Self:
        return self.model_copy(update={"brokers": self.brokers or 0})

    def lay_out(self, topology: Topology, seed: int) -> None:
        brokers = 2 if self.brokers is None else self.brokers
        _fill(topology, copy.deepcopy(self._recording), brokers)

    @cached_property
    def _recording(self) -> Recording:
        if not importlib.util.find_spec("mininet"):
            raise Misplaced(("kind",), "reading a Topo needs Mininet, and so Linux")
        if not (self.path.suffix in (".py", "") and self.path.is_file()):
            raise Misplaced(("path",), f"there is no Python file {self.path}")
        from brokerlab.topologies.scripts import reader

        return reader.read_script(self.path, self.name, self.options, self.args)


def add_topo(topology: Topology, topo: Any, brokers: int | tuple[str, ...]) -> None:
    """Fill an empty topology from a `mininet.topo.Topo`."""
    from brokerlab.topologies.scripts import reader

    _fill(topology, reader.read_topo(topo), brokers)


def _fill(topology: Topology, recording: Recording, brokers: int | tuple[str, ...]) -> None:
    if recording.switches:
        check_switches(len(recording.switches))
    layout.lay_out(topology, recording, brokers)
    if topology.brokers:
        check_usable(topology)
    else:
        check_size(topology)
