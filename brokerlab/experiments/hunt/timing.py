"""How a scenario's trials are laid out in time: how long faults last, and how long the lab runs."""

import re
from dataclasses import dataclass
from typing import Any

from brokerlab.experiments.hunt.schedule import Schedule, Trial, length_s, spell_s
from brokerlab.scenarios.model.faults import CALM_S
from brokerlab.scenarios.model.scenario import Scenario
from brokerlab.scenarios.workloads.messaging import Clients

PATIENT_CALM_S = 30.0
"""What is still wrong this long after the last fault has ended stays wrong."""

_SCHEDULES_PER_LAB = 5
_LEAD_IN_S = 2.0
_NOTICE_S = 0.5
"""For a cluster to notice its last fault, before it is asked whether it is whole."""
_LEAST_OVERTIME_S = 20
_BACK_OFF_S = 10
"""A cluster takes a broker back later each time that it fails, so each schedule adds this."""


@dataclass(frozen=True)
class Timing:
    """Its two times are measured in the run without faults."""

    scenario: Scenario
    boot_s: float = 0
    """How long the lab takes to start, which tells how long a restart may take."""
    load_s: float = 0
    """How long the load has work to do."""

    @property
    def is_steady(self) -> bool:
        """Whether the load is the same at any time, for as long as the lab runs."""
        return not self.scenario.sections and all(
            isinstance(each, Clients) and not each.lifetime for each in self.scenario.workloads
        )

    @property
    def schedules_per_lab(self) -> int:
        """Several only if the lab can tell that it has recovered, and no count adds up."""
        counts = self.scenario.expect.model_dump(exclude={"outage"}).values()
        adds_up = any(bound not in (None, 0, "any") for bound in counts)
        return _SCHEDULES_PER_LAB if self.is_steady and not adds_up else 1

    @property
    def spans_s(self) -> tuple[float, ...]:
        """The most that a schedule may last, to draw from. Some must outlast every timeout."""
        if self.is_steady:
            return (3, 3, 3, 9) if self._fails_over_at_once else (9,)
        # A load that ends by itself must still be there when the faults are over.
        ends = any(each.ends_by_itself for each in self.scenario.workloads)
        return (max(0.7 * self.load_s if ends else self.load_s, 2),)

    @property
    def usual_calm_s(self) -> float:
        return _NOTICE_S if self.is_steady and self._fails_over_at_once else 5

    @property
    def _fails_over_at_once(self) -> bool:
        return self.scenario.cluster.has_listeners(self.scenario.network)

    def keys(self, trial: Trial, calm_s: float) -> dict[str, Any]:
        """Its `duration`, `overtime` and `faults`. At least `calm_s` follow the last fault."""
        if not trial:
            duration_s = self._start_s + 1 if self.is_steady else self.scenario.duration
            return {"duration": spell_s(duration_s)} if duration_s else {}
        entries: list[dict[str, str]] = []
        start_s = end_s = self._start_s
        for schedule in trial:
            first, *rest = (step.entry(start_s) for step in schedule)
            entries += [first | {"when": "whole"} if entries else first, *rest]
            end_s = start_s + length_s(schedule)
            start_s = end_s + _NOTICE_S + CALM_S
        duration_s = end_s + max(calm_s, self._longest_cut_s(trial[-1]))
        overtime_s = max(_LEAST_OVERTIME_S, 3 * self.boot_s)
        if not self.is_steady:
            duration_s = max(duration_s, self.scenario.duration or self.load_s)
            overtime_s += self.load_s
        keys = {"duration": spell_s(round(duration_s, 1))}
        if not self.scenario.is_simulated:
            keys["overtime"] = spell_s(round(overtime_s + _BACK_OFF_S * (len(trial) - 1) + calm_s))
        return keys | {"faults": entries}

    @property
    def _start_s(self) -> float:
        if not self.is_steady:
            return min(round(self.load_s / 10, 1), _LEAD_IN_S)
        return _LEAD_IN_S + max(each.start_s for each in self.scenario.workloads)

    def _longest_cut_s(self, schedule: Schedule) -> float:
        """TCP backs off, so a client may stay silent for as long again as it was cut off."""
        network = self.scenario.network
        nodes = {*network.clients, *network.switches}
        cuts = [step for step in schedule if nodes.intersection(re.split("[,-]", step.target))]
        return max((step.lasts_s or 0 for step in cuts), default=0)
