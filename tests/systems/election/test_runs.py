"""Sensor fields from scenario files, in both engines."""

import math
import os

import pytest
import yaml

from brokerlab.experiments.run_processes import Children, run_in_child
from brokerlab.experiments.sweep import Sweep
from brokerlab.experiments.variants import Variant
from brokerlab.formats.errors import BadInput
from brokerlab.reports import run_report
from brokerlab.scenarios import runner
from brokerlab.systems.election import field_map
from brokerlab.systems.election.field_log import FieldLog
from brokerlab.systems.table import CHECKERS, REPORTS, load_scenario
from brokerlab.testbed.examples import EXAMPLES
from tests.scenarios.patience import PATIENT

FIELD = "topology: {kind: sensor-field}\n"
SIMULATED = FIELD + "election: {engine: simulated}\nduration: 3s\n"
ROTATING = """
from brokerlab import Algorithm, Gateway, Sensor

class Rotating(Algorithm):
    def gateway(self, name, random):
        return Head(name, random)

    def sensor(self, name, random):
        return Member(name, random)

class Head(Gateway):
    awake = True

    def start(self):
        self.after(0.4 * int(self.name[1:]), "lead")

    def lead(self):
        self.send("*sensors", "lead")
        self.after(0.8, "lead")

class Member(Sensor):
    def on_lead(self, gateway):
        self.follow(gateway)
"""
LOSES_LEADER = "faults: [{at: 1s, do: kill, target: busiest-leader}]\n"


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides):
        (tmp_path / "s.yaml").write_text(text)
        return load_scenario(tmp_path / "s.yaml", overrides)

    return load


