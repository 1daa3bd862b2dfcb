"""Timing a rejoin against publishing its backlog, for either broker."""

import time
from collections.abc import Mapping

from brokerlab.reports.tables import Table
from brokerlab.testbed.faults.injector import Fault
from brokerlab.testbed.lab import Lab

TARGET_RATIO = 2
TIMEOUT_S = 600.0


def cut_off(lab: Lab, broker: str) -> Fault:
    """Returns once the broker has been evicted."""
    since = time.monotonic_ns()
    fault = lab.inject("link-down", broker)
    lab.wait_for("broker-evicted", after=since, broker=broker)
    return fault


def time_rejoin(lab: Lab, cut: Fault) -> float:
    """Heal the cut, and return the seconds from its broker's `joining` to its `serving`."""
    healed = time.monotonic_ns()
    cut.heal()
    joining = lab.wait_for("broker-joining", after=healed, broker=cut.target)
    serving = lab.wait_for("broker-serving", after=healed, broker=cut.target, timeout=TIMEOUT_S)
    return float(serving["t"] - joining["t"]) / 1e9


def ratios(title: str, count: int, baselines: Mapping[str, float], rejoin_s: float) -> Table:
    """A row for each client, with the seconds that it took to publish."""
    header = ["published by", "messages", "publishing (s)", "rejoin (s)", "ratio", "met"]
    rows = []
    for client, publish_s in baselines.items():
        figures = round(publish_s, 1), round(rejoin_s, 1), round(rejoin_s / publish_s, 2)
        rows.append([client, count, *figures, rejoin_s <= TARGET_RATIO * publish_s])
    return Table(title, header, rows)
