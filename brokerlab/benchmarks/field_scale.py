"""Large fields: the whole path on real packets, and the simulator's cost at constant density."""

import json
import math
import multiprocessing
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from brokerlab.benchmarks.shipped import SCENARIOS, say, sweep
from brokerlab.experiments.run_processes import run_in_child
from brokerlab.formats import files
from brokerlab.reports.page import Section
from brokerlab.reports.tables import Table
from brokerlab.scenarios.result import section
from brokerlab.testbed.host import requirements

_COSTS = ("sensors", "CPU (s)", "peak memory (MiB)", "election (ms)", "orphans")
_UNHURRIED = [
    "election.options={wait: 2s, heartbeat: 1s, beacon: 2s}",
    *("workloads.0.rate=0.1", "workloads.1.start=45s"),
    *("faults.0.at=12s", "faults.1.at=35s", "duration=70s"),
]
"""At the file's own pace, 1,100 nodes overload two cores, and healthy leaders are deposed."""


def run(out: Path, quick: bool) -> list[Section]:
    requirements.demand(requirements.NETWORK)
    return [whole_path(out, quick), simulator(out, quick)]


def whole_path(out: Path, quick: bool) -> Section:
    variants = {"200 sensors": [], "1,000 sensors": [*_sized(1000), *_UNHURRIED]}
    runs = sweep("whole_path.yaml", dict([*variants.items()][: 1 if quick else None]), out / "real")
    losses, costs = [], []
    for name, [result] in runs.items():
        messages, election = result["messages"], section(result, "election")
        counts = (messages[key] for key in ("confirmed", "lost", "duplicated"))
        losses.append([name, result["verdict"], *counts, election["orphans"]])
        costs.append([name, "full election", election["duration_ms"], election["messages"]])
        costs += [
            [name, "handover", each["ms"] or math.inf, each["messages"]]
            for each in election["handovers"]
        ]
    note = (
        "The busiest leader is killed, and then the link of the broker in use is cut. Of 200 "
        "sensors each is a host, and sends a reading a second. 1,000 share 100 hosts and send one "
        "every 10 s, with a `wait` and a `beacon` of 2 s and a `heartbeat` of 1 s. A handover's "
        "time includes noticing the failure, which a new election would need too; its messages "
        "are all that the field sent meanwhile, beacons included."
    )
    header = ["field", "verdict", "acknowledged", "lost", "duplicated", "orphans"]
    tables = [
        Table("Readings", header, losses, labels=2),
        Table("Handover and election", ["field", "", "took (ms)", "messages"], costs, labels=2),
    ]
    return Section("The whole path", note, tables=tables)


def simulator(out: Path, quick: bool) -> Section:
    rows = []
    for sensors in (1_000, 10_000) if quick else (1_000, 10_000, 30_000, 100_000):
        if not (saved := out / f"simulator-{sensors}.json").exists():
            say(f"simulating {sensors:,} sensors")
            # A process of its own, so that the only child it ever had is this run.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
                files.write_file(saved, json.dumps(child.submit(_cost, sensors, out).result()))
        rows.append(json.loads(saved.read_bytes()))
    note = (
        "A whole `brokerlab run` of one `coverage` election, from reading the file to the verdict, "
        "at the density of 200 sensors and 20 gateways on 600 x 400 m."
    )
    return Section("The simulator", note, tables=[Table("Simulator cost", _COSTS, rows, labels=0)])


def _sized(sensors: int) -> list[str]:
    return [f"topology.sensors={sensors}", f"topology.gateways={sensors // 10}"]


def _cost(sensors: int, out: Path) -> list[Any]:
    area = [round(side * math.sqrt(sensors / 200)) for side in (600, 400)]
    with tempfile.TemporaryDirectory(dir=out) as run_folder:
        settings = [*_sized(sensors), f"topology.area={area}"]
        result = run_in_child(SCENARIOS / "election.yaml", Path(run_folder), settings)
        election = section(result, "election")
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_s = used.ru_utime + used.ru_stime
    return [sensors, cpu_s, used.ru_maxrss >> 10, election["duration_ms"], election["orphans"]]
