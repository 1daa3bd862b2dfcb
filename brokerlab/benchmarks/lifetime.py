"""How long a field lives on its batteries under each election profile, and under LEACH."""

import os
from pathlib import Path

from brokerlab.benchmarks.shipped import sweep
from brokerlab.experiments.estimates import Estimate
from brokerlab.reports import tables
from brokerlab.reports.page import Section
from brokerlab.reports.tables import Table
from brokerlab.systems.table import REPORTS
from brokerlab.testbed.examples import EXAMPLES

METHOD = (
    "50 sensors of 20 mJ fall at random on 150 x 150 m, and each takes a reading of 250 bytes a "
    "second for 100 s. The gateways are on the mains, or have 200 mJ. Every algorithm has its "
    "default timers; LEACH has one frame in a round of 1 s, as in its paper's figures. Figures are "
    "medians over seeds, with 95% intervals from 6 seeds on."
)
_PROFILES = {
    "coverage": ["election.profile=coverage"],
    "thesis": ["election.profile=thesis"],
    "leach": ["election.profile=leach", "election.options={round: 1s, frames: 1, wait: 20ms}"],
}
_FIELDS = {
    "5 gateways on the mains": [],
    "5 gateways on batteries": ["topology.energy.gateway_battery=200mJ"],
    "1 gateway on the mains": ["topology.gateways=1", "topology.range=220"],
}
_FIGURES = {
    "first death (s)": ("election.first_death_ms", 1000),
    "half dead (s)": ("election.half_dead_ms", 1000),
    "readings delivered": ("election.readings_delivered", 1),
}


def run(out: Path, quick: bool) -> list[Section]:
    keys = [(field, profile) for field in _FIELDS for profile in _PROFILES]
    variants = {", ".join(key): _FIELDS[key[0]] + _PROFILES[key[1]] for key in keys}
    seeds, jobs = 1 if quick else 6, os.cpu_count() or 1
    file, small = EXAMPLES / "lifetime.yaml", ["topology.energy.battery=20mJ", "duration=100s"]
    runs = sweep(file, variants, out / "lifetime", seeds=seeds, overrides=small, jobs=jobs)
    rows = []
    for key, results in zip(keys, runs.values(), strict=True):
        figures = [tables.figures(result, REPORTS) for result in results]
        estimates = (
            Estimate.of([(each[name] or 0) / unit for each in figures])
            for name, unit in _FIGURES.values()
        )
        rows.append([*key, *map(str, estimates)])
    table = Table("Lifetime", ["field", "profile", *_FIGURES], rows, labels=2)
    return [Section("Lifetime", METHOD, tables=[table])]
