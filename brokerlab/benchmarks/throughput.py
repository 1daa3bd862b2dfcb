"""The rate that each cluster sustains, and its latency against the load offered."""

import json
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from brokerlab.benchmarks.shipped import sweep
from brokerlab.reports import drawing
from brokerlab.reports.page import Section
from brokerlab.reports.tables import Table
from brokerlab.scenarios import folder
from brokerlab.scenarios.checkers.ledger import Ledger
from brokerlab.scenarios.checkers.load import replay
from brokerlab.scenarios.history import NEVER, History
from brokerlab.scenarios.result import Result

METHOD = (
    "One open-loop publisher and one consumer; persistent messages, confirms and acks, with 1,000 "
    "of each in flight at most. A staircase of rates draws the curve, and climbs until a step "
    "does not keep up. The highest that did is then held for {hold_s} s, a tenth lower each time "
    "that it fails. Sustained means that 99% of the offered messages were confirmed and consumed, "
    "nothing was spooled, and replay lag stayed under 1 s without growing."
)
RATE_TARGET, LATENCY_TARGET = 0.7, 0.5

_OURS, _RIVAL, _FLOOR = "mirror", "quorum", "one broker"
_CLUSTERS = {
    _OURS: [],
    # Tuning only speeds up failure detection, and its checks take CPU from the brokers.
    _RIVAL: ["cluster.mode=haproxy", "cluster.tuning=default"],
    _FLOOR: ["cluster.mode=single"],
}
_SHARES = (0.05, 0.15, 0.3, 0.45, 0.6, 0.7, 0.8, 0.9, 1.0)
_RISES = (1.1, 1.25, 1.4, 1.6, 1.8, 2.0)
_STEP_S = 3
_KEPT_UP_MS = 500
_ATTEMPTS = 8


@dataclass(frozen=True)
class _Setup:
    cluster: str
    brokers: int
    size: int

    def __str__(self) -> str:
        return f"{self.cluster}, {self.brokers} brokers, {self.size} B"

    def measure(self, out: Path, stage: str, *settings: str) -> tuple[Result, Path]:
        path = out / folder.slug(str(self)) / stage
        own = [f"topology.brokers={self.brokers}", f"workloads.0.size={self.size}"]
        variant = {"run": [*_CLUSTERS[self.cluster], *own, *settings]}
        return sweep("throughput.yaml", variant, path)["run"][0], path / "1-run" / "seed-1"

    def hold(self, out: Path, rate: int, seconds: int) -> Result:
        settings = f"workloads.0.rate={rate}", f"duration={seconds}s"
        return self.measure(out, f"{rate}-for-{seconds}s", *settings)[0]


_QUICK = [_Setup(_OURS, 3, 256), _Setup(_RIVAL, 3, 256)]
_FULL = [
    *_QUICK,
    _Setup(_OURS, 2, 256),
    _Setup(_OURS, 3, 4096),
    _Setup(_RIVAL, 3, 4096),
]


@dataclass(frozen=True)
class _Step:
    rate: int
    median_ms: float
    p99_ms: float
    kept_up: bool


@dataclass(frozen=True)
class _Finding:
    steps: list[_Step]
    rate: int | None
    held: Result
    """The run at that rate; or the last attempt, if no rate was sustained."""


def run(out: Path, quick: bool) -> list[Section]:
    hold_s = 10 if quick else 60
    found = {setup: _search(setup, out, hold_s) for setup in (_QUICK if quick else _FULL)}
    curves = [
        [str(setup), *vars(step).values()] for setup, own in found.items() for step in own.steps
    ]
    header = ["cluster", "offered (1/s)", "median confirm (ms)", "p99 (ms)", "kept up"]
    with drawing.house_style():
        svg = drawing.svg_of(_plot(found))
    tables = [_against_rival(found, out), _rates(found), _programs(found)]
    return [
        Section("Sustainable rate", METHOD.format(hold_s=hold_s), tables=tables),
        Section("Latency against load", svg=svg, tables=[Table("Steps", header, curves)]),
    ]


def _search(setup: _Setup, out: Path, hold_s: int) -> _Finding:
    flat_out, _ = setup.measure(out, "flat-out", "workloads.0.rate=max", "duration=5s")
    # What a listener has yet to replay is not done, however soon it was confirmed.
    seconds = flat_out["duration_s"] + (flat_out["load"]["max_lag_ms"] or 0) / 1000
    ceiling = (flat_out["messages"]["confirmed"] or 0) / seconds
    steps = _climb(setup, out, "staircase", [_rounded(ceiling * share) for share in _SHARES])
    # A paced publisher can outdo one that floods, so only a step that fails shows the limit.
    while steps[-1].kept_up:
        top = steps[-1].rate
        steps += _climb(setup, out, f"above-{top}", [_rounded(top * rise) for rise in _RISES])
    rate = max((step.rate for step in steps if step.kept_up), default=steps[0].rate)
    for _ in range(_ATTEMPTS):
        held = setup.hold(out, rate, hold_s)
        if held["load"]["sustained"] and held["verdict"] == "pass":
            return _Finding(steps, rate, held)
        rate = _rounded(rate * 0.9)
    return _Finding(steps, None, held)


