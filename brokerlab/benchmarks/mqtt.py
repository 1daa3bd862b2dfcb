"""Mosquitto behind the virtual IP, against bridged Mosquitto brokers behind a tuned HAProxy."""

from functools import partial
from pathlib import Path

from brokerlab.benchmarks import failover, rate_search
from brokerlab.benchmarks.load_trial import PROGRAMS, Trials
from brokerlab.benchmarks.rate_search import Finding, Pace
from brokerlab.benchmarks.shipped import sweep
from brokerlab.experiments.estimates import Estimate
from brokerlab.reports.page import Section
from brokerlab.reports.tables import Table
from brokerlab.scenarios import folder
from brokerlab.scenarios.result import Result, count

METHOD = (
    "Two brokers; one publisher and one persistent subscriber, both on the first broker that is "
    "up; MQTT 5, QoS 1, 256 bytes. The rival's brokers bridge every topic both ways, with a "
    "persistent session and Mosquitto's shortest timers, and HAProxy checks them every 20 ms. "
    "Faults strike the clients' broker for 1 s, at 200 messages a second, each once the cluster "
    "is whole again. Brackets hold 95% confidence intervals. For the rate, HAProxy checks at its "
    "default pace, which takes less CPU, and the rival's bridge is allowed to fall behind. "
)
OUTAGE_TARGET, RATE_TARGET = 0.5, 0.9
SIZE = 256

OURS, RIVAL = "virtual IP, mirror", "bridged, HAProxy"
_STRUCK = {OURS: [], RIVAL: ["cluster.mode=haproxy", "cluster.probes={}"]}
_LOADED: dict[str, dict[str, object]] = {
    OURS: {"broker": "mosquitto"},
    RIVAL: {"broker": "mosquitto", "mode": "haproxy", "tuning": "default"},
}
_FAULTS = "link-down", "kill"
_EVERY_S = 2.5


def run(out: Path, quick: bool) -> list[Section]:
    faults, pace = (3, rate_search.QUICK) if quick else (10, rate_search.FULL)
    shared = [f"faults.0.repeat={faults}", f"duration={faults * _EVERY_S + 1}s"]
    keys = [(do, name) for do in _FAULTS for name in _STRUCK]
    variants = {f"{do}: {name}": [*_STRUCK[name], f"faults.0.do={do}"] for do, name in keys}
    runs = sweep("mqtt.yaml", variants, out / "faults", overrides=shared).values()
    struck = {key: result for key, [result] in zip(keys, runs, strict=True)}
    found = {
        name: rate_search.in_lab(out / folder.slug(name), 2, cluster, partial(_measure, pace))
        for name, cluster in _LOADED.items()
    }
    shown = tables(struck, {name: own.by_size[SIZE] for name, own in found.items()})
    failure = rate_search.losses({OURS: found[OURS]})
    return [Section("MQTT", METHOD + pace.method(), tables=shown, failure=failure)]


def _measure(pace: Pace, trials: Trials) -> dict[int, Finding]:
    return {SIZE: rate_search.search(partial(trials.run, SIZE), pace)}


def tables(struck: dict[tuple[str, str], Result], found: dict[str, Finding]) -> list[Table]:
    times = {key: list(map(failover.outage_ms, run["faults"])) for key, run in struck.items()}
    outages = {key: Estimate.of(own) for key, own in times.items()}
    our_ms, their_ms = (outages["link-down", name].median for name in _STRUCK)
    our_rate, their_rate = found[OURS].rate, found[RIVAL].rate
    waits = our_ms / their_ms if our_ms is not None and their_ms else None
    rates = our_rate / their_rate if our_rate and their_rate else None
    against: list[list[object]] = [
        [
            *("median outage on link-down (ms)", our_ms, their_ms, waits),
            *(f"at most {OUTAGE_TARGET}", None if waits is None else waits <= OUTAGE_TARGET),
        ],
        [
            *("sustained rate (1/s)", our_rate, their_rate, rates),
            *(f"at least {RATE_TARGET}", None if rates is None else rates >= RATE_TARGET),
        ],
    ]
    counts = "confirmed", "lost", "duplicated"
    faults = [
        [
            *(*key, len(times[key]), str(outages[key]), max(times[key], default=None)),
            *(count(run, name) for name in counts),
        ]
        for key, run in struck.items()
    ]
    trials = [
        [name, each.rate, each.sustained, each.max_lag_ms, each.median_ms, each.p99_ms]
        for name, own in found.items()
        for each in own.trials
        if each.rate
    ]
    cores = [[name, *map(own.held.cores.get, PROGRAMS)] for name, own in found.items() if own.held]
    of_faults = ["fault", "cluster", "faults", "median outage (ms)", "worst (ms)", *counts]
    of_trials = ["cluster", "offered (1/s)", "sustained", "worst lag (ms)"]
    return [
        Table("Against the rival", ["figure", OURS, RIVAL, "ratio", "target", "met"], against),
        Table("Outage and loss", of_faults, faults, labels=2),
        Table("Rates tried", [*of_trials, "median confirm (ms)", "p99 (ms)"], trials),
        Table("Cores busy at the sustained rate", ["cluster", *PROGRAMS], cores),
    ]
