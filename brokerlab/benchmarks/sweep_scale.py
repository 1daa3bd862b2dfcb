"""Ten thousand short simulated runs on two Dask workers: how busy they stay, and in what memory."""

import statistics
import tempfile
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple

import psutil

from brokerlab.benchmarks.shipped import SCENARIOS, say
from brokerlab.experiments.cells import Cell
from brokerlab.experiments.pools import demand_dask
from brokerlab.experiments.remote.run_folders import placement_of
from brokerlab.experiments.sweep import Sweep
from brokerlab.experiments.variants import matrix
from brokerlab.formats.errors import CannotRun
from brokerlab.reports.page import Section
from brokerlab.reports.tables import Table

WORKERS = 2
LEAST_BUSY = 0.8
MOST_GROWTH = 0.15
METHOD = (
    f"A scheduler and {WORKERS} workers of one thread run on this machine, over TLS. A worker is "
    "busy from the moment that it begins to read a run's scenario until it has packed the run's "
    "folder; the share is of the time from its first run to the end of the whole sweep. Waiting "
    "for a core counts as busy inside a run and as idle between runs, so other load on the machine "
    "lowers the share; the processor times show what the distribution itself costs. Memory "
    "is resident size, after a fifth of the runs and after the last."
)
_FIELD = ("topology.sensors=10", "topology.gateways=3", "topology.area=[150,100]")


class _Sample(NamedTuple):
    cpu_s: float
    mib: float


def run(out: Path, quick: bool) -> list[Section]:
    demand_dask("this benchmark")
    from brokerlab.benchmarks.loopback_cluster import LoopbackCluster

    runs, lines, samples = 1000 if quick else 10_000, count(1), []
    with tempfile.TemporaryDirectory(dir=out) as folder, LoopbackCluster() as cluster:
        workers = [psutil.Process(cluster.add_worker().pid) for _ in range(WORKERS)]
        scheduler = psutil.Process(cluster.scheduler.pid)

        def progress(line: str) -> None:
            number = next(lines) if line.startswith("[") else 0
            if number % (runs // 10) == 0:
                say(line)
            if number in (runs // 5, runs):
                samples.append(_samples(scheduler, workers))

        variants = matrix(["election.profile=coverage,thesis"])
        sweep = Sweep(SCENARIOS / "election.yaml", variants, runs // 2, Path(folder), _FIELD)
        cells = sweep.run(progress, scheduler=cluster.address)
        if gaps := sweep.gaps():
            raise CannotRun(gaps)
        busy = _busy(cells)
    early, late = samples
    rows = [
        [
            name,
            1000 * (last.cpu_s - early[name].cpu_s) / (runs - runs // 5),
            early[name].mib,
            last.mib,
        ]
        for name, last in late.items()
    ]
    costs = Table("Cost", ["processes", "CPU a run (ms)", "early (MiB)", "at the end (MiB)"], rows)
    failures = [f"a worker was {r[3]:.0f}% busy" for r in busy.rows if r[3] < 100 * LEAST_BUSY]
    failures += (
        f"the memory of the {name} grew by over {MOST_GROWTH:.0%}"
        for name, last in late.items()
        if last.mib > (1 + MOST_GROWTH) * early[name].mib
    )
    return [Section(f"{runs:,} runs", METHOD, tables=[busy, costs], failure="; ".join(failures))]


def _samples(scheduler: psutil.Process, workers: list[psutil.Process]) -> dict[str, _Sample]:
    groups = {
        "caller": [psutil.Process()],
        "scheduler": [scheduler],
        "workers": workers,
        "simulations": [child for worker in workers for child in worker.children()],
    }
    return {
        name: _Sample(
            sum(sum(each.cpu_times()[:2]) for each in group),
            sum(each.memory_info().rss for each in group) / 2**20,
        )
        for name, group in groups.items()
    }


def _busy(cells: Sequence[Cell]) -> Table:
    placements = [found for cell in cells if (found := placement_of(cell.path))]
    end, rows = max(each.ended for each in placements), []
    for number, worker in enumerate(sorted({each.worker for each in placements}), 1):
        own = [each for each in placements if each.worker == worker]
        spans_s = [each.ended - each.started for each in own]
        share = sum(spans_s) / (end - min(each.started for each in own))
        rows.append([number, len(own), 1000 * statistics.median(spans_s), 100 * share])
    if len(rows) < WORKERS:
        raise CannotRun(f"only {len(rows)} of the {WORKERS} workers took part")
    return Table("Workers", ["worker", "runs", "median run (ms)", "busy (%)"], rows)
