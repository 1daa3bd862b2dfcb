"""How long a standby's fault stalls the clients of another broker, and whether it resets any."""

import itertools
import multiprocessing
import shutil
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import Field

from brokerlab.benchmarks.overlapping.clients import Consumer, Publisher
from brokerlab.benchmarks.overlapping.tally import Tally
from brokerlab.benchmarks.overlapping.trial import QUICK_RETURN
from brokerlab.benchmarks.shipped import say
from brokerlab.formats.controller_config import MAX_REPLICAS
from brokerlab.formats.documents import Model
from brokerlab.reports.page import Section
from brokerlab.reports.tables import Table
from brokerlab.testbed.host import requirements
from brokerlab.testbed.lab import Lab
from brokerlab.topologies.kinds import star

RATE = 200
FAULT_S = 1.5
MEDIAN_TARGET_MS, WORST_TARGET_MS = 300, 1000
KINDS = {
    "link-down": ("link-down", "{}"),
    "blackhole": ("blackhole", "{}"),
    "kill": ("kill", "{}"),
    "freeze": ("freeze", "{}"),
    "kill of its listener": ("kill", "listener-of:{}"),
    "freeze of its listener": ("freeze", "listener-of:{}"),
}
METHOD = (
    f"A publisher sends up to {RATE} messages a second, each after the last one's confirm, and a "
    f"consumer takes them. A standby is struck for {FAULT_S:g} s. The stall is the longest time "
    "between two confirms from then until the standby serves again. The target is no reset, and "
    f"stalls under {MEDIAN_TARGET_MS} ms at the median and {WORST_TARGET_MS:,} ms at worst."
)


class Settings(Model):
    broker: Literal["rabbitmq", "mosquitto"] = "rabbitmq"
    brokers: int = Field(default=3, ge=2, le=MAX_REPLICAS)
    faults: int | None = Field(default=None, ge=1)
    """Of each kind."""


class _Measured(NamedTuple):
    stall_ms: float
    resets: int


def run(out: Path, quick: bool, settings: Settings) -> list[Section]:
    requirements.demand(requirements.NETWORK)
    faults = settings.faults or (2 if quick else 20)
    shutil.rmtree(out / "lab", ignore_errors=True)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        measured = child.submit(_measure, settings, faults, out / "lab").result()
    rows = []
    for kind, found in measured.items():
        stalls_ms, resets = [each.stall_ms for each in found], sum(each.resets for each in found)
        median_ms, worst_ms = statistics.median(stalls_ms), max(stalls_ms)
        met = not resets and median_ms < MEDIAN_TARGET_MS and worst_ms < WORST_TARGET_MS
        rows.append([kind, len(found), median_ms, worst_ms, resets, met])
    header = ["fault", "faults", "median stall (ms)", "worst (ms)", "clients reset", "target met"]
    return [Section("A standby's faults", METHOD, tables=[Table("Stalls", header, rows)])]


def _measure(settings: Settings, faults: int, folder: Path) -> dict[str, list[_Measured]]:
    topology = star(brokers=settings.brokers)
    with Lab(topology, folder=folder, broker=settings.broker, probes=QUICK_RETURN) as lab:
        tally = Tally()
        publisher, consumer = (
            Publisher(lab, "h1", "q", tally, RATE),
            Consumer(lab, "h2", "q", tally),
        )
        consumer.start()
        publisher.start()
        measured: dict[str, list[_Measured]] = {kind: [] for kind in KINDS}
        _await_recovery(lab, publisher, consumer)
        for number, (kind, (do, target)) in itertools.product(range(faults), KINDS.items()):
            standbys = [name for name in topology.brokers if name != lab.frontend.broker_of("h1")]
            confirms = len(tally.confirmed) - 1
            lost = publisher.connections_lost + consumer.connections_lost
            fault = lab.inject(do, target.format(standbys[number % len(standbys)]))
            time.sleep(FAULT_S)
            fault.heal()
            _await_recovery(lab, publisher, consumer)
            times = list(tally.confirmed.copy().values())[confirms:]
            stall_ms = 1000 * max(later - earlier for earlier, later in itertools.pairwise(times))
            resets = publisher.connections_lost + consumer.connections_lost - lost
            say(f"{kind}: {stall_ms:.0f} ms, {resets} reset")
            measured[kind].append(_Measured(stall_ms, resets))
        return measured


def _await_recovery(lab: Lab, *clients: Publisher | Consumer) -> None:
    lab.wait_until(lambda: lab.serving() == lab.topology.brokers, "all brokers to serve", 120)
    now = time.monotonic()
    lab.wait_until(lambda: all(each.answered_at > now for each in clients), "the clients to go on")
