"""Random broker faults with rejoins: is anything lost, or repeated that was not in flight?"""

from pathlib import Path
from statistics import median

from brokerlab.benchmarks.rates import sustainable_rate
from brokerlab.benchmarks.shipped import sweep
from brokerlab.formats.events.controller import BrokerJoining, BrokerServing
from brokerlab.reports.page import Section
from brokerlab.reports.tables import Table
from brokerlab.scenarios.history import History, milliseconds

METHOD = (
    "Each fault is a link-down or a kill of a random broker, healed after half a second; the next "
    "waits until the broker has rejoined. The high rate is the first that a 10 s trial sustains, "
    "going down by 40% from flat out. The publisher never repeats a message, so only the "
    "consumer's 100 unacknowledged deliveries are in flight when its connection ends."
)
LOW_RATE = 500
PREFETCH = 100
SETUPS = (
    ("primary", 2, True),
    ("primary", 3, False),
    ("round-robin", 2, False),
    ("round-robin", 3, True),
)
"""The policy, the number of brokers, and whether the rate is high."""


def run(out: Path, quick: bool) -> list[Section]:
    faults = 3 if quick else 25
    rows = [_row(*setup, faults, out) for setup in SETUPS[:: 3 if quick else 1]]
    header = ["policy", "brokers", "rate (1/s)", "faults", "confirmed", "lost", "duplicated"]
    header += ["in flight, at most", "median rejoin (ms)", "verdict"]
    return [Section("Rejoin", METHOD, tables=[Table("Faults with rejoins", header, rows)])]


def _row(policy: str, brokers: int, high: bool, faults: int, out: Path) -> list[object]:
    out /= f"{policy}-{brokers}"
    settings = [f"cluster.policy={policy}", f"topology.brokers={brokers}"]
    rate = sustainable_rate("rejoin.yaml", [*settings, "faults=[]"], out) if high else LOW_RATE
    settings += [f"workloads.0.rate={rate}", f"faults.0.repeat={faults}"]
    settings.append(f"duration={2 * faults + 4}s")
    [result] = sweep("rejoin.yaml", {"run": settings}, out / "faults")["run"]
    history = History.read(next(out.glob("faults/*/seed-*")))
    in_flight = PREFETCH * sum(len(one.disconnected) for one in history.with_role("consumer"))
    counts = [result["messages"][key] for key in ("confirmed", "lost", "duplicated")]
    figures = [rate, len(result["faults"]), *counts, in_flight, median_rejoin_ms(history)]
    return [policy, brokers, *figures, result["verdict"]]


def median_rejoin_ms(history: History) -> float | None:
    joins = [event for event in history.events(BrokerJoining) if event.donor]
    spans = []
    for served in history.events(BrokerServing):
        starts = [e.t for e in joins if e.broker == served.broker and e.t < served.t]
        spans += [served.t - start for start in starts[-1:]]
    return milliseconds(median(spans)) if spans else None
