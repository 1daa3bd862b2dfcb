"""Whether replicas or listeners grow with the number of messages that have passed."""

from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

from brokerlab.benchmarks.rates import hold, sustainable_rate
from brokerlab.formats.documents import Model
from brokerlab.formats.events.messages import Confirmed, Received
from brokerlab.formats.events.run import Usage
from brokerlab.reports.page import Section
from brokerlab.reports.tables import Table
from brokerlab.scenarios.history import History

METHOD = (
    "The publisher and the consumer are on different brokers of two, at the first rate that a "
    "10 s trial sustains unless one is given. For a backlog there is no consumer, and storage is "
    "on disk. Memory is a listener's resident size when a tenth of the messages, and when all of "
    "them, had been confirmed. At the end every broker is drained."
)
_BACKLOG = (
    "workloads=[{kind: publisher, host: h1, size: 256, window: 1000}]",
    "cluster.storage=disk",
)


class Settings(Model):
    broker: Literal["rabbitmq", "mosquitto"] = "rabbitmq"
    backlog: bool = False
    rate: int | None = Field(default=None, ge=1)


def run(out: Path, quick: bool, settings: Settings) -> list[Section]:
    total, flowing = 100_000 if quick else 1_000_000, [f"cluster.broker={settings.broker}"]
    rate = settings.rate or sustainable_rate("million.yaml", flowing, out)
    chosen = [*flowing, *_BACKLOG] if settings.backlog else flowing
    duration_s = round(1.02 * total / rate) + 1
    result, folder = hold("million.yaml", chosen, out / "long", rate, duration_s)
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
        if drain.connected
    }