@pytest.fixture
def simulate(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    return lambda file: runner.run(
        file, tmp_path / f"out{len([*tmp_path.iterdir()])}", print, CHECKERS
    )


def test_a_simulated_run_needs_no_root_repeats_and_is_drawn(load, simulate):
    first, again = (simulate(load(SIMULATED + LOSES_LEADER)) for _ in range(2))
    assert first.result == again.result
    election, [fault] = first.result["election"], first.result["faults"]
    nodes = {node["id"]: node for node in election["nodes"]}
    assert (len(nodes), nodes[fault["target"]]["alive"], election["orphans"]) == (220, False, 0)
    assert election["unreachable"] == sum(not nodes[f"n{n + 1}"]["leader"] for n in range(200))
    assert election["messages"] == sum(node["messages"] for node in nodes.values())
    assert election["duration_ms"] == pytest.approx(sum(election["phases_ms"].values()), abs=0.01)
    assert 500 < election["handover_ms"][0] < 720
    run_report.write(first, systems=REPORTS)
    assert "sensor handed over" in (first.path / "report.html").read_text()


def test_a_sweep_of_simulations_gives_what_single_runs_give(load, simulate, tmp_path):
    file = load(SIMULATED, "seed=2")
    cells = Sweep(file.path, [Variant("as written")], 2, tmp_path / "sweep").run()
    assert cells[0].result != cells[1].result == simulate(file).result


def test_orphans_fail_a_run_that_expects_none(load, simulate):
    result = simulate(load(SIMULATED + "expect: {orphans: 0}", "election.profile=thesis")).result
    assert result["reasons"][0].startswith(f"orphans: {result['election']['orphans']} left")


def test_a_target_that_stands_for_nothing_fails_the_run(load, simulate):
    result = simulate(load(SIMULATED + LOSES_LEADER, "election.start=2s")).result
    assert "busiest-leader matched nothing" in result["reasons"][0]


def test_a_users_algorithm_gets_its_options_and_its_sites(simulate, load):
    example = EXAMPLES / "own/election.yaml"
    quick, slow = (
        simulate(load_scenario(example, [f"election.options.missed={missed}"])) for missed in (2, 7)
    )
    [quick_ms], [slow_ms] = (run.result["election"]["handover_ms"] for run in (quick, slow))
    assert slow_ms - quick_ms == pytest.approx(500, abs=20)
    saved = (quick.path / "scenario.yaml").read_text()
    assert load(saved).scenario.resolved() == yaml.safe_load(saved)


def test_an_error_in_a_users_algorithm_names_its_line(load, simulate, tmp_path):
    source = (EXAMPLES / "own/election.py").read_text().replace("self.follow(gateway)", "1 / 0")
    (tmp_path / "mine.py").write_text(source)
    line = source[: source.index("1 / 0")].count("\n") + 1
    result = simulate(load(SIMULATED, "election.profile=mine.py:FirstHeard")).result
    assert f"mine.py:{line}: ZeroDivisionError" in result["reasons"][0]


def test_an_algorithm_that_raises_while_it_is_drained_fails_the_run(load, simulate, tmp_path):
    source = (EXAMPLES / "own/election.py").read_text()
    (tmp_path / "mine.py").write_text(source + "Caller.resign = lambda self: exit(0)\n")
    text = SIMULATED + LOSES_LEADER
    result = simulate(load(text, "election.profile=mine.py:FirstHeard", "faults.0.do=drain")).result
    assert (result["verdict"], "SystemExit" in result["reasons"][0]) == ("fail", True)


@pytest.mark.parametrize("start", ["0s", ""])
def test_the_figures_of_rotating_leaders_end_with_the_run(load, simulate, tmp_path, start):
    (tmp_path / "mine.py").write_text(ROTATING)
    small = "topology={kind: sensor-field, sensors: 6, gateways: 2, area: [50, 50]}"
    file = load(SIMULATED, small, "election.profile=mine.py:Rotating", f"election.start={start}")
    run = simulate(file)
    election = run.result["election"]
    assert (election["settled"], election["duration_ms"] < 1000) == (False, True)
    assert election["leader_changes"] <= 6 * 3 / 0.4 + 6
    assert "still changing" in run.result["warnings"][-1]


def test_a_sensor_that_follows_a_dead_leader_is_an_orphan_on_the_map(load, simulate):
    run = simulate(load(SIMULATED + LOSES_LEADER, "faults.0.at=2.9s"))
    election = run.result["election"]
    assert (election["handover_ms"], election["handovers"][0]["endless"]) == ([None], True)
    orphans = {node["id"] for node in election["nodes"] if node["orphan"] and not node["leader"]}
    assert len(orphans) == election["orphans"] == election["handovers"][0]["stranded"] > 0
    log = FieldLog(run.history)
    drawn = field_map.snapshot(log.radio(), log.trace(), math.inf, {})
    assert {name for name, look in drawn.looks.items() if look == "orphan"} == orphans
    assert orphans.isdisjoint(drawn.leaders)


def test_either_engine_key_chooses_the_simulator(load):
    for keys in "engine: simulated", "engine: Simulated\nelection: {engine: simulated}":
        assert load(FIELD + keys).scenario.is_simulated
    assert not load(FIELD).scenario.is_simulated


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("topology: {kind: star}\nelection: {}", "an election needs"),
        ("topology: {kind: star}\nworkloads: [{kind: readings}]", "`readings` needs"),
        (FIELD + "election: {profile: covrage}", "did you mean 'coverage'?"),
        (FIELD + "election: {profile: 'none.py:X'}", "there is no file"),
        (FIELD + "election: {options: {hearbeat: 1s}}", "did you mean 'heartbeat'?"),
        (FIELD + "election: {options: {heartbeat: 200}}", "options.heartbeat"),
        (FIELD + "election: {options: {checks: 1}}", "from 2 to 100"),
        (FIELD + "election: {profile: keepalived}", "must be in range"),
        (FIELD + "faults: [{at: 1s, do: kill, target: 'leader-of:n201'}]", "takes a sensor"),
        (SIMULATED + "faults: [{at: 1s, do: kill, target: b1}]", "only sensors and gateways"),
        (SIMULATED + "expect: {lost: 0}", "not measured here"),
        (FIELD + "expect: {unanswered: 0}", "it needs a `readings` workload"),
        (FIELD + "election: {start: 10s}", "not before the end of the run"),
        (SIMULATED + "engine: emulated", "give only one of the two"),
        ("topology: {kind: star}\nengine: simulated", "it runs one system, given as `election`"),
        ("topology: {kind: sensor-field, sensors: 2001}", "use `engine: simulated`"),
        ("topology: {kind: sensor-field, sensors: 100000, gateways: 10000}", "too crowded"),
        ("topology: {kind: sensor-field, sensors: 5, positions: f.csv}", "one or the other"),
    ],
)
def test_bad_input_is_refused_by_its_cause(load, text, cause):
    with pytest.raises(BadInput) as refusal:
        load(text)
    assert cause in str(refusal.value)


