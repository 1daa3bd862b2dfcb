"""The shipped benchmarks, by name. Each is the module of that name, with `run(out, quick)`.

One that has a model `Settings` takes those as a third argument.
"""

import importlib
from collections.abc import Sequence
from pathlib import Path

from brokerlab.benchmarks import shipped
from brokerlab.formats import files
from brokerlab.formats.documents import Document, suggestion
from brokerlab.formats.errors import BadInput
from brokerlab.reports.page import Page, Section
from brokerlab.reports.paper import latex
from brokerlab.scenarios import folder

BENCHMARKS: dict[str, str] = {
    "election": "the thesis's experiment for both profiles, and the handover against keepalived",
    "lifetime": "the part of `election` that sets both profiles against LEACH (needs no root)",
    "election-proof": "random schedules of faults against the election's contract (needs no root)",
    "field-scale": "1,000 sensors publishing on real packets, and 100,000 in the simulator",
    "task-engines": "the task simulator against theory and the lab, and at a million tasks",
    "footprint": "the ledger's steps and queues against the thesis, and its rate and outages",
    "footprint-proof": "random schedules of faults against the ledger's checks (needs no root)",
    "scheduling": "four scheduling papers' claims, and strong baselines (needs no root)",
    "failover": "outage, loss and duplicates for each fault, against HAProxy and a quorum queue",
    "standby-faults": "how long each fault of a standby stalls the clients",
    "overlapping-faults": "loss and repeats over 650 faults that overlap, on 2 to 5 brokers",
    "throughput": "the sustainable rate, and latency against load",
    "rejoin": "loss and duplicates over 100 random broker faults, each followed by a rejoin",
    "backlog": "a rejoin with 200,000 waiting messages, against publishing them to one broker",
    "mqtt": "outage, loss and rate of Mosquitto, against bridged brokers behind HAProxy",
    "mqtt-rejoin": "loss at QoS 1 and 2 over 100 random Mosquitto faults, each with a rejoin",
    "mqtt-backlog": "a Mosquitto rejoin with 200,000 waiting messages, against publishing them",
    "mqtt-programs": "the verdict on 1,000 generated MQTT programs whose losses are known",
    "million": "what a million messages leave in the copies and in the listeners' memory",
    "bandwidth": "the load on each link, by policy, against a proxy's link",
    "factory": "the time that a scripted factory takes over a kit",
    "amqp-programs": "whether the verdict is true of 1,000 generated AMQP programs",
    "history": "checking and drawing a run of five million operations (needs no root)",
    "takeover": "the active controller's death under load, and a broker's two seconds later",
    "connections": "connections a second, and 2,000 clients failing over, against HAProxy",
    "policies": "how evenly each policy spreads unequal clients",
    "soak": "whether ten busy minutes evict a healthy broker, ours or the rival's",
    "sweep-scale": "how busy 10,000 short runs keep two Dask workers, and in what memory",
    "startup": "how long a lab takes to start, against its brokers alone",
}
SPREAD = (
    *("election", "lifetime", "failover", "bandwidth", "policies"),
    *("factory", "takeover", "rejoin", "mqtt-rejoin"),
)
"""Those that can run on a Dask cluster: sweeps alone, of which none depends on another's speed."""


def run(
    name: str,
    out: Path | None,
    quick: bool,
    overrides: Sequence[str] = (),
    scheduler: str | None = None,
) -> tuple[Path, list[Section]]:
    """Run or resume a benchmark. Its page, tables and plots go into the folder returned."""
    name = name.lower()
    if name not in BENCHMARKS:
        raise BadInput(f"no benchmark is named {name!r}; {suggestion(name, BENCHMARKS)}")
    if scheduler is not None and name not in SPREAD:
        raise BadInput(
            f"the benchmark {name} cannot be spread over a cluster: it runs on one machine, so "
            f"leave out --scheduler. Those that can are {', '.join(SPREAD)}"
        )
    module = importlib.import_module(f"brokerlab.benchmarks.{name.replace('-', '_')}")
    settings = []
    if hasattr(module, "Settings"):
        document = Document(name, {}, {})
        for override in overrides:
            document.assign(override)
        settings.append(document.validate(module.Settings))
    elif overrides:
        raise BadInput(f"the benchmark {name} takes no `--set`")
    form = f"{name}-quick" if quick else name
    out = out or Path("runs", f"bench-{form}")
    _claim(out, " ".join([form, *overrides]))
    with shipped.spread_over(scheduler):
        sections: list[Section] = module.run(out, quick, *settings)
    for section in sections:
        if section.svg:
            files.write_file(out / f"{folder.slug(section.title).lower()}.svg", section.svg)
        for table in section.tables:
            files.write_file(out / f"{folder.slug(table.title).lower()}.csv", table.csv())
            files.write_file(out / f"{folder.slug(table.title).lower()}.tex", latex.tabular(table))
    files.write_file(out / "report.html", Page(f"Benchmark: {form}", sections).html())
    return out, sections


def _claim(out: Path, form: str) -> None:
    mark = out / "benchmark.txt"
    if not (mark.is_file() and mark.read_text(errors="replace").strip() == form):
        folder.refuse_used(out)
    folder.create(out)
    files.write_file(mark, f"{form}\n")
