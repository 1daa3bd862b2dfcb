"""Mosquitto behind the virtual IP, against bridged Mosquitto brokers behind a tuned HAProxy."""

from pathlib import Path

from brokerlab.benchmarks import failover
from brokerlab.benchmarks.rates import hold
from brokerlab.benchmarks.shipped import sweep
from brokerlab.experiments.sweep_summary import Estimate
from brokerlab.reports.page import Section
from brokerlab.reports.tables import Table
from brokerlab.scenarios import folder
from brokerlab.scenarios.result import Result, count

METHOD = (
    "Two brokers; one publisher and one persistent subscriber, both on the first broker that is "
    "up; MQTT 5, QoS 1, 256 bytes. The rival's brokers bridge every topic both ways, with a "
    "persistent session and Mosquitto's shortest timers, and HAProxy checks them every 20 ms. "
    "Faults strike the clients' broker for 1 s, at 200 messages a second, each once the cluster "
    "is whole again. Brackets hold 95% confidence intervals. The rate is the highest that a trial "
    "of {trial_s} s sustained, in {trials} halvings of the range up to 125% of flat out. "
    "Sustained means that 99% of the offered messages were acknowledged and consumed, and that "
    "our listeners kept up. The rival's bridge is allowed to fall behind."
)
OUTAGE_TARGET, RATE_TARGET = 0.5, 0.5

OURS, RIVAL = "virtual IP, mirror", "bridged, HAProxy"
_CLUSTERS = {OURS: [], RIVAL: ["cluster.mode=haproxy", "cluster.probes={}"]}
_FILE = "mqtt.yaml"
_FAULTS = "link-down", "kill"
_EVERY_S = 2.5
_FLAT_OUT_S = 3
_HEADROOM = 1.25
"""A paced publisher can outdo so short a run flat out."""

Trials = dict[int, Result]
"""By the rate offered."""


def run(out: Path, quick: bool) -> list[Section]:
    faults, trials, trial_s = (3, 3, 3) if quick else (10, 5, 8)
    shared = [f"faults.0.repeat={faults}", f"duration={faults * _EVERY_S + 1}s"]
    keys = [(do, name) for do in _FAULTS for name in _CLUSTERS]
    variants = {f"{do}: {name}": [*_CLUSTERS[name], f"faults.0.do={do}"] for do, name in keys}
    runs = sweep(_FILE, variants, out / "faults", overrides=shared).values()
    struck = {key: result for key, [result] in zip(keys, runs, strict=True)}
    tried = {name: _search(name, out / folder.slug(name), trials, trial_s) for name in _CLUSTERS}
    method = METHOD.format(trials=trials, trial_s=trial_s)
    return [Section("MQTT", method, tables=tables(struck, tried))]


def _search(name: str, out: Path, trials: int, trial_s: int) -> Trials:
    settings, tried = [*_CLUSTERS[name], "faults=[]"], Trials()
    flat_out, _ = hold(_FILE, settings, out / "flat-out", "max", _FLAT_OUT_S)
    low, high = 0, int(_HEADROOM * (flat_out["throughput_per_s"] or 0))
    while len(tried) < trials and (rate := (low + high) // 2) > low:
        tried[rate], _ = hold(_FILE, settings, out / f"trial-{rate}", rate, trial_s)
        low, high = (rate, high) if _is_sustained(tried[rate]) else (low, rate)
    return tried


def _is_sustained(result: Result) -> bool:
    return bool(result["load"]["sustained"]) and result["verdict"] == "pass"


def tables(struck: dict[tuple[str, str], Result], tried: dict[str, Trials]) -> list[Table]:
    times = {key: list(map(failover.outage_ms, run["faults"])) for key, run in struck.items()}
    outages = {key: Estimate.of(own) for key, own in times.items()}
    our_ms, their_ms = (outages["link-down", name].median for name in _CLUSTERS)
    our_rate, their_rate = (
        max((rate for rate, run in tried[name].items() if _is_sustained(run)), default=0)
        for name in _CLUSTERS
    )
    waits = our_ms / their_ms if our_ms is not None and their_ms else None
    rates = our_rate / their_rate if their_rate else None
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
        [
            *(name, rate, _is_sustained(run), run["load"]["max_lag_ms"]),
            *(run["latency_ms"]["end_to_end"][rank] for rank in ("p50", "p99")),
        ]
        for name, own in tried.items()
        for rate, run in sorted(own.items())
    ]
    of_faults = ["fault", "cluster", "faults", "median outage (ms)", "worst (ms)", *counts]
    of_trials = ["cluster", "offered (1/s)", "sustained", "worst lag (ms)"]
    return [
        Table("Against the rival", ["figure", OURS, RIVAL, "ratio", "target", "met"], against),
        Table("Outage and loss", of_faults, faults, labels=2),
        Table("Rates tried", [*of_trials, "median delivery (ms)", "p99 (ms)"], trials),
    ]
