"""Runs one scenario under several schedulers with the same seeds, and keeps the figures."""

import contextlib
import hashlib
import json
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import msgspec

from brokerlab.benchmarks.scheduling.claims import Comparison
from brokerlab.benchmarks.shipped import say
from brokerlab.formats import files
from brokerlab.scenarios import folder
from brokerlab.systems.scheduling.trial import Trial, simulate

Scenario = dict[str, Any]
"""As in a file."""
Figures = dict[str, float]
Measure = Callable[[Trial], Figures]
Schedulers = Mapping[str, Mapping[str, Any]]
"""By label, the keys that each adds to `scheduling`."""


class Measured(msgspec.Struct):
    """One run, as it is stored."""

    scenario_sha256: str
    figures: Figures
    problems: list[str]
    version: int = 1


def named(*names: str) -> Schedulers:
    return {name: {"scheduler": name} for name in names}


def with_options(name: str, **options: object) -> Mapping[str, Any]:
    return {"scheduler": name, "options": options}


@dataclass
class Trials:
    out: Path
    pool: Executor
    seeds: int = 1
    problems: list[list[Any]] = field(default_factory=list)
    """What the checkers found: the setting, the scheduler, the seed and the first problem."""
    count: int = 0

    def compare(
        self,
        title: str,
        scenario: Callable[[int], Scenario],
        schedulers: Schedulers,
        measure: Measure,
    ) -> Comparison:
        """A stored run of the same scenario is not repeated. The first seed's file is saved."""
        say(f"{title}: {len(schedulers)} schedulers, {self.seeds} seeds")
        seeds = range(1, self.seeds + 1)
        place = self.out / folder.slug(title).lower()
        folder.create(place)
        bases = {seed: scenario(seed) for seed in seeds}
        futures = {}
        for (label, keys), seed in product(schedulers.items(), seeds):
            scheduling = {**bases[seed].get("scheduling", {}), **keys}
            whole = bases[seed] | {"engine": "simulated", "seed": seed, "scheduling": scheduling}
            stem = place / f"{folder.slug(label)}-seed-{seed}"
            futures[label, seed] = self.pool.submit(_measured, whole, measure, stem)
        runs = {key: future.result() for key, future in futures.items()}
        self.count += len(runs)
        self.problems += [
            [title, *key, run.problems[0]] for key, run in runs.items() if run.problems
        ]
        return {label: [runs[label, seed].figures for seed in seeds] for label in schedulers}


def _measured(scenario: Scenario, measure: Measure, stem: Path) -> Measured:
    text, stored = json.dumps(scenario), stem.with_suffix(".json")
    digest = hashlib.sha256(text.encode()).hexdigest()
    with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):
        earlier = msgspec.json.decode(stored.read_bytes(), type=Measured)
        if earlier.scenario_sha256 == digest:
            return earlier
    if scenario["seed"] == 1:
        files.write_file(stem.with_suffix(".yaml"), text)
    trial = simulate(scenario)
    measured = Measured(digest, measure(trial) | _common(trial), list(trial.problems))
    files.write_file(stored, msgspec.json.encode(measured))
    return measured


def _common(trial: Trial) -> Figures:
    result = trial.result
    return {"lost": result["lost"] + result["dropped"], "deciding (ms)": result["deciding_ms"]}
