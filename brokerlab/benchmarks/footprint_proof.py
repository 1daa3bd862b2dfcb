"""Thousands of random schedules of faults and faulty delegates, against the ledger's checks."""

from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from brokerlab.benchmarks.shipped import say
from brokerlab.reports.page import Section
from brokerlab.reports.tables import Table
from brokerlab.systems.footprint import schedules

METHOD = (
    "Each seed draws 4, 5 or 7 delegates, of which under a third are faulty; a medium with up to "
    "35% loss, 300 ms of jitter and 5% repeats; and overlapping kills, freezes, partitions, "
    f"one-way cuts and bursts of loss on every party, for {schedules.STORM_S} s. Then all heals, "
    "and every activity must be answered and every honest chain the same. As a control, further "
    "schedules have 3, 4, 6 or 7 delegates, of which a third or more equivocate."
)


def run(out: Path, quick: bool) -> list[Section]:
    seeds, controls = (range(100), range(10)) if quick else (range(2000), range(100))
    say(f"{len(seeds):,} schedules, and {len(controls)} with too many equivocators")
    with ProcessPoolExecutor() as pool:
        outcomes = list(pool.map(schedules.judge, seeds, chunksize=10))
        overrun = list(pool.map(partial(schedules.judge, equivocators=True), controls))
    broken = [[seed, each.breaches[0]] for seed, each in enumerate(outcomes) if each.breaches]
    forked = sum(each.has_forked for each in overrun)
    totals = {
        "schedules": len(outcomes),
        "broke a check": len(broken),
        "blocks": sum(each.blocks for each in outcomes),
        "view changes": sum(each.view_changes for each in outcomes),
        "slowest recovery (s)": max(each.recovery_s for each in outcomes),
    }
    tables = [
        Table("Schedules", list(totals), [list(totals.values())], labels=0),
        Table("Too many equivocators", ["schedules", "forked"], [[len(overrun), forked]], labels=0),
    ]
    failure = "" if forked else "the checker found no fork among too many equivocators"
    if broken:
        tables.append(Table("Breaches", ["seed", "first breach"], broken, labels=2))
        failure = f"schedules that broke a check: {len(broken)}"
    return [Section("Random schedules", METHOD, tables=tables, failure=failure)]
