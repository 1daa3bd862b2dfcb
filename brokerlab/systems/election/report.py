"""The election's tables, figures and map, for the terminal, the pages and sweeps."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from brokerlab.reports.tables import Table, listing, record
from brokerlab.scenarios import result
from brokerlab.scenarios.run_folder import Run
from brokerlab.systems.election.result import ElectionResult, HandoverResult
from brokerlab.topologies.sensor_field import layout_of
from brokerlab.topologies.topology import Topology

if TYPE_CHECKING:  # matplotlib is slow to import, and most commands draw nothing.
    from matplotlib.figure import Figure

_DEATHS = ("first_death_ms", "half_dead_ms")


class ElectionReport:
    key = "election"
    title = "Sensor field"
    plot_name = "field"
    headlines: Mapping[str, str] = {
        "election.duration_ms": "election (ms)",
        "election.gateways_awake": "gateways awake",
        "election.orphans": "orphans",
        "election.handover_ms": "slowest handover (ms)",
        "election.first_death_ms": "first death (ms)",
        "election.half_dead_ms": "half dead (ms)",
        "election.readings_delivered": "readings delivered",
    }

    def tables(self, section: ElectionResult) -> dict[str, Table]:
        overall = {
            "duration_ms": "took (ms)",
            "messages": "messages",
            "messages_per_node": "per node",
            "gateways_awake": "gateways awake",
            "orphans": "orphans",
            "unreachable": "unreachable",
            "unanswered": "unanswered",
            "slowest_ms": "slowest handover (ms)",
        }
        each_handover = {
            "gateway": "from",
            "at_ms": "at (ms)",
            "ms": "took (ms)",
            "acknowledged_ms": "to an acknowledged reading (ms)",
            "handed_over": "sensors handed over",
            "stranded": "stranded",
            "messages": "messages meanwhile",
        }
        lifetime = {
            "first_death_ms": "first death (ms)",
            "half_dead_ms": "half dead (ms)",
            "spent_j": "spent (J)",
            "readings_delivered": "readings delivered",
        }
        if section.get("batteries"):
            overall |= {key: lifetime[key] for key in _DEATHS}
        phases = section["phases_ms"] or {}
        handovers = [{**each, "ms": _took_ms(each)} for each in section["handovers"]]
        summary = {**section, "slowest_ms": _slowest_ms(section)}
        return {
            "election": record("Election", summary, overall),
            "lifetime": record("Lifetime", section, lifetime),
            "phases": Table("Election, by phase", ["phase", "took (ms)"], list(phases.items())),
            "handovers": listing("Handovers", handovers, each_handover),
        }

    def figures(self, section: ElectionResult) -> dict[str, float | None]:
        found = {
            key: int(value) if isinstance(value, bool) else value
            for key, value in section.items()
            if isinstance(value, int | float | None) and key != "phases_ms"
        }
        found |= {f"phases_ms.{name}": ms for name, ms in (section["phases_ms"] or {}).items()}
        found["handover_ms"] = _slowest_ms(section)
        if found.pop("batteries", 0):
            found |= {key: math.inf for key in _DEATHS if found[key] is None}
        return {f"election.{key}": value for key, value in found.items()}

    def times(self, run: Run) -> dict[str, ArrayLike]:
        found: ElectionResult = result.section(run.result, self.key)
        deaths = [node["died_ms"] for node in found["nodes"] if node["energy_j"] is not None]
        return {
            "handover (ms)": list(map(_took_ms, found["handovers"])),
            "node lifetime (ms)": [math.inf if ms is None else ms for ms in deaths],
        }

    def plot(self, run: Run) -> "Figure | None":
        from brokerlab.systems.election import field_map

        return field_map.draw_run(run.history)

    def plot_topology(self, topology: Topology) -> "Figure | None":
        from brokerlab.systems.election import field_map

        return field_map.draw_plan(layout.radio) if (layout := layout_of(topology)) else None


def _took_ms(handover: HandoverResult) -> float:
    # A result of version 1 has no `endless`, and gives a time though sensors were stranded.
    return math.inf if handover["ms"] is None or handover["stranded"] else handover["ms"]


def _slowest_ms(section: ElectionResult) -> float | None:
    return max(map(_took_ms, section["handovers"]), default=None)
