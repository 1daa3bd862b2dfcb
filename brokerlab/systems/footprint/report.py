"""The ledger's tables, figures and plot, for the terminal, the pages and sweeps."""

import heapq
from collections.abc import Mapping
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from brokerlab.reports.tables import Table, listing, record
from brokerlab.scenarios.run_folder import Run
from brokerlab.systems.footprint.checker import acknowledgements
from brokerlab.systems.footprint.result import FootprintResult
from brokerlab.topologies.topology import Topology

if TYPE_CHECKING:  # matplotlib is slow to import, and most commands draw nothing.
    from matplotlib.figure import Figure

_COUNTS = ("acknowledged", "refused", "unanswered", "recorded", "lost", "repeated", "forks")
_SCORES_SHOWN = 10


class FootprintReport:
    key = "footprint"
    title = "Footprint ledger"
    plot_name = "ledger"
    headlines: Mapping[str, str] = {
        "footprint.recorded": "activities recorded",
        "footprint.lost": "activities lost",
        "footprint.forks": "forks",
        "footprint.latency_ms.p50": "median acknowledgement (ms)",
    }

    def tables(self, section: FootprintResult) -> dict[str, Table]:
        overall = {key: key for key in (*_COUNTS, "blocks")} | {"view_changes": "view changes"}
        pace = {"rate": "acknowledged a second"} | {k: f"{k} (ms)" for k in section["latency_ms"]}
        each_delegate = {"id": "delegate"} | {key: key for key in ("host", "behaviour", "height")}
        scores = heapq.nlargest(_SCORES_SHOWN, section["scores_kg"].items(), key=lambda s: s[1])
        return {
            "ledger": record("Footprint ledger", section, overall),
            "ledger_latency": record(
                "From report to acknowledgement",
                {"rate": section["acknowledged_per_s"], **section["latency_ms"]},
                pace,
            ),
            "delegates": listing("Delegates", section["delegates"], each_delegate, labels=3),
            "scores": Table("Highest scores", ["user", "CO2e (kg)"], scores),
        }

    def figures(self, section: FootprintResult) -> dict[str, float | None]:
        found = {k: value for k, value in section.items() if isinstance(value, int | float | None)}
        ranks = section["latency_ms"]
        found |= {"latency_ms.p50": ranks["p50"], "latency_ms.p99": ranks["p99"]}
        return {f"footprint.{key}": value for key, value in found.items()}

    def times(self, run: Run) -> dict[str, ArrayLike]:
        starts, ends = acknowledgements(run.history)
        return {"acknowledgement latency (ms)": (ends - starts) / 1e6}

    def plot(self, run: Run) -> "Figure | None":
        from brokerlab.systems.footprint import plot

        return plot.draw(run.history)

    def plot_topology(self, topology: Topology) -> None:
        return None
