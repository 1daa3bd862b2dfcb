"""The two engines for tasks: the simulator against theory, its cost at scale, and the lab."""

import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from brokerlab.benchmarks.shipped import say, sweep
from brokerlab.formats import files
from brokerlab.formats.documents import Model
from brokerlab.formats.errors import CannotRun
from brokerlab.reports.page import Section
from brokerlab.reports.tables import Table
from brokerlab.scenarios.result import section
from brokerlab.systems.scheduling.schedulers.table import BUILT_IN
from brokerlab.systems.scheduling.trial import simulate
from brokerlab.testbed.host import requirements

_SERVICE_S = 0.1
_WORK = {"exponential": f"{_SERVICE_S}s"}
_ENGINES = {
    "emulated": ["engine=emulated"],
    "simulated": ["engine=simulated"],
    "detailed": [
        "engine=simulated",
        "scheduling.slow_start=true",
        "scheduling.charge_deciding=true",
    ],
}
_KILLED = {"worker": "fog1", "scheduler": "scheduler", "broker": "broker-of:scheduler"}


class Settings(Model):
    parts: tuple[Literal["theory", "scale", "lab"], ...] = ("theory", "scale", "lab")
    """Only `lab` needs root."""
    schedulers: tuple[str, ...] = tuple(BUILT_IN)


def run(out: Path, quick: bool, settings: Settings) -> list[Section]:
    sections = []
    if "lab" in settings.parts:
        requirements.demand(requirements.NETWORK)
    if "theory" in settings.parts:
        sections.append(theory(20_000 if quick else 400_000))
    if "scale" in settings.parts:
        sections.append(scale(out, quick))
    if "lab" in settings.parts:
        sections.append(lab(out, settings.schedulers[:1] if quick else settings.schedulers))
    return sections


def queueing_wait_s(rate: float, service_s: float, servers: int) -> float:
    """The mean wait in an M/M/c queue, by Erlang's C formula."""
    load = rate * service_s
    queued = load**servers / math.factorial(servers) / (1 - load / servers)
    waits = queued / (queued + sum(load**n / math.factorial(n) for n in range(servers)))
    return waits * service_s / (servers - load)


def _poisson(workers: int, utilisation: float, count: int) -> dict[str, Any]:
    rate = utilisation * workers / _SERVICE_S
    return {
        "topology": {"kind": "tiers", "tiers": {"fog": {"nodes": workers}}},
        "engine": "simulated",
        "workloads": [{"kind": "tasks", "count": count, "rate": rate, "work": _WORK}],
    }


def theory(count: int) -> Section:
    rows = []
    for workers, utilisation in (1, 0.5), (1, 0.8), (4, 0.7), (16, 0.8):
        say(f"simulating M/M/{workers} at {utilisation:.0%}")
        expected = 1000 * queueing_wait_s(utilisation * workers / _SERVICE_S, _SERVICE_S, workers)
        found = simulate(_poisson(workers, utilisation, count)).result["wait_ms"]["mean"] or 0
        rows.append([f"M/M/{workers}", utilisation, expected, found, 100 * (found / expected - 1)])
    header = ["queue", "utilisation", "theory (ms)", "simulated (ms)", "difference (%)"]
    note = f"`fifo` on {count:,} tasks of 100 ms on average, with one core to a worker."
    return Section("Queueing theory", note, tables=[Table("Mean wait", header, rows)])


def scale(out: Path, quick: bool) -> Section:
    rows = []
    for count in (10_000, 30_000) if quick else (100_000, 300_000, 1_000_000):
        if not (saved := out / f"scale-{count}.json").exists():
            say(f"simulating {count:,} tasks")
            files.write_file(saved, json.dumps(_cost(_poisson(1000, 0.8, count), out)))
        cpu_s, memory_mib = json.loads(saved.read_bytes())
        rows.append([count, cpu_s, count / cpu_s, memory_mib])
    header = ["tasks", "CPU (s)", "tasks a CPU second", "peak memory (MiB)"]
    note = (
        "A whole `brokerlab run` of `fifo` on 1,000 workers that are 80% busy, from the start of "
        "Python to the checkers, tasks.csv and the report."
    )
    return Section("Scale", note, tables=[Table("Simulator cost", header, rows, labels=0)])


def _cost(scenario: dict[str, Any], out: Path) -> tuple[float, int]:
    with tempfile.TemporaryDirectory(dir=out) as folder:
        file = Path(folder, "scale.yaml")
        file.write_text(json.dumps(scenario))
        argv = [sys.executable, "-Pm", "brokerlab", "run", str(file), f"--out={folder}/run"]
        with subprocess.Popen([*argv, "--quiet"], stdout=subprocess.DEVNULL) as child:
            _, status, used = os.wait4(child.pid, 0)
    if status:
        raise CannotRun(f"the run exited with {os.waitstatus_to_exitcode(status)}")
    return used.ru_utime + used.ru_stime, used.ru_maxrss >> 10


def lab(out: Path, schedulers: Sequence[str]) -> Section:
    variants = {
        f"{name}, {engine}": [f"scheduling.scheduler={name}", *settings]
        for name in schedulers
        for engine, settings in _ENGINES.items()
    }
    for what, target in _KILLED.items():
        variants[what] = [f"faults=[{{at: 3s, do: kill, target: '{target}', for: 3s}}]"]
    results = {name: runs[0] for name, runs in sweep("tasks.yaml", variants, out / "lab").items()}
    spans = []
    for name in schedulers:
        runs = [results[f"{name}, {engine}"] for engine in _ENGINES]
        real, *models = (section(each, "tasks")["makespan_ms"] for each in runs)
        compared = [each for model in models for each in (model, 100 * (real / model - 1))]
        spans.append([name, runs[0]["verdict"], real, *compared])
    counts = "released", "finished", "late", "dropped", "lost", "repeated"
    kills = [
        [what, results[what]["verdict"], *map(section(results[what], "tasks").get, counts)]
        for what in _KILLED
    ]
    header = ["scheduler", "verdict", "lab (ms)", "simulated (ms)", "difference (%)"]
    header += ["detailed (ms)", "difference from that (%)"]
    tables = [
        Table("Makespan in both engines", header, spans, labels=2),
        Table("Kills in the lab", ["killed for 3 s", "verdict", *counts], kills, labels=2),
    ]
    note = (
        "20 workers and two mirrored Mosquittos, with the same tasks in both engines. The detailed "
        "simulation has `slow_start` and `charge_deciding`."
    )
    return Section("The lab", note, tables=tables)
