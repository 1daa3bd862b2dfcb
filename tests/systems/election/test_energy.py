"""Batteries and LEACH, against figures worked out by hand."""

import csv
from collections import Counter

import pytest

from brokerlab.experiments.run_processes import run_in_child
from brokerlab.formats.errors import BadInput
from brokerlab.nodes.simulator import Medium
from brokerlab.reports import tables
from brokerlab.scenarios import runner
from brokerlab.systems.election.algorithms.leach import Leach
from brokerlab.systems.election.algorithms.meter import RadioModel
from brokerlab.systems.election.field_simulator import FieldSimulator
from brokerlab.systems.table import CHECKERS, REPORTS, load_scenario
from brokerlab.topologies.energy import Energy
from brokerlab.topologies.radio import Radio, Site
from tests.scenarios.patience import PATIENT
from tests.systems.election.fields import sites

# n1 sends 125 bytes over 50 m: 1,000 bits x (50 nJ + 100 pJ x 2,500) = 0.3 mJ each time.
TALKER = """
from brokerlab import Algorithm, Gateway, Sensor

class Talk(Algorithm):
    def gateway(self, name, random):
        return Listener(name, random)

    def sensor(self, name, random):
        return Talker(name, random)

class Listener(Gateway):
    awake = True

    def start(self):
        self.send("g2" if self.name == "g1" else "g1", "by_wire", free=True)

    def on_by_wire(self, sender, free):
        pass

class Talker(Sensor):
    def start(self):
        self.follow("g1")
        if self.name == "n1":
            self.after(0.1, "talk")

    def talk(self):
        self.record("before_j", self.energy)
        self.send_padded("g1", "data", 125)
        self.after(0.1, "talk")
"""
FIELD = """
topology: {kind: sensor-field, positions: sites.csv, energy: {battery: 1mJ, gateway_battery: 1J}}
election: {profile: "talk.py:Talk", start: 0s}
cluster: none
duration: 1s
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "talk.py").write_text(TALKER)
    (tmp_path / "sites.csv").write_text(
        "kind,x,y\ngateway,0,0\ngateway,900,0\nsensor,30,40\nsensor,0,10\n"
    )
    (tmp_path / "field.yaml").write_text(FIELD)
    return tmp_path / "field.yaml"


def simulate(file, *settings):
    scenario = load_scenario(file, ["engine=simulated", *settings])
    return runner.run(scenario, file.parent / "out", lambda _: None, CHECKERS).result


def nodes_of(result):
    return {node["id"]: node for node in result["election"]["nodes"]}


def test_the_model_gives_the_papers_figures():
    paper = RadioModel(50e-9, 100e-12, 0, 5e-9)
    assert paper.sending_j(250, 100) == pytest.approx(2.1e-3)
    assert paper.receiving_j(250) == pytest.approx(1e-4)
    later = Energy(amplifier="10pJ/bit/m2", multipath="0.0013 pJ/bit/m^4")
    later = paper._replace(amplifier=later.amplifier, multipath=later.multipath)
    assert later.sending_j(500, 50) == pytest.approx(3e-4)
    assert later.sending_j(500, 100) == pytest.approx(7.2e-4)


def test_a_node_dies_at_the_message_that_it_cannot_pay_for(file):
    result = simulate(file)
    nodes, election = nodes_of(result), result["election"]
    assert election["duration_ms"] >= 0
    assert (election["first_death_ms"], election["half_dead_ms"]) == (400, None)
    assert tables.figures(result, REPORTS)["election.half_dead_ms"] == float("inf")
    assert [node["alive"] for node in nodes.values()] == [True, True, False, True]
    left = [node["energy_j"] for node in nodes.values()]
    assert left == pytest.approx([1 - 3 * 50e-6, 1, 0, 1e-3], abs=1e-12)
    assert result["metrics"] == nodes["n1"]["records"] == pytest.approx({"before_j": 1e-4})
    with (file.parent / "out/records.csv").open() as sheet:
        values = [float(row["value"]) for row in csv.DictReader(sheet)]
    assert values == pytest.approx([1e-3, 7e-4, 4e-4, 1e-4])


def test_a_restart_neither_refills_a_battery_nor_revives_a_node(file):
    faults = "[{at: 0.25s, do: restart, target: n1}, {at: 0.6s, do: kill, target: n1, for: 0.1s}]"
    node = nodes_of(simulate(file, f"faults={faults}"))["n1"]
    assert (node["alive"], node["died_ms"]) == (False, 450)


def test_readings_draw_on_both_ends_and_a_spent_leader_leaves_orphans(file):
    (file.parent / "sites.csv").write_text("kind,x,y\ngateway,0,0\ngateway,5,0\nsensor,0,10\n")
    (file.parent / "talk.py").write_text(TALKER.replace('== "n1"', '== "nobody"'))
    # g1 pays 50 uJ for a reading, and 64 bits x 60 nJ for its acknowledgement.
    settings = "workloads=[{kind: readings, rate: 10, size: 125}]", "expect.orphans=0"
    result = simulate(file, *settings, "topology.energy.gateway_battery=220uJ")
    assert result["election"]["readings_delivered"] == 4
    assert nodes_of(result)["n1"]["energy_j"] == pytest.approx(1e-3 - 10 * 60e-6 - 4 * 3.2e-6)
    assert (result["verdict"], result["election"]["handover_ms"]) == ("fail", [None])


def test_a_record_that_is_no_number_fails_the_run_at_its_line(file):
    (file.parent / "talk.py").write_text(TALKER.replace("self.energy)", "float('nan'))"))
    assert "talk.py:27: ValueError: record() takes a finite" in simulate(file)["reasons"][0]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (["topology.energy.battery=0.5"], "has no unit"),
        (["topology.energy.battery=0J"], "more than 0"),
        (["topology.energy.gateway_battery=solar"], "not a quantity of energy"),
        (["election.profile=leach", "cluster=", "workloads=[{kind: readings}]"], "fuses"),
        (["election.profile=leach", "topology.sensor_hosts=1"], "share hosts"),
        (["election.profile=leach", "election.options.round=0.3s"], "a `round` holds"),
    ],
)
def test_what_cannot_be_metered_is_refused(file, settings, cause):
    with pytest.raises(BadInput, match=cause):
        load_scenario(file, settings)


def leach_field(where, **options):
    energy = Energy(battery=1, gateway_battery="mains")
    return FieldSimulator(
        Leach(**options), Radio(where, 100), seed=1, medium=Medium(), energy=energy
    )


def test_each_sensor_heads_once_a_cycle_and_the_others_join_the_nearest_head():
    field = leach_field(sites([0], range(1, 41)), heads=0.2, round=1, frames=1)
    turns = Counter()
    for number in range(10):
        field.run(number + 0.5)
        chosen = {name: host.node.head for name, host in field.hosts.items() if name != "g1"}
        heads = set(chosen.values()) - {None}
        turns.update(heads)
        for name, head in chosen.items():
            nearest = min((field.radio.distance(name, each) for each in heads), default=None)
            assert (head and field.radio.distance(name, head)) == nearest
    assert turns == {f"n{n}": 2 for n in range(1, 41)}
    assert [Leach().threshold(r) for r in (0, 10, 19, 20)] == pytest.approx([0.05, 0.1, 1, 0.05])


def test_a_frame_costs_a_member_and_its_head_what_the_paper_says():
    where = [Site("g1", "gateway", 0, 0), Site("n1", "sensor", 0, 80), Site("n2", "sensor", 20, 80)]
    field = leach_field(where, heads=0.5, round=2.4, frames=2)
    start = 0
    field.run(0.35)
    while [field.hosts[name].node.head for name in ("n1", "n2")] != ["n1", "n1"]:
        field.run((start := start + 2.4) + 0.35)
    before = dict(field.batteries)
    for name in "n1", "n2":
        field.hosts[name].node.take_reading(250)
    field.run(start + 1.35)
    # 2,000 bits. The member sends 20 m. The head receives, fuses two signals, and sends 80 m.
    assert before["n2"] - field.batteries["n2"] == pytest.approx(100e-6 + 80e-6)
    assert before["n1"] - field.batteries["n1"] == pytest.approx(100e-6 + 20e-6 + 1380e-6)
    assert field.readings_delivered == 2


@pytest.mark.root
def test_real_packets_draw_the_same_and_a_dead_sensor_is_owed_nothing(file):
    settings = ["cluster={broker: mosquitto}", PATIENT, "workloads=[{kind: readings, rate: 2}]"]
    settings += ["duration=2s", "election.start="]
    result = run_in_child(file, file.parent / "out", settings, report=True)
    nodes = nodes_of(result)
    assert result["verdict"] == "pass", result["reasons"]
    assert [node["alive"] for node in nodes.values()] == [True, True, False, True]
    assert nodes["n1"]["records"] == pytest.approx({"before_j": 1e-4})
    assert (nodes["n1"]["energy_j"], nodes["g2"]["energy_j"]) == (0, 1)
    # Each of n2's readings takes 256 bits x 60 nJ at least once, and so draws on g1 too.
    confirmed = result["messages"]["confirmed"]
    assert confirmed and nodes["n2"]["energy_j"] < 1e-3 - confirmed * 15.36e-6
    assert nodes["g1"]["energy_j"] < 1 - 3 * 50e-6 - confirmed * 12.8e-6
