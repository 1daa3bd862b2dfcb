"""How evenly each policy spreads unequal clients over the brokers."""

import math
from pathlib import Path

from brokerlab.benchmarks.shipped import SCENARIOS, sweep
from brokerlab.experiments.estimates import Estimate
from brokerlab.reports.page import Section
from brokerlab.reports.tables import Table

METHOD = (
    "Imbalance is the busiest broker's client traffic over the mean: 1 is even. Each figure is "
    "a median over seeds. The policies get the same clients."
)
POLICIES = ("round-robin", "least-connections", "bandwidth")

_SEEDS = {SCENARIOS.parent / "unequal_clients.yaml": 1, SCENARIOS / "random_clients.yaml": 4}
"""The first file draws nothing at random."""


def run(out: Path, quick: bool) -> list[Section]:
    variants = {policy: [f"cluster.policy={policy}"] for policy in POLICIES}
    rows = []
    for file, seeds in _SEEDS.items():
        results = sweep(file, variants, out / file.stem, seeds=1 if quick else seeds, jobs=2)
        figures = {
            name: [run["imbalance"] or math.nan for run in runs] for name, runs in results.items()
        }
        pairs = list(zip(figures["bandwidth"], figures["round-robin"], strict=True))
        wins = f"{sum(ours < theirs for ours, theirs in pairs)} of {len(pairs)}"
        rows.append([file.name, *(str(Estimate.of(figures[name])) for name in POLICIES), wins])
    header = ["scenario", *POLICIES, "seeds where bandwidth beats round-robin"]
    return [Section("Policies", METHOD, tables=[Table("Imbalance", header, rows)])]
