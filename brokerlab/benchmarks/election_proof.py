"""Thousands of random schedules of loss, delay, crashes and pauses, against the contract."""

from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from brokerlab.benchmarks.shipped import say
from brokerlab.reports.page import Section
from brokerlab.reports.tables import Table
from brokerlab.systems.election import schedules

METHOD = (
    "Each seed draws a field of up to 60 sensors and 12 gateways; a medium with up to 60% loss, "
    "600 ms of jitter and 20% repeats; and up to 8 kills, pauses, cuts, moves and arrivals, from "
    f"the election's first message on. That lasts {schedules.STORM_S} s, and the field is judged "
    f"after {schedules.CALM_S} s of calm."
)


def run(out: Path, quick: bool) -> list[Section]:
    seeds = range(300 if quick else 3000)
    totals, broken = [], []
    with ProcessPoolExecutor() as pool:
        for profile in schedules.PROFILES:
            say(f"{len(seeds):,} schedules of {profile}")
            verdicts = pool.map(partial(schedules.judge, profile), seeds, chunksize=20)
            found = [[profile, seed, each[0]] for seed, each in enumerate(verdicts) if each]
            totals.append([profile, len(seeds), len(found)])
            broken += found
    tables = [Table("Schedules", ["profile", "schedules", "broke the contract"], totals)]
    if broken:
        tables.append(Table("Breaches", ["profile", "seed", "first breach"], broken, labels=3))
    failure = f"schedules that broke the contract: {len(broken)}" if broken else ""
    return [Section("Random schedules", METHOD, tables=tables, failure=failure)]
