"""Connections a second, and a failover of 2,000 clients, through the virtual IP and HAProxy."""

import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import astuple
from pathlib import Path

from brokerlab.benchmarks import crowd
from brokerlab.benchmarks.shipped import say
from brokerlab.formats import files
from brokerlab.formats.errors import CannotRun
from brokerlab.reports.page import Section
from brokerlab.reports.tables import Table
from brokerlab.testbed.host import requirements

METHOD = (
    f"Clients connect {crowd.AT_ONCE} at a time to one of three brokers. A greeting is a TCP "
    "connection that ends at the broker's first AMQP byte; a login goes on to open a channel. "
    "Then that broker's link is cut, and all of them reconnect at once. Times are those of the "
    "last client. One eviction is the cut itself."
)
CLUSTERS = {
    "mirror": {"replication": "mirror"},
    "quorum": {"replication": "quorum"},
    "haproxy": {"mode": "haproxy"},
}

_HEADER = (
    *("cluster", "greetings (1/s)", "logins (1/s)", "all told (s)", "all back (s)"),
    *("rules while open", "rules left", "evictions"),
)


def run(out: Path, quick: bool) -> list[Section]:
    requirements.demand(requirements.NETWORK)
    count, rows = 500 if quick else 2000, []
    for name, settings in CLUSTERS.items():
        saved = out / f"{name}.json"
        if not saved.exists():
            say(f"{name}: {count:,} clients")
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
                try:
                    figures = child.submit(crowd.measure, settings, count).result()
                except TimeoutError:
                    raise CannotRun(f"{name}: some clients never connected") from None
            files.write_file(saved, json.dumps(astuple(figures)))
        rows.append([name, *json.loads(saved.read_text())])
    return [Section("Connections", METHOD, tables=[Table(f"{count:,} clients", _HEADER, rows)])]