@pytest.mark.root
def test_a_field_that_loses_a_leader_and_then_a_broker_loses_no_reading(tmp_path):
    smaller = ["topology.sensors=30", "topology.gateways=5", "topology.area=[250, 150]"]
    smaller += ["topology.sensor_hosts=3", "workloads.0.rate=10", PATIENT]
    sooner = ["faults.0.at=1s", "faults.1.at=3s", "workloads.1.start=4s", "duration=5s"]
    result = run_in_child(EXAMPLES / "benchmarks/whole_path.yaml", tmp_path, smaller + sooner)
    assert result["reasons"] == []
    assert result["messages"]["confirmed"] > 1000
    assert result["messages"]["lost"] == 0
    assert result["election"]["handovers"][0]["acknowledged_ms"] > 400


@pytest.mark.root
def test_keepalived_takes_over_in_the_same_field(load, tmp_path):
    field = (
        "topology: {kind: sensor-field, sensors: 2, gateways: 2, area: [50, 50]}\ncluster: none\n"
    )
    # The second fault finds its target only if the first master's return was followed rightly.
    faults = (
        "faults: [{at: 0s, do: freeze, target: busiest-leader, for: 1.5s, every: 3s, repeat: 2}]"
    )
    file = load(field + faults, "election.profile=keepalived", "duration=5s")
    election = run_in_child(file.path, tmp_path / "out")["election"]
    assert [handover["handed_over"] for handover in election["handovers"]] == [2, 2]
    assert election["orphans"] == 0


@pytest.mark.root
def test_readings_that_stay_unanswered_and_an_algorithm_that_raises_fail_a_run(load, tmp_path):
    (tmp_path / "sites.csv").write_text(
        "kind,x,y\ngateway,0,0\nsensor,9,0\nsensor,0,9\nsensor,500,0"
    )
    source = (EXAMPLES / "own/election.py").read_text()
    source += "Caller.leads = lambda self, sensor, term: sensor == 'n1'\n"
    source += "Caller.resign = lambda self: 1 / 0\n"
    (tmp_path / "mine.py").write_text(source)
    file = load(
        "topology: {kind: sensor-field, positions: sites.csv, brokers: 1}\n"
        "cluster: {mode: single, broker: mosquitto}\nelection: {profile: 'mine.py:FirstHeard'}\n"
        "workloads: [{kind: readings, rate: 10}]\nduration: 1s\n"
    )
    drained = ["workloads=[]", "cluster=none", "faults=[{at: 0s, do: drain, target: g1}]"]
    with Children(2) as children:
        deaf = children.submit(file.path, tmp_path / "deaf")
        raising = children.submit(file.path, tmp_path / "raising", drained)
        [unanswered], [raised] = deaf.result()["reasons"], raising.result()["reasons"]
    assert unanswered.startswith("unanswered: 1 of the reachable sensors (n2) had 1")
    assert f"mine.py:{source.count(chr(10))}: ZeroDivisionError" in raised
