"""Hundreds of seeded faults that overlap, counted by clients of the benchmark's own."""

import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Literal

import msgspec
from pydantic import Field

from brokerlab.benchmarks.overlapping import trial
from brokerlab.benchmarks.shipped import say
from brokerlab.formats import files
from brokerlab.formats.controller_config import MAX_REPLICAS
from brokerlab.formats.documents import Model
from brokerlab.reports.page import Section
from brokerlab.reports.tables import Table
from brokerlab.testbed.host import requirements

METHOD = (
    "Rounds of two to four faults that overlap strike brokers, their links, listeners, two "
    "controllers and the switch, and some rounds add one during the rejoin. A round ends when "
    "every broker and client is served again; evicted brokers may return after 100 ms. Two "
    f"publishers each send up to {trial.RATE} messages a second. One queue is consumed at once, "
    f"and the other every {trial.ROUNDS_PER_READING} rounds. A repeat was in flight if its "
    "connection ended before the broker was known to have the acknowledgement. `Unsaved` counts "
    f"what a lone broker also loses or repeats: its last {trial.UNSAVED_S:g} s before a kill, in "
    "a round that left no other broker well."
)
FAULTS = {"mosquitto": 500, "rabbitmq": 150}
QUICK_FAULTS = 20
FAULTS_PER_LAB = {"mosquitto": 63, "rabbitmq": 38}

_HEADER = (
    *("broker", "brokers", "seed", "verdict", "faults", "confirmed", "lost"),
    *("repeated after settling", "repeated in flight", "unsaved", "slowest recovery (s)"),
)


class Settings(Model):
    broker: Literal["rabbitmq", "mosquitto"] | None = None
    """By default, each in turn."""
    brokers: int | None = Field(default=None, ge=2, le=MAX_REPLICAS)
    """By default the seed says: 2 for seed 1, 3 for seed 2, and so on."""
    faults: int | None = Field(default=None, ge=1)
    seed: int = Field(default=1, ge=0)
    """Of the first lab. Each further lab has the next."""


def run(out: Path, quick: bool, settings: Settings) -> list[Section]:
    requirements.demand(requirements.NETWORK)
    rows, problems = [], []
    for broker in [settings.broker] if settings.broker else FAULTS:
        total = settings.faults or (QUICK_FAULTS if quick else FAULTS[broker])
        for seed, done in enumerate(range(0, total, FAULTS_PER_LAB[broker]), settings.seed):
            brokers = settings.brokers or 2 + (seed - 1) % (MAX_REPLICAS - 1)
            faults = min(FAULTS_PER_LAB[broker], total - done)
            lab = {"broker": broker, "brokers": brokers, "seed": seed, "faults": faults}
            flags = " ".join(f"--set {key}={value}" for key, value in lab.items())
            say(f"A lab that this repeats: brokerlab bench overlapping-faults {flags}")
            found = _outcome(out, broker, brokers, seed, faults)
            problems += [[flags, problem] for problem in found.problems]
            verdict = "FAIL" if found.problems else "pass"
            counts = found.faults, found.confirmed, found.lost
            repeats = found.wrong_repeats, found.in_flight_repeats
            rest = found.unsaved, found.slowest_recovery_s
            rows.append([broker, brokers, seed, verdict, *counts, *repeats, *rest])
    tables = [Table("Labs", _HEADER, rows, labels=4)]
    if problems:
        tables.append(Table("Problems", ["to repeat", "what went wrong"], problems, labels=2))
    failure = f"{problems[0][1]} ({problems[0][0]})" if problems else ""
    return [Section("Overlapping faults", METHOD, tables=tables, failure=failure)]


def _outcome(out: Path, broker: str, brokers: int, seed: int, faults: int) -> trial.Outcome:
    folder = out / f"{broker}-{brokers}-seed-{seed}"
    saved = folder / "outcome.json"
    if not saved.exists():
        shutil.rmtree(folder, ignore_errors=True)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
            found = child.submit(trial.run, broker, brokers, seed, faults, folder).result()
        files.write_file(saved, msgspec.json.encode(found))
    return msgspec.json.decode(saved.read_bytes(), type=trial.Outcome)
