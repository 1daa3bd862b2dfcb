"""Services on mqtt.js, paho and Mosquitto's own clients: the verdict agrees with their ledgers."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest

from brokerlab.experiments.run_processes import run_in_child
from brokerlab.formats.operations import digest
from brokerlab.scenarios.checkers.fates.account import Fate
from brokerlab.scenarios.history import NEVER
from brokerlab.scenarios.run_folder import Run
from tests.scenarios.patience import PROBES

pytestmark = pytest.mark.root

HERE = Path(__file__).parent / "mqtt_services"
LIBRARIES = {
    "js": ["node", f"{HERE}/service.js"],
    "paho": [sys.executable, f"{HERE}/service.py"],
    "shell": [f"{HERE}/service.sh"],
}
FORGETFUL = {"mode": "single", "config": {"persistence": "false"}}
RESTART = {"at": "1.5s", "do": "kill", "target": "b1", "for": "0.2s"}


def ledger(folder, log, word):
    return set(re.findall(rf"^{word} (.*)", (folder / f"logs/{log}.log").read_text(), re.M))


def run(folder, cluster, fault):
    """Each library has a publisher, a persistent subscriber and a clean one."""
    workloads, subscribers = [], []
    for name, argv in LIBRARIES.items():
        for clean in [], ["clean"]:
            subscribe = [*argv, "subscribe", f"{name}/+", "-".join([name, *clean]), *clean]
            ready = {"log": "(?i)^subscribed"}
            workloads.append({"host": "h2", "run": subscribe, "background": True, "ready": ready})
            subscribers.append((name, bool(clean)))
    for name, argv in LIBRARIES.items():
        publish = [*argv, "publish", f"{name}/orders"]
        workloads.append({"host": "h1", "run": publish, "ready": {"log": "^publishing"}})
    workloads.append({"host": "h1", "run": [sys.executable, f"{HERE}/conductor.py"]})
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
    account = Run.read(out).ledger
    # By body: a program sends a message again if a reset overtook the PUBACK that its host had.
    on_wire = set(account.digests[account.confirmed < NEVER].tolist())
    assert on_wire == {digest(body.encode()) for own in confirmed.values() for body in own}
    assert result["messages"]["unexpected"] == 0
    assert result["messages"]["missed"] > 0
    for index, (name, clean) in enumerate(subscribers):
        absent = confirmed[name] - ledger(out, log("h2", index), "received")
        queue = (
            "(anonymous 1 on h2)" if (name, clean) == ("shell", True) else name + "-clean" * clean
        )
        check(account, account.queues.index(queue), absent, Fate.MISSED if clean else Fate.LOST)
    return result


def check(account, queue, absent, fate):
    """The two agree on all but the messages that were under way at a break or at the end."""
    own = account.debts.queue == queue
    rows, fates = account.debts.row[own], account.debts.fate[own]
    delivered = np.isin(rows, account.delivery_row[account.delivery_queue == queue])
    under_way = (delivered & (fates != Fate.SETTLED)) | np.isin(fates, (Fate.LEFT, Fate.PURGED))
    bodies, counts = np.unique(account.digests, return_counts=True)
    under_way |= np.isin(account.digests[rows], bodies[counts > 1])
    found, unsure = (set(account.digests[rows[each]]) for each in (fates == fate, under_way))
    assert found - unsure == {digest(body.encode()) for body in absent} - unsure
    assert len(unsure) < len(rows) / 2


def test_a_broker_that_forgets_its_sessions_loses_what_they_were_owed_over_tls(tmp_path):
    result = run(tmp_path, {**FORGETFUL, "tls": True}, RESTART)
    assert result["verdict"] == "fail"
    assert result["messages"]["lost"] > 0


def test_a_failover_loses_nothing_and_clean_sessions_miss_some(tmp_path):
    result = run(tmp_path, {"probes": PROBES}, {"at": "1.5s", "do": "link-down", "target": "b1"})
    assert (result["verdict"], result["messages"]["lost"]) == ("pass", 0)
