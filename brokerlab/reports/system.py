"""How a system that runs on the testbed takes part in reports."""

from typing import Protocol

from matplotlib.figure import Figure

from brokerlab.reports.tables import SystemTables
from brokerlab.scenarios.run_folder import Run


class SystemReport(SystemTables, Protocol):
    @property
    def title(self) -> str:
        """The heading of its section of the page."""

    @property
    def plot_name(self) -> str:
        """The name of its plot's file, without the suffix."""

    def plot(self, run: Run) -> Figure | None:
        """Called only for a run that has its section."""
