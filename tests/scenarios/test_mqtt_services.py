"""Services on mqtt.js, paho and Mosquitto's own clients: the verdict agrees with their ledgers."""

import csv
import json
import re
import sys
from pathlib import Path

import pytest

from brokerlab.experiments.run_processes import run_in_child

pytestmark = pytest.mark.root

HERE = Path(__file__).parent / "mqtt_services"
LIBRARIES = {
    "js": ["node", f"{HERE}/service.js"],
    "paho": [sys.executable, f"{HERE}/service.py"],
    "shell": [f"{HERE}/service.sh"],
}
PATIENT = {"silent_after": "3s", "frozen_after": "10s"}
FORGETFUL = {"mode": "single", "config": {"persistence": "false"}}
RESTART = {"at": "1.5s", "do": "kill", "target": "b1", "for": "0.2s"}


def ledger(folder, log, word):
    return set(re.findall(rf"^{word} (.*)", (folder / f"logs/{log}.log").read_text(), re.M))


def run(folder, cluster, fault):
    """Each library has a publisher, a persistent subscriber and a clean one."""
    workloads, subscribers = [], []
    for name, argv in LIBRARIES.items():
        workloads.append({"host": "h1", "run": [*argv, "publish", f"{name}/orders", "200"]})
        for clean in [], ["clean"]:
            subscribe = [*argv, "subscribe", f"{name}/+", "-".join([name, *clean]), *clean]
            ready = {"log": "(?i)^subscribed"}
            workloads.append({"host": "h2", "run": subscribe, "background": True, "ready": ready})
            subscribers.append((name, bool(clean)))
    scenario = {
        "topology": {"kind": "star", "clients": 2, "brokers": 2},
        "cluster": {"broker": "mosquitto", **cluster},
        "workloads": [{"kind": "command", **each} for each in workloads],
        "faults": [fault],
    }
    (folder / "services.yaml").write_text(json.dumps(scenario))
    out = folder / "out"
    result = run_in_child(folder / "services.yaml", out)

    def log(host, index):
        return f"command-{host}" + (f"-{index + 1}" if index else "")

    confirmed = {name: ledger(out, log("h1", n), "confirmed") for n, name in enumerate(LIBRARIES)}
    absent = {
        (name, clean): confirmed[name] - ledger(out, log("h2", index), "received")
        for index, (name, clean) in enumerate(subscribers)
    }
    assert result["messages"]["confirmed"] == sum(map(len, confirmed.values()))
    assert result["messages"]["unexpected"] == 0
    assert result["messages"]["missed"] == sum(len(absent[name, True]) for name in LIBRARIES) > 0
    with (out / "lost.csv").open() as rows:
        lost = [row["queue"] for row in csv.DictReader(rows)]
    assert {name: lost.count(name) for name in LIBRARIES} == {
        name: len(absent[name, False]) for name in LIBRARIES
    }
    return result


def test_a_broker_that_forgets_its_sessions_loses_what_they_were_owed_over_tls(tmp_path):
    result = run(tmp_path, {**FORGETFUL, "tls": True}, RESTART)
    assert result["verdict"] == "fail"
    assert result["messages"]["lost"] > 0


def test_a_failover_loses_nothing_and_clean_sessions_miss_some(tmp_path):
    result = run(tmp_path, {"probes": PATIENT}, {"at": "1.5s", "do": "link-down", "target": "b1"})
    assert (result["verdict"], result["messages"]["lost"]) == ("pass", 0)
