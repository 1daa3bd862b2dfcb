"""Faults that wait for an event or heal by themselves, and the targets that a scenario offers."""

import pytest

from brokerlab.formats.errors import BadInput
from brokerlab.scenarios import runner
from brokerlab.systems.election.field_log import FieldLog
from brokerlab.systems.table import CHECKERS, load_scenario

FIELD = "topology: {kind: sensor-field, sensors: 10}\nengine: simulated\nduration: 4s\n"


def load(folder, text):
    (folder / "s.yaml").write_text(text)
    return load_scenario(folder / "s.yaml", ())


def simulate(folder, faults):
    file = load(folder, f"{FIELD}faults: {faults}")
    return runner.run(file, folder / "out", lambda text: None, CHECKERS).result


def test_a_fault_fires_at_the_first_event_past_its_time_and_lasts_from_then(tmp_path):
    faults = """
      - {at: 0.2s, do: restart, target: g1}
      - {at: 0.5s, do: power-off, target: g2, after: heal, for: 0.5s}
      - {at: 1s, do: restart, target: g1, for: 0.25s}
    """
    result = simulate(tmp_path, faults)
    spans = [(fault["at_ms"], fault["healed_ms"]) for fault in result["faults"]]
    assert spans == [(200, 200), (1000, 1250), (1250, 1750)]
    assert result["verdict"] == "pass"


def test_a_fault_that_never_fired_gives_no_pass(tmp_path):
    result = simulate(tmp_path, "[{at: 1s, do: kill, target: g1, after: broker-joining}]")
    assert (result["verdict"], result["exit_code"], result["faults"]) == ("unknown", 1, [])
    assert "kill of g1 never fired: no `broker-joining` event" in result["reasons"][0]


@pytest.mark.parametrize(
    ("fault", "loses_sensors"),
    [
        ("do: blackhole, direction: from", True),
        ("do: partition, from: [{others}]", True),
        ("do: partition, from: n1", False),
    ],
)
def test_the_simulator_cuts_one_way_or_from_some_nodes(tmp_path, fault, loses_sensors):
    network = load(tmp_path, FIELD).scenario.network
    others = ", ".join(network.named("gateway", "sensor", "shared-sensor"))
    faults = f"[{{at: 1s, target: busiest-leader, {fault.format(others=others)}}}]"
    file = load(tmp_path, f"{FIELD}faults: {faults}")
    run = runner.run(file, tmp_path / "out", lambda text: None, CHECKERS)
    leader = run.result["faults"][0]["target"]
    assert (leader not in FieldLog(run.history).trace().leaders().values()) == loses_sensors


def test_the_simulator_refuses_by_name_what_it_lacks(tmp_path):
    with pytest.raises(BadInput, match="the simulator has no `reset`"):
        load(tmp_path, FIELD + "faults: [{at: 1s, do: reset, target: g1}]")


def test_a_scenario_lists_its_targets_with_the_kinds_that_hit_them(tmp_path):
    text = "topology: {}\ncluster: {broker: mosquitto}\n"
    text += "workloads: [{kind: command, name: API, host: h1, run: [sh]}]"
    targets = load(tmp_path, text).scenario.fault_targets()
    for program in "command:api", "listener-of:b2", "c1":
        assert targets[program] == ["kill", "restart", "freeze"]
    assert targets["h1-s1"] == ["link-down", "blackhole", "degrade"]
    assert {"power-off", "reset", "drain"} < set(targets["b1"]) and "alarm" not in targets["b1"]
