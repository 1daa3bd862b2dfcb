"""The death of the active controller under load, and of a broker two seconds after it."""

from pathlib import Path

from brokerlab.benchmarks.shipped import sweep
from brokerlab.formats.events.clients import Disconnected
from brokerlab.formats.events.controller import ControllerActive
from brokerlab.reports.page import Section
from brokerlab.reports.tables import Table
from brokerlab.scenarios.history import History, milliseconds

METHOD = (
    "Two controllers and three mirrored brokers carry 1,000 messages a second on five "
    "connections. The active controller is killed, and two seconds later the clients' broker is "
    "struck. A connection counts as interrupted if it ended between the two."
)

_QUICK = ("duration=26s", "faults.0.repeat=2", "faults.1.every=null", "faults.2.every=null")
_QUICK_FAULTS = ("faults.1.repeat=1", "faults.2.repeat=1")


def run(out: Path, quick: bool) -> list[Section]:
    overrides = (*_QUICK, *_QUICK_FAULTS) if quick else ()
    [result] = sweep("takeover.yaml", {"mirror": []}, out / "runs", overrides=overrides)["mirror"]
    history = History.read(next(out.glob("runs/*/seed-*")))
    faults, rows = history.faults, []
    for kill, strike, struck in zip(faults[::2], faults[1::2], result["faults"][1::2], strict=True):
        active = [e.t for e in history.events(ControllerActive) if kill.t < e.t < strike.t]
        ended = [e for e in history.events(Disconnected) if kill.t < e.t < strike.t]
        takeover_ms = milliseconds(active[0] - kill.t) if active else None
        rows.append([kill.target, strike.do, takeover_ms, len(ended), struck["outage_ms"]])
    header = ["killed", "then", "takeover (ms)", "connections interrupted", "outage (ms)"]
    messages = result["messages"]
    totals = [[result["verdict"], messages["confirmed"], messages["lost"]]]
    tables = [
        Table("Takeovers", header, rows, labels=2),
        Table("The whole run", ["verdict", "confirmed", "lost"], totals),
    ]
    return [Section("Takeover", METHOD, tables=tables)]
