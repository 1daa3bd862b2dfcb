"""How a system that is built on the testbed adds to a lab, without the testbed knowing it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from brokerlab.testbed.cluster import Cluster
from brokerlab.testbed.components.component import Component
from brokerlab.testbed.context import Context
from brokerlab.topologies.topology import Role, Topology

Undo = Callable[[], None]


@dataclass(frozen=True)
class Selector:
    """A fault target written `word` or `word:node`, whose meaning depends on the moment."""

    takes: tuple[Role, ...]
    """The roles that its node may have. Empty, if it takes none."""
    yields: str
    """The kind of target that it resolves to."""
    resolve: Callable[[Context, str], str | None]
    needs: str = ""
    """For an error message: what a lab must have for the selector to be `possible`."""
    possible: Callable[[Topology, Cluster], bool] = lambda topology, cluster: True


class Extension:
    """A system's additions. Making one does no I/O, since a file is checked against it too."""

    selectors: Mapping[str, Selector] = {}
    faults: Mapping[tuple[str, str], Callable[[Context, str], Undo]] = {}
    """By kind of fault and role of its target: what that fault does there, in every mode."""
    prompt_commands: Mapping[str, Callable[[Context, str], None]] = {}
    """By name. Each takes the rest of the line, and its docstring is its help."""

    def controller_settings(self, topology: Topology) -> dict[str, object]:
        """Further keys of the controller's config. With any, a controller runs in every mode."""
        return {}

    def components(self, context: Context) -> list[Component]:
        """Further components. They take each step after the lab's own."""
        return []