def _rounded(rate: float) -> int:
    return max(int(float(f"{rate:.3g}")), 1)


def _climb(setup: _Setup, out: Path, stage: str, rates: list[int]) -> list[_Step]:
    publisher = {"kind": "publisher", "host": "h1", "size": setup.size, "window": 1000}
    workloads = [
        publisher | {"rate": rate, "start": f"{turn * _STEP_S}s", "lifetime": f"{_STEP_S}s"}
        for turn, rate in enumerate(rates)
    ]
    workloads.append({"kind": "consumer", "host": "h2", "prefetch": 1000})
    settings = f"workloads={json.dumps(workloads)}", f"duration={len(rates) * _STEP_S}s"
    history = History.read(setup.measure(out, stage, *settings)[1])
    ledger, steps = Ledger(history), []
    for number, rate in enumerate(rates):
        rows = ledger.messages_of(number)
        due, confirmed, consumed = ledger.due[rows], ledger.confirmed[rows], ledger.consumed[rows]
        if (confirmed < NEVER).any():
            median, p99 = np.percentile((confirmed - due)[confirmed < NEVER] / 1e6, [50, 99])
            start = history.zero + number * _STEP_S * 10**9
            kept_up = (
                consumed - due < _KEPT_UP_MS * 1e6
            ).sum() >= 0.97 * rate * _STEP_S and replay(
                history, start, start + _STEP_S * 10**9
            ).kept_up
            steps.append(_Step(rate, float(median), float(p99), bool(kept_up)))
    return steps or [_Step(rates[0], np.nan, np.nan, False)]


def _against_rival(found: dict[_Setup, _Finding], out: Path) -> Table:
    rows = []
    for size in dict.fromkeys(setup.size for setup in found):
        ours, rival = _Setup(_OURS, 3, size), _Setup(_RIVAL, 3, size)
        if not ((our_rate := found[ours].rate) and (their_rate := found[rival].rate)):
            continue
        shared = _rounded(min(our_rate, their_rate) / 2)
        our_ms, their_ms, floor_ms = (
            setup.hold(out, shared, 10)["latency_ms"]["confirm"]["p50"] or math.nan
            for setup in (ours, rival, _Setup(_FLOOR, 1, size))
        )
        rates, waits = our_rate / their_rate, our_ms / their_ms
        rate = our_rate, their_rate, rates, f"at least {RATE_TARGET}", rates >= RATE_TARGET
        wait = our_ms, their_ms, waits, f"at most {LATENCY_TARGET}", waits <= LATENCY_TARGET
        rows.append([f"{size} B, rate (1/s)", *rate, None])
        rows.append([f"{size} B, median confirm at {shared:,}/s (ms)", *wait, floor_ms])
    header = ["figure", _OURS, _RIVAL, "ratio", "target", "met", _FLOOR]
    return Table("Three brokers against the quorum cluster", header, rows)


def _rates(found: dict[_Setup, _Finding]) -> Table:
    rows = [
        [
            str(setup),
            own.rate,
            *(own.held["latency_ms"]["confirm"][rank] for rank in ("p50", "p99")),
            own.held["load"]["max_lag_ms"],
            own.held["messages"]["sent"],
            max(broker["published"] or 0 for broker in own.held["brokers"]),
        ]
        for setup, own in found.items()
    ]
    header = [
        *("cluster", "sustained (1/s)", "median confirm (ms)", "p99 (ms)", "worst lag (ms)"),
        *("sent", "by its broker's count"),
    ]
    return Table("At the sustainable rate", header, rows)


_PROGRAMS = {
    "brokers": ("b",),
    "listeners": ("listener",),
    "switch": ("ovs",),
    "proxy or controller": ("haproxy", "c1"),
    "clients": ("publisher", "consumer"),
}


def _programs(found: dict[_Setup, _Finding]) -> Table:
    def use(result: Result, prefixes: tuple[str, ...]) -> str | None:
        parts = [part for part in result["components"] if part["name"].startswith(prefixes)]
        cores, memory = (sum(part[key] for part in parts) for key in ("cores", "memory_mib"))
        return f"{cores:.2f} / {memory:,.0f}" if parts else None

    rows = [
        [str(setup), *(use(own.held, prefixes) for prefixes in _PROGRAMS.values())]
        for setup, own in found.items()
    ]
    return Table("Cores busy and MiB held", ["cluster", *_PROGRAMS], rows)


def _plot(found: dict[_Setup, _Finding]) -> Figure:
    figure = Figure((drawing.WIDTH_INCHES, 4.2))
    row = figure.subplots(1, 2, sharey=True)
    for axes, key, title in zip(row, ("median_ms", "p99_ms"), ("median", "p99"), strict=True):
        looks = zip(found.items(), drawing.line_styles(), "os^Dv<", strict=False)
        for (setup, own), style, marker in looks:
            points = [step.rate for step in own.steps], [vars(step)[key] for step in own.steps]
            axes.semilogy(*points, marker=marker, markersize=4, label=str(setup), **style)
        axes.set(title=title, xlabel="offered load (messages a second)", xlim=(0, None))
        drawing.plain_log_ticks(axes.yaxis)
    row[0].set_ylabel("confirm latency (ms)")
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure
