"""Whole runs on Mosquitto."""

import numpy as np
import pytest

from brokerlab.experiments.run_processes import run_in_child
from brokerlab.formats.events.mqtt import MqttConnected
from brokerlab.scenarios.history import History
from brokerlab.scenarios.run_folder import Run
from brokerlab.testbed.examples import EXAMPLES
from tests.scenarios.patience import PATIENT

pytestmark = pytest.mark.root


def confirms_around_faults(folder):
    """How many came before the first fault, between each two, and after the last."""
    finished = Run.read(folder)
    edges = [0, *(fault.t for fault in finished.history.faults), finished.history.last]
    return np.histogram(finished.ledger.confirmed, edges)[0]


def test_a_failover_a_rejoin_and_another_failover_lose_nothing(tmp_path):
    sooner = ["faults.0.at=0.5s", "faults.0.for=0.5s", "faults.1.at=2.1s", "duration=2.6s"]
    sooner += ["faults.0.when=leader", "cluster.probes.rise=50ms", "cluster.probes.max_rise=50ms"]
    qos = ["workloads.0.qos=2", "workloads.1.qos=2"]
    result = run_in_child(EXAMPLES / "mqtt.yaml", tmp_path, [PATIENT, *sooner, *qos])
    assert result["reasons"] == []
    assert [fault["target"] for fault in result["faults"]] == ["b1", "b2"]
    assert all(fault["outage_ms"] > 0 for fault in result["faults"])
    assert confirms_around_faults(tmp_path).all()
    assert (result["messages"]["lost"], result["messages"]["unexpected"]) == (0, 0)


def test_a_backlog_that_is_not_replicated_is_counted_as_lost(tmp_path):
    settings = ["cluster.replication=none", "workloads.1.start=3s", "duration=3.5s"]
    settings.append("faults=[{at: 0.5s, after: confirmed, do: link-down, target: b1}]")
    result = run_in_child(EXAMPLES / "mqtt.yaml", tmp_path, [PATIENT, *settings])
    finished = Run.read(tmp_path)
    (publisher,) = finished.history.with_role("publisher")
    (reset,) = publisher.disconnected
    assert result["messages"]["lost"] >= (finished.ledger.confirmed <= reset.t).sum() > 0
    assert result["reasons"][0].startswith("lost: ")


def test_gateways_publish_readings_that_outlive_their_broker(tmp_path):
    smaller = ["topology.sensors=12", "topology.gateways=3", "topology.area=[120, 100]"]
    smaller += ["topology.sensor_hosts=2", "cluster.broker=mosquitto"]
    sooner = ["faults=[{at: 2s, do: link-down, target: b1}]", "duration=4s"]
    readings, late = "{kind: readings, rate: 20}", "{kind: consumer, host: h1, start: 3s}"
    tapped = "{kind: command, host: g1, run: [sleep, 0]}"
    sooner.append(f"workloads=[{readings}, {late}, {tapped}]")
    path = EXAMPLES / "benchmarks/whole_path.yaml"
    result = run_in_child(path, tmp_path, [*smaller, PATIENT, *sooner])
    assert result["reasons"] == []
    history = History.read(tmp_path)
    assert confirms_around_faults(tmp_path).all()
    assert all(login.drain for login in history.events(MqttConnected)), "the tap read a gateway"
    assert result["messages"]["lost"] == 0
