"""The load on each broker's link, against a proxy's link, as in Bezerra's section 5.5."""

import os
import statistics
import struct
from pathlib import Path

from matplotlib.figure import Figure

from brokerlab.benchmarks.shipped import not_passed, sweep
from brokerlab.formats.events.run import LinkBytes, TimeZero
from brokerlab.reports import drawing
from brokerlab.reports.page import Section
from brokerlab.reports.tables import Table, spell
from brokerlab.scenarios.history import History
from brokerlab.scenarios.result import Result

METHOD = (
    "Twelve publishers of unequal, seeded rates; three brokers. Loads are in Mbit/s, both "
    "directions summed, and are medians over seeds. Imbalance is the busiest broker's client load "
    "over the mean. What is not a client's traffic on a broker's link is replication and probes."
)
_POLICIES = ("primary", "round-robin", "least-connections", "bandwidth", "hash")
_VARIANTS = {
    **{f"mirror, {policy}": [f"cluster.policy={policy}"] for policy in _POLICIES},
    "forward, round-robin": ["cluster.replication=forward"],
    "no replication, round-robin": ["cluster.replication=none"],
    "HAProxy, round-robin": ["cluster.mode=haproxy", "cluster.tuning=default"],
}
_QUICK = ("mirror, round-robin", "no replication, round-robin", "HAProxy, round-robin")
_CAPTURED = ("b1-s1", "h1-s1")
_PCAP_HEADER_BYTES, _PCAP_RECORD = 24, struct.Struct("=IIII")

_OFFERED, _BROKER, _PROXY = "all clients' links", "busiest broker link", "proxy link"
_CLIENTS = "most client load on a broker"


def run(out: Path, quick: bool) -> list[Section]:
    variants = {name: _VARIANTS[name] for name in (_QUICK if quick else _VARIANTS)}
    results = sweep("bandwidth.yaml", variants, out / "runs", seeds=1 if quick else 3, jobs=2)
    capture = {"captured": [f"capture=[{','.join(_CAPTURED)}]"]}
    sweep("bandwidth.yaml", capture, out / "capture")
    loads = {name: _medians([_loads(each) for each in runs]) for name, runs in results.items()}
    header = ["cluster", *next(iter(loads.values())), "runs not passed"]
    rows = [[name, *loads[name].values(), not_passed(runs)] for name, runs in results.items()]
    check = _against_capture(next((out / "capture").glob("*/seed-*")))
    with drawing.house_style():
        svg = drawing.svg_of(_plot(loads))
    return [
        Section("Link loads", METHOD, svg, [Table("Load in Mbit a second", header, rows), check])
    ]


def _loads(result: Result) -> dict[str, float | None]:
    def of(prefix: str) -> list[float]:
        return [link["mean_mbit"] for link in result["links"] if link["name"].startswith(prefix)]

    clients = [broker["client_mbit"] for broker in result["brokers"]]
    return {
        _OFFERED: sum(of("h")),
        _BROKER: max(of("b")),
        _CLIENTS: None if None in clients else max(filter(None, clients), default=0.0),
        _PROXY: max(of("p"), default=None),
        "all links": sum(of("")),
        "imbalance": result["imbalance"],
    }


def _medians(runs: list[dict[str, float | None]]) -> dict[str, float | None]:
    values = {key: [v for run in runs if (v := run[key]) is not None] for key in runs[0]}
    return {key: statistics.median(found) if found else None for key, found in values.items()}


def _against_capture(folder: Path) -> Table:
    history = History.read(folder)
    first, *_, last = history.events(LinkBytes)
    zero = history.events(TimeZero)[0]
    assert zero.unix_ns is not None
    start, end = ((each.t - zero.t + zero.unix_ns) // 1000 for each in (first, last))
    rows = []
    for link in _CAPTURED:
        captured = captured_bytes(folder / "captures" / f"{link}.pcap", start, end)
        counted = last.bytes[link] - first.bytes[link]
        rows.append([link, counted, captured, 100 * (counted - captured) / max(captured, 1)])
    header = ["link", "counted (bytes)", "captured (bytes)", "difference (%)"]
    return Table("Counters against a capture", header, rows)


def captured_bytes(path: Path, start_us: int, end_us: int) -> int:
    """The size of the frames between two Unix times, in a pcap file that this machine wrote."""
    size = 0
    with path.open("rb") as file:
        file.seek(_PCAP_HEADER_BYTES)
        while record := file.read(_PCAP_RECORD.size):
            seconds, microseconds, stored, length = _PCAP_RECORD.unpack(record)
            if start_us < seconds * 10**6 + microseconds <= end_us:
                size += length
            file.seek(stored, os.SEEK_CUR)
    return size


def _plot(loads: dict[str, dict[str, float | None]]) -> Figure:
    figure = Figure((drawing.WIDTH_INCHES, 1.2 + 0.5 * len(loads)))
    axes = figure.subplots()
    for key, shift, colour, hatch in (
        (_BROKER, -0.2, drawing.SKY, ""),
        (_CLIENTS, 0.2, drawing.BLUE, ""),
        (_PROXY, 0.2, drawing.ORANGE, "///"),
    ):
        found = {row + shift: v for row, own in enumerate(loads.values()) if (v := own[key])}
        bars = axes.barh(list(found), list(found.values()), 0.38, color=colour, hatch=hatch)
        bars.set_label(key)
        axes.bar_label(bars, [spell(value) for value in found.values()], padding=3)
    axes.set_yticks(range(len(loads)), list(loads))
    axes.set(xlabel="mean load, both directions (Mbit/s)", ylim=(len(loads) - 0.5, -0.5))
    axes.grid(False, axis="y")
    figure.legend(loc="outside upper center", ncols=3)
    return figure
