"""The table of systems, and a scenario file read with all of them."""

from collections.abc import Sequence
from pathlib import Path

from brokerlab.scenarios.model.scenario import ScenarioFile
from brokerlab.systems.election.system import ELECTION
from brokerlab.systems.footprint.system import FOOTPRINT
from brokerlab.systems.scheduling.system import SCHEDULING

SYSTEMS = (ELECTION, SCHEDULING, FOOTPRINT)

SECTIONS = tuple(system.section for system in SYSTEMS)
EXTENSIONS = tuple(section.extension for section in SECTIONS)
CHECKERS = tuple(system.checker for system in SYSTEMS)
REPORTS = tuple(system.report for system in SYSTEMS)


def load_scenario(path: Path, overrides: Sequence[str] = ()) -> ScenarioFile:
    return ScenarioFile.load(path, overrides, SECTIONS)
