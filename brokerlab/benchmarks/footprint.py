"""The footprint ledger: its authorities against the thesis, and its rate and outages in a lab."""

from pathlib import Path
from typing import Literal

from brokerlab.benchmarks import footprint_authorities
from brokerlab.benchmarks.shipped import not_passed, say, sweep
from brokerlab.formats.documents import Model
from brokerlab.reports.page import Section
from brokerlab.reports.tables import Table
from brokerlab.scenarios.result import Result, section

DELEGATES = 4, 7, 10
VICTIMS = "speaker", "ca", "pca", "sa", "broker-of:sa"
DOWN_S = 2

RATE_METHOD = (
    "220 users trade at a fixed rate through three mirrored Mosquitto brokers. The latency runs "
    "from a user's report to its acknowledgement, and includes the up to 500 ms for which a block "
    "stays open. The rate is taken up to the last acknowledgement."
)
OUTAGE_METHOD = (
    f"With four delegates and 200 activities a second, each is killed in turn and started again "
    f"after {DOWN_S} s. The outage is the longest wait for any acknowledgement; without a fault "
    "that is about 500 ms. An authority has no standby, so its outage includes its time down."
)


class Settings(Model):
    engine: Literal["emulated", "simulated"] = "emulated"
    """The simulator needs no root. It has no broker to kill, and no limit to its rate."""


def run(out: Path, quick: bool, settings: Settings) -> list[Section]:
    in_lab = [_rates(out, quick, settings), _outages(out, quick, settings)]
    say("the authorities' steps and queues")
    steps = footprint_authorities.step_times(100 if quick else 1000)
    queues = footprint_authorities.queues(*((1, 1800) if quick else (3, 7200)))
    return [steps, queues, *in_lab]


def _rates(out: Path, quick: bool, settings: Settings) -> Section:
    cells = {
        f"{count} delegates, {rate} a second": (count, rate)
        for rate in ((120,) if quick else (200, 1000))
        for count in DELEGATES
    }
    variants = {
        name: [f"footprint.delegates={count}", f"workloads.0.rate={rate}"]
        for name, (count, rate) in cells.items()
    }
    overrides = [f"engine={settings.engine}", f"duration={5 if quick else 15}s"]
    results = sweep("footprint.yaml", variants, out / "rates", overrides=overrides)
    rows = []
    for name, [result] in results.items():
        ledger = section(result, "footprint")
        figures = ledger["acknowledged_per_s"], *ledger["latency_ms"].values()
        rows.append([*cells[name], *figures, ledger["view_changes"], ledger["lost"]])
    header = ["delegates", "offered (1/s)", "acknowledged (1/s)", "p50 (ms)", "p99 (ms)"]
    table = Table("Rates", [*header, "max (ms)", "view changes", "lost"], rows, labels=2)
    failure = _failure([result for [result] in results.values()])
    return Section("The ledger's rate", RATE_METHOD, tables=[table], failure=failure)


def _outages(out: Path, quick: bool, settings: Settings) -> Section:
    victims = VICTIMS if settings.engine == "emulated" else VICTIMS[:-1]
    apart_s = 5 if quick else 8
    faults = [
        f"{{at: {2 + turn * apart_s}s, within: 500ms, do: kill, target: '{name}', for: {DOWN_S}s}}"
        for turn, name in enumerate(victims)
    ]
    overrides = [f"engine={settings.engine}", f"duration={2 + len(victims) * apart_s}s"]
    overrides.append(f"faults=[{', '.join(faults)}]")
    [results] = sweep(
        "footprint.yaml",
        {"kills": []},
        out / "outages",
        seeds=1 if quick else 3,
        overrides=overrides,
    ).values()
    ledgers = [section(result, "footprint") for result in results]
    rows = [
        [result["seed"], victim, fault["target"], fault["outage_ms"]]
        for result in results
        for victim, fault in zip(victims, result["faults"], strict=False)
    ]
    counts = "acknowledged", "lost", "repeated", "forks"
    totals = [[sum(ledger[key] or 0 for ledger in ledgers) for key in counts]]
    tables = [
        Table("Outages", ["seed", "killed", "host", "outage (ms)"], rows, labels=3),
        Table("Over all kills", counts, totals, labels=0),
    ]
    return Section("The ledger's outages", OUTAGE_METHOD, tables=tables, failure=_failure(results))


def _failure(results: list[Result]) -> str:
    return f"runs that did not pass: {count}" if (count := not_passed(results)) else ""
