"""How long a two-broker run takes to reach time zero, against two bare brokers booting."""

import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from brokerlab.benchmarks.bare_brokers import boot_s
from brokerlab.benchmarks.shipped import SCENARIOS, say
from brokerlab.experiments.estimates import Estimate
from brokerlab.experiments.run_processes import run_in_child
from brokerlab.formats.errors import CannotRun
from brokerlab.reports.page import Section
from brokerlab.reports.tables import Table
from brokerlab.scenarios.history import History
from brokerlab.testbed.host import requirements

METHOD = (
    "A run is timed from the start of its command to time zero: network, switch, controller, "
    "two brokers, their listeners and two workloads. The bare brokers have the same flags and "
    "config, boot in parallel in namespaces made beforehand, and are timed until both answer "
    "AMQP. The two take turns."
)


def run(out: Path, quick: bool) -> list[Section]:
    requirements.demand(requirements.NETWORK)
    pairs, count = [], 2 if quick else 6
    for turn in range(1, count + 1):
        # A lab takes over the process that enters it.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
            bare_s = child.submit(boot_s, 2).result()
        pairs.append((_run_s(out), bare_s))
        say(f"[{turn}/{count}] a run: {pairs[-1][0]:.2f} s, bare brokers: {bare_s:.2f} s")
    runs, bare = zip(*pairs, strict=True)
    ratio = statistics.median(runs) / statistics.median(bare)
    medians = Table(
        "Start-up",
        ["a run (s)", "bare brokers (s)", "ratio"],
        [[str(Estimate.of(runs)), str(Estimate.of(bare)), ratio]],
        labels=0,
    )
    each = Table("Each start", ["a run (s)", "bare brokers (s)"], pairs, labels=0)
    return [Section("Start-up", METHOD, tables=[medians, each])]


def _run_s(out: Path) -> float:
    with tempfile.TemporaryDirectory(dir=out) as folder:
        start = time.monotonic_ns()
        if reasons := run_in_child(SCENARIOS / "startup.yaml", Path(folder))["reasons"]:
            raise CannotRun("\n".join(reasons))
        return (History.read(Path(folder)).zero - start) / 1e9
