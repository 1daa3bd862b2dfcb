"""Only the table of systems knows them, and another can move in through it."""

import re
import subprocess
import sys
from pathlib import Path
from typing import ClassVar

import brokerlab
from brokerlab.formats.events.log import Event
from brokerlab.scenarios import runner
from brokerlab.scenarios.checkers.findings import failure
from brokerlab.scenarios.checkers.system import SystemOutcome
from brokerlab.scenarios.model.scenario import ScenarioFile
from brokerlab.scenarios.model.section import Hit, Section, Simulation
from brokerlab.systems.table import CHECKERS, SECTIONS

PACKAGE = Path(brokerlab.__file__).parent
MAY_KNOW = (
    *("systems/election/", "systems/table.py", "benchmarks/", "__init__.py"),
    *("controller_apps/handover/", "topologies/", "systems/footprint/"),
)
ELECTION_WORDS = re.compile(
    r"""systems\.election|["'.]election\b|\bElection|[".]orphans|busiest.leader|leader-of"""
)


def test_nothing_else_names_the_election():
    sources = {path.relative_to(PACKAGE).as_posix(): path for path in PACKAGE.rglob("*.py")}
    knowing = {name for name, path in sources.items() if ELECTION_WORDS.search(path.read_text())}
    assert "systems/table.py" in knowing
    assert [name for name in knowing if not name.startswith(MAY_KNOW)] == []


def test_nothing_else_names_the_footprint_ledger():
    sources = {path.relative_to(PACKAGE).as_posix(): path for path in PACKAGE.rglob("*.py")}
    knowing = {name for name, path in sources.items() if "footprint" in path.read_text().lower()}
    outside = {name for name in knowing if not name.startswith(("systems/footprint/", "bench"))}
    assert outside == {"systems/table.py"}


def test_nothing_below_the_systems_names_scheduling():
    words = re.compile(r"systems\.scheduling|[\"'.]scheduling\b")
    knowing = [p.relative_to(PACKAGE) for p in PACKAGE.rglob("*.py") if words.search(p.read_text())]
    assert {path.parts[0] for path in knowing} == {"systems", "benchmarks", "__init__.py"}


def test_an_agent_imports_little():
    agents = "brokerlab.systems.election.agents"
    worker = "brokerlab.systems.scheduling.lab.agent"
    script = f"import sys, {agents}.sensor, {agents}.gateway, {worker}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"pydantic", "numpy", "networkx", "yaml", "simpy", "pika"}.isdisjoint(loaded)


class Stopped(Event, tag="clock-stopped"):
    pass


class Clock(Simulation):
    now_s = 0.0

    def __init__(self, events):
        self.events = events

    def run_until(self, at_s):
        self.now_s = at_s

    def inject(self, do, target, settings):
        self.events.write(Stopped(), t=round(self.now_s * 1e9))
        return Hit(target, lambda: None)


class ClockSection(Section):
    key: ClassVar = "clock"
    bounds: ClassVar = {"stops": "a clock"}

    def measures(self, scenario):
        return {"stops"}

    def check_simulated_fault(self, do, target, settings, scenario):
        pass

    def emulate(self, scenario, stage):
        raise NotImplementedError

    def simulate(self, scenario, events):
        return Clock(events)


class ClockChecker:
    key = "clock"

    def check(self, history, ledger):
        stops = [history.offset_ms(event.t) for event in history.events(Stopped)]
        too_many = len(stops) > history.scenario["expect"]["stops"]
        return SystemOutcome({"stops_ms": stops}, [failure("it stopped")] if too_many else [])


def test_a_second_system_gets_its_section_bound_faults_and_verdict(tmp_path):
    (tmp_path / "s.yaml").write_text(
        "topology: {kind: star}\nengine: simulated\nclock: {}\nexpect: {stops: 1}\n"
        "faults: [{at: 1s, do: freeze, target: hand, for: 1s, repeat: 2, every: 3s}]"
    )
    file = ScenarioFile.load(tmp_path / "s.yaml", (), (*SECTIONS, ClockSection))
    result = runner.run(file, tmp_path / "out", print, (*CHECKERS, ClockChecker())).result
    assert (result["clock"], result["election"]) == ({"stops_ms": [1000, 4000]}, None)
    assert [fault["healed_ms"] for fault in result["faults"]] == [2000, 5000]
    assert result["reasons"] == ["it stopped"]
