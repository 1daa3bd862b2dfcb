"""How a system that runs on the testbed takes part in reports."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Protocol

from numpy.typing import ArrayLike

from brokerlab.reports.tables import SystemTables
from brokerlab.scenarios.run_folder import Run

if TYPE_CHECKING:  # matplotlib is slow to import, and most commands draw nothing.
    from matplotlib.figure import Figure


class SystemReport(SystemTables, Protocol):
    @property
    def title(self) -> str:
        """The heading of its section of the page."""

    @property
    def plot_name(self) -> str:
        """The name of its plot's file, without the suffix."""

    def plot(self, run: Run) -> "Figure | None":
        """Called only for a run that has its section."""

    def times(self, run: Run) -> Mapping[str, ArrayLike]:
        """Likewise: its milliseconds that are worth a distribution, by their label."""
