"""Writes a trial as an ordinary scenario file: the user's, with the hunt's faults for its own."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from brokerlab.experiments.hunt.schedule import Trial
from brokerlab.experiments.hunt.timing import Timing
from brokerlab.formats import documents, files
from brokerlab.scenarios import input_files
from brokerlab.scenarios.model.expect import ANY
from brokerlab.scenarios.model.private_values import recordable
from brokerlab.scenarios.model.scenario import ScenarioFile
from brokerlab.scenarios.workloads.command import Command

_REPLACED = ("faults", "duration", "overtime", "original", "expect")


class TrialFiles:
    def __init__(self, file: ScenarioFile) -> None:
        self._file, scenario = file, file.scenario
        self.timing = Timing(scenario)
        public = documents.plain(recordable(file.document.data))
        self._data = {key.lower(): v for key, v in public.items() if key.lower() not in _REPLACED}
        self._needs_original = _needs_original(file)

        written = scenario.expect.model_dump(mode="json", exclude_none=True)
        timed = ["outage", *(name for each in scenario.sections for name in each.timing_bounds)]
        self._expect = {name: bound for name, bound in written.items() if name not in timed}
        self.dropped_bounds = [name for name in timed if name in written]
        """Those that any fault breaks if it lasts long enough."""
        lasting = [name for each in scenario.sections for name in each.lasting_bounds]
        self.added_bounds = [n for n in lasting if n in scenario.measures and n not in written]
        """The systems' bounds that are held to 0 although the file does not write them."""

    def write(self, path: Path, trial: Trial, calm_s: float, remarks: Sequence[str] = ()) -> None:
        """The `remarks` go on top, as comments."""
        data: dict[str, Any] = {}
        if self._needs_original:
            data["original"] = _way_to(self._file.original.resolve(), path.parent.resolve())
        data |= {"name": self._file.name} | self._data | self.timing.keys(trial, calm_s)
        expect = self._expect | dict.fromkeys(self.added_bounds, 0)
        if not trial and expect.get("never_recovered") != ANY:
            expect.pop("never_recovered", None)  # Only a file with faults may bound it.
        if expect:
            data["expect"] = expect
        text = yaml.safe_dump(
            data, sort_keys=False, default_flow_style=None, allow_unicode=True, width=200
        )
        comments = ["# " + "".join(filter(str.isprintable, remark)) for remark in remarks]
        files.write_file(path, "\n".join([*comments, text]))


def _way_to(original: Path, folder: Path) -> str:
    """A relative path inside one project, which may be moved whole, and else an absolute one."""
    shared = Path(os.path.commonpath([original, folder]))
    is_one_project = shared == original.parent or shared.is_relative_to(Path.cwd())
    return os.path.relpath(original, folder) if is_one_project else str(original)


def _needs_original(file: ScenarioFile) -> bool:
    """Whether it has a value that is never recorded, or a path that starts from its folder."""
    scenario, data = file.scenario, file.document.data
    if recordable(data) != data or any(isinstance(each, Command) for each in scenario.workloads):
        return True
    return bool(scenario.inputs or scenario.cluster.rabbitmq or any(input_files.find(file)))
