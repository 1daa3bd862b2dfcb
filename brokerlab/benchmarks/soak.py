"""Whether a healthy broker is ever taken for a dead one, under load and short of processor time."""

from pathlib import Path

from brokerlab.benchmarks.rates import sustainable_rate
from brokerlab.benchmarks.shipped import sweep
from brokerlab.formats.events.clients import Disconnected
from brokerlab.formats.events.controller import BrokerEvicted
from brokerlab.reports.page import Section
from brokerlab.reports.tables import Table
from brokerlab.scenarios.history import History

METHOD = (
    "Three brokers with default detection settings and no fault, beside two programs that never "
    "sleep. The rate starts at what a flat-out publisher reaches under the same conditions, and "
    "falls by 40% until a trial is sustained. The clusters run one after the other. The rival's "
    "evictions are those in HAProxy's log."
)
CLUSTERS = {"mirror": "cluster.mode=sdc", "haproxy": "cluster.mode=haproxy"}


def run(out: Path, quick: bool) -> list[Section]:
    rates = {
        name: sustainable_rate("soak.yaml", [setting], out / name)
        for name, setting in CLUSTERS.items()
    }
    variants = {name: [CLUSTERS[name], f"workloads.0.rate={rate}"] for name, rate in rates.items()}
    overrides, rows = [f"duration={60 if quick else 600}s"], []
    runs = sweep("soak.yaml", variants, out / "soak", overrides=overrides)
    for name, [result] in runs.items():
        folder, rate = next(out.glob(f"soak/*-{name}/seed-*")), rates[name]
        history, load = History.read(folder), result["load"]
        figures = [result["duration_s"], rate, load["completed_share"], _evictions(folder, history)]
        rows.append([name, *figures, len(history.events(Disconnected)), result["messages"]["lost"]])
    header = ["cluster", "seconds", "offered (1/s)", "share completed", "evictions"]
    table = Table("Soak", [*header, "connections lost", "messages lost"], rows)
    return [Section("Soak", METHOD, tables=[table])]


def _evictions(folder: Path, history: History) -> int:
    proxy_log = folder / "logs" / "haproxy.log"
    if proxy_log.exists():
        lines = proxy_log.read_text(errors="replace").splitlines()
        return sum(line.startswith("Server ") and " is DOWN" in line for line in lines)
    return sum(event.t < history.stop for event in history.events(BrokerEvicted))
