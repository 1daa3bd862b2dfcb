"""Whether replicas or listeners grow with the number of messages that have passed."""

from pathlib import Path

import numpy as np

from brokerlab.benchmarks.rates import hold, sustainable_rate
from brokerlab.formats.events.messages import Confirmed, Received
from brokerlab.formats.events.run import Usage
from brokerlab.reports.page import Section
from brokerlab.reports.tables import Table
from brokerlab.scenarios.history import History

METHOD = (
    "The publisher and the consumer are on different brokers of two, at the first rate that a "
    "10 s trial sustains. Memory is a listener's resident size when a tenth of the messages, and "
    "when all of them, had been confirmed. At the end every broker is drained."
)


def run(out: Path, quick: bool) -> list[Section]:
    total = 100_000 if quick else 1_000_000
    rate = sustainable_rate("million.yaml", [], out)
    result, folder = hold("million.yaml", [], out / "long", rate, round(1.02 * total / rate) + 1)
    history = History.read(folder)
    confirms = np.sort(history.columns(Confirmed)["t"])
    moments = [confirms[min(count, len(confirms)) - 1] for count in (total // 10, total)]
    samples = [min(history.events(Usage), key=lambda e: abs(e.t - t)) for t in moments]
    left = messages_left(history)
    rows = [
        [
            broker,
            *(round(sample.processes[f"listener-{broker}"][1] / 2**20, 1) for sample in samples),
            left.get(broker),
        ]
        for broker in history.brokers
    ]
    header = ["broker", "listener at a tenth (MiB)", "at the end (MiB)", "messages left"]
    counts = [result["messages"][key] for key in ("confirmed", "lost", "duplicated")]
    totals = Table("The run", ["rate (1/s)", "confirmed", "lost", "duplicated"], [[rate, *counts]])
    return [Section("A million messages", METHOD, tables=[Table("Copies", header, rows), totals])]


def messages_left(history: History) -> dict[str, int]:
    """What the final drain found, on each broker that it reached."""
    receivers = history.columns(Received)["consumer"]
    return {
        drain.connected[0].server: int((receivers == drain.number).sum())
        for drain in history.with_role("drain")
    }
