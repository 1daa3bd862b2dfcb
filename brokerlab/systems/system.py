"""What a system gives brokerlab. The layers below take these parts as arguments.

To add a system, make a folder beside `election/` with one `System`, and name it in `table.py`.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from brokerlab.reports.system import SystemReport
from brokerlab.scenarios.checkers.system import SystemChecker
from brokerlab.scenarios.model.section import Section
from brokerlab.topologies.topology import Topology

if TYPE_CHECKING:  # matplotlib is slow to import, and most commands draw nothing.
    from matplotlib.figure import Figure


class Report(SystemReport, Protocol):
    def plot_topology(self, topology: Topology) -> "Figure | None":
        """What `brokerlab graph` draws, if the topology is of the system's own kind."""


@dataclass(frozen=True)
class System:
    section: type[Section]
    """Its part of a scenario file, which also brings its workloads, fault targets and drivers."""
    checker: SystemChecker
    """Its part of result.json and of the verdict."""
    report: Report
    """Its tables, figures and plots."""
