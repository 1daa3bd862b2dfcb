"""Whether a healthy broker is ever taken for a dead one, under load and short of processor time."""

from pathlib import Path

from brokerlab.benchmarks.shipped import sweep
from brokerlab.formats.errors import CannotRun
from brokerlab.reports.page import Section
from brokerlab.reports.tables import Table
from brokerlab.scenarios.history import History
from brokerlab.scenarios.result import Result

METHOD = (
    "Three brokers with default detection settings and no fault, beside two programs that never "
    "sleep. The rate starts at what a flat-out publisher reaches under the same conditions, and "
    "falls by 40% until a trial is sustained. The rival's evictions are those in HAProxy's log."
)
CLUSTERS = {"mirror": "cluster.mode=sdc", "haproxy": "cluster.mode=haproxy"}
TRIAL_S = 10
STEP = 0.6


def run(out: Path, quick: bool) -> list[Section]:
    rows = []
    for name, setting in CLUSTERS.items():
        rate = _sustainable_rate(out / name, setting)
        result, folder = _run(out / name / "soak", setting, rate, 60 if quick else 600)
        history, load = History.read(folder), result["load"]
        figures = [result["duration_s"], rate, load["completed_share"], _evictions(folder, history)]
        rows.append(
            [name, *figures, len(history.events("disconnected")), result["messages"]["lost"]]
        )
    header = ["cluster", "seconds", "offered (1/s)", "share completed", "evictions"]
    table = Table("Soak", [*header, "connections lost", "messages lost"], rows)
    return [Section("Soak", METHOD, tables=[table])]


def _run(out: Path, setting: str, rate: int | str, duration_s: int) -> tuple[Result, Path]:
    settings = [setting, f"workloads.0.rate={rate}", f"duration={duration_s}s"]
    return sweep("soak.yaml", {"run": settings}, out)["run"][0], next(out.glob("*/seed-*"))


def _sustainable_rate(out: Path, setting: str) -> int:
    rate = _run(out / "flat-out", setting, "max", TRIAL_S)[0]["throughput_per_s"] or 0
    while (rate := int(rate * STEP)) > 0:
        if _run(out / f"trial-{rate}", setting, rate, TRIAL_S)[0]["load"]["sustained"]:
            return rate
    raise CannotRun(f"no rate was sustained; the trials are in {out}")


def _evictions(folder: Path, history: History) -> int:
    proxy_log = folder / "logs" / "haproxy.log"
    if proxy_log.exists():
        lines = proxy_log.read_text(errors="replace").splitlines()
        return sum(line.startswith("Server ") and " is DOWN" in line for line in lines)
    return sum(event["t"] < history.stop for event in history.events("broker-evicted"))
