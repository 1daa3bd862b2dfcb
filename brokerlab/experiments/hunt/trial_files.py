"""Writes a trial as an ordinary scenario file: the user's, with the hunt's faults for its own."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from brokerlab.experiments.hunt.schedule import Trial, length_s, spell_s
from brokerlab.formats import documents, files
from brokerlab.scenarios import input_files
from brokerlab.scenarios.model.faults import CALM_S
from brokerlab.scenarios.model.private_values import recordable
from brokerlab.scenarios.model.scenario import ScenarioFile
from brokerlab.scenarios.workloads.messaging import Clients

PATIENT_CALM_S = 30.0
"""What is still wrong this long after the last fault has ended stays wrong."""

_SCHEDULES_PER_LAB = 5
_LEAD_IN_S = 2.0
_BETWEEN_S = 0.5
"""For a cluster to notice its last fault, before it is asked whether it is whole."""
_LEAST_OVERTIME_S = 20
_BACK_OFF_S = 10
"""A cluster takes a broker back later each time that it fails, so each schedule adds this."""


class TrialFiles:
    def __init__(self, file: ScenarioFile) -> None:
        self._file, scenario = file, file.scenario
        self._data: dict[str, Any] = {
            key.lower(): value
            for key, value in documents.plain(recordable(file.document.data)).items()
            if key.lower() not in ("faults", "duration", "overtime", "original", "expect")
        }
        written = scenario.expect.model_dump(mode="json", exclude_none=True)
        timing = ["outage", *(name for each in scenario.sections for name in each.timing_bounds)]
        self.dropped_bounds = [name for name in timing if name in written]
        """Those that any fault breaks if it lasts long enough."""
        self._expect = {name: bound for name, bound in written.items() if name not in timing}
        self.added_bounds = [
            name
            for section in scenario.sections
            for name in section.lasting_bounds
            if name in scenario.measures and name not in self._expect
        ]
        """The systems' bounds that are held to 0 although the file does not write them."""
        self.is_steady = not scenario.sections and all(
            isinstance(each, Clients) and not each.lifetime for each in scenario.workloads
        )
        """Whether its load is the same at any time, for as long as the lab runs."""
        self.load_s = scenario.duration_s or 0
        """How long the load runs without faults."""
        self.boot_s = 0.0
        """How long its lab takes to start, which tells how long a restart may take."""
        self._is_quick = not scenario.is_simulated and scenario.cluster.has_listeners(
            scenario.network
        )
        self._stands_alone = scenario.is_simulated or self.is_steady
        self._stands_alone &= not any(input_files.find(file)) and not scenario.cluster.rabbitmq
        self._stands_alone &= recordable(file.document.data) == file.document.data

    @property
    def schedules_per_lab(self) -> int:
        """Several only if the lab can tell that it has recovered, and no count adds up."""
        adds_up = any(bound not in (0, "any") for bound in self._expect.values())
        return _SCHEDULES_PER_LAB if self.is_steady and not adds_up else 1

    @property
    def spans_s(self) -> tuple[float, ...]:
        """The most that a schedule may last, to draw from. Some must outlast every timeout."""
        if self.is_steady:
            return (3, 3, 3, 9) if self._is_quick else (9,)
        # A load that ends by itself must still be there when the faults are over.
        ends = any(each.ends_by_itself for each in self._file.scenario.workloads)
        return (max(0.7 * self.load_s if ends else self.load_s, 2),)

    @property
    def usual_calm_s(self) -> float:
        return _BETWEEN_S if self.is_steady and self._is_quick else 5

    def write(self, path: Path, trial: Trial, calm_s: float, remarks: Sequence[str] = ()) -> None:
        """The load goes on for at least `calm_s` after the last fault has ended."""
        data = {"name": self._file.name} | self._data
        if not self._stands_alone:
            original = os.path.relpath(self._file.original.resolve(), path.parent.resolve())
            data = {"original": original} | data
        data |= self._with_faults(trial, calm_s) if trial else self._without_faults()
        expect = self._expect | dict.fromkeys(self.added_bounds, 0)
        if not trial and expect.get("never_recovered") != "any":
            expect.pop("never_recovered", None)
        if expect:
            data["expect"] = expect
        text = yaml.safe_dump(
            data, sort_keys=False, default_flow_style=None, allow_unicode=True, width=200
        )
        comments = (f"# {line}".rstrip() for remark in remarks for line in remark.splitlines())
        files.write_file(path, "\n".join([*comments, text]))

    def _without_faults(self) -> dict[str, Any]:
        duration_s = self._start_s() + 1 if self.is_steady else self._file.scenario.duration
        return {"duration": spell_s(duration_s)} if duration_s else {}

    def _start_s(self) -> float:
        if not self.is_steady:
            return min(round(self.load_s / 10, 1), _LEAD_IN_S)
        return _LEAD_IN_S + max((each.start_s for each in self._file.scenario.workloads), default=0)

    def _with_faults(self, trial: Trial, calm_s: float) -> dict[str, Any]:
        entries: list[dict[str, str]] = []
        start_s = end_s = self._start_s()
        for schedule in trial:
            first = len(entries)
            entries += (step.entry(start_s) for step in schedule)
            if first:
                entries[first]["when"] = "whole"
            end_s = start_s + length_s(schedule)
            start_s = end_s + _BETWEEN_S + CALM_S
        scenario = self._file.scenario
        # TCP backs off, so a client may stay silent for as long again as it was cut off.
        clients = set(scenario.network.clients + scenario.network.switches)
        cuts = [
            s.lasts_s or 0
            for s in trial[-1]
            if clients & set(s.target.replace("-", ",").split(","))
        ]
        duration_s = max(end_s + max([calm_s, *cuts]), 0 if self.is_steady else self.load_s)
        timing = {"duration": spell_s(round(duration_s, 1))}
        if not scenario.is_simulated:
            overtime_s = max(_LEAST_OVERTIME_S, 3 * self.boot_s, self.load_s * (not self.is_steady))
            timing["overtime"] = spell_s(
                round(overtime_s + _BACK_OFF_S * (len(trial) - 1) + calm_s)
            )
        return timing | {"faults": entries}
