"""The rate that each cluster sustains, and its latency against the load offered."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from matplotlib.figure import Figure

from brokerlab.benchmarks import rate_search
from brokerlab.benchmarks.load_trial import PROGRAMS, Trial, Trials
from brokerlab.benchmarks.rate_search import Finding, Findings, Pace, rounded
from brokerlab.formats.documents import Model
from brokerlab.reports import drawing
from brokerlab.reports.page import Section
from brokerlab.reports.tables import Table
from brokerlab.scenarios import folder

METHOD = (
    " Messages are persistent, with confirms and acks. Latency is compared at half the rival's "
    "sustained rate."
)
RATE_TARGETS, LATENCY_TARGET = {256: 1.3, 4096: 1.1}, 0.6
"""With storage in memory. Those of the rate are by the size of a message."""

OURS, RIVAL, FLOOR = "mirror", "quorum", "one broker"
CLUSTERS: dict[str, dict[str, object]] = {
    OURS: {},
    # Tuning only speeds up failure detection, and its checks take CPU from the brokers.
    RIVAL: {"mode": "haproxy", "tuning": "default"},
    FLOOR: {"mode": "single"},
}
_SHARES = (0.05, 0.15, 0.3, 0.45, 0.6, 0.75)
"""Of the sustained rate, for the curve."""

Storage = Literal["memory", "disk"]


class Settings(Model):
    storage: Storage | None = None
    """Both, unless one is given."""


class Setup(NamedTuple):
    cluster: str
    brokers: int
    storage: Storage

    def __str__(self) -> str:
        count = f" of {self.brokers}" if self.brokers > 1 else ""
        return f"{self.cluster}{count}, {self.storage}"


def run(out: Path, quick: bool, settings: Settings) -> list[Section]:
    pace = rate_search.QUICK if quick else rate_search.FULL
    storages: list[Storage] = [settings.storage] if settings.storage else ["memory", "disk"]
    found: dict[Setup, Findings] = {}
    for storage in storages:
        setups = [rival := Setup(RIVAL, 3, storage), Setup(OURS, 3, storage)]
        if not quick:
            setups += Setup(OURS, 2, storage), Setup(FLOOR, 1, storage)
        for setup in setups:
            cluster = CLUSTERS[setup.cluster] | {"storage": storage}
            measure = partial(_measure, pace, found.get(rival), () if quick else _SHARES)
            place = out / folder.slug(str(setup))
            found[setup] = rate_search.in_lab(place, setup.brokers, cluster, measure)
    return sections(found, pace)


def _measure(
    pace: Pace, rival: Findings | None, shares: tuple[float, ...], trials: Trials
) -> dict[int, Finding]:
    """`rival` is None while the rival itself is measured."""
    by_size = {}
    for size in RATE_TARGETS:
        finding = by_size[size] = rate_search.search(partial(trials.run, size), pace)
        if their_rate := (rival.by_size[size] if rival else finding).rate:
            finding.at_half = trials.run(size, rounded(their_rate / 2), 2 * pace.trial_s)
            finding.trials.append(finding.at_half)
        if rate := finding.rate:
            finding.trials += [trials.run(size, rounded(rate * s), pace.trial_s) for s in shares]
    return by_size


def sections(found: dict[Setup, Findings], pace: Pace) -> list[Section]:
    by_name = {
        f"{setup}, {size} B": finding
        for setup, own in found.items()
        for size, finding in own.by_size.items()
    }
    held = {name: finding.held for name, finding in by_name.items() if finding.held}
    counts = [
        [str(setup), sum(trial.sent for trial in own.trials), own.published]
        for setup, own in found.items()
    ]
    tables = [
        _against_rival(found),
        _trials("At the sustainable rate", list(held.items())),
        Table("Cores busy and MiB held", ["cluster", *PROGRAMS], [*map(_use, held.items())]),
        Table("Messages", ["cluster", "sent", "by its broker's count"], counts),
    ]
    curves = {name: _paced(finding) for name, finding in by_name.items()}
    steps = _trials("Steps", [(name, trial) for name, own in curves.items() for trial in own])
    with drawing.house_style():
        svg = drawing.svg_of(_plot(found))
    failure = rate_search.losses({str(setup): own for setup, own in found.items()})
    return [
        Section("Sustainable rate", pace.method() + METHOD, tables=tables, failure=failure),
        Section("Latency against load", svg=svg, tables=[steps]),
    ]


def _paced(finding: Finding) -> list[Trial]:
    return sorted((each for each in finding.trials if each.rate), key=lambda each: each.rate or 0)


def _against_rival(found: dict[Setup, Findings]) -> Table:
    rows = []
    for storage in dict.fromkeys(setup.storage for setup in found):
        labs = [found.get(Setup(*each, storage)) for each in ((OURS, 3), (RIVAL, 3), (FLOOR, 1))]
        for size, target in RATE_TARGETS.items():
            three = [lab.by_size[size] if lab else Finding([], None) for lab in labs]
            name, half = f"{storage}, {size} B", three[1].at_half
            rates = [each.rate for each in three]
            waits = [each.at_half.median_ms if each.at_half else None for each in three]
            rows.append(_row(f"{name}, rate (1/s)", rates, storage, least=target))
            if half:
                figure = f"{name}, median confirm at {half.rate:,}/s (ms)"
                rows.append(_row(figure, waits, storage, most=LATENCY_TARGET))
    header = ["figure", OURS, RIVAL, "ratio", "target", "met", FLOOR]
    return Table("Three brokers against the quorum cluster", header, rows)


def _row(
    figure: str, values: Sequence[float | None], storage: Storage, least: float = 0, most: float = 0
) -> list[object]:
    ours, theirs, floor = values
    ratio = ours / theirs if ours and theirs else None
    if storage == "disk" or ratio is None:
        return [figure, ours, theirs, ratio, None, None, floor]
    if least:
        return [figure, ours, theirs, ratio, f"at least {least}", ratio >= least, floor]
    return [figure, ours, theirs, ratio, f"at most {most}", ratio <= most, floor]


def _trials(title: str, trials: list[tuple[str, Trial]]) -> Table:
    header = ["cluster", "offered (1/s)", "median confirm (ms)", "p99 (ms)", "worst lag (ms)"]
    rows = [
        [name, each.rate, each.median_ms, each.p99_ms, each.max_lag_ms, each.sustained]
        for name, each in trials
    ]
    return Table(title, [*header, "sustained"], rows)


def _use(named: tuple[str, Trial]) -> list[str | None]:
    name, trial = named
    use = {key: f"{cores:.2f} / {trial.memory_mib[key]:,.0f}" for key, cores in trial.cores.items()}
    return [name, *map(use.get, PROGRAMS)]


def _plot(found: dict[Setup, Findings]) -> Figure:
    figure = Figure((drawing.WIDTH_INCHES, 4.2))
    row = figure.subplots(1, len(RATE_TARGETS), sharey=True)
    for axes, size in zip(row, RATE_TARGETS, strict=True):
        looks = zip(found.items(), drawing.line_styles(), "os^Dv<>p", strict=False)
        for (setup, own), style, marker in looks:
            trials = _paced(own.by_size[size])
            points = [each.rate for each in trials], [each.median_ms for each in trials]
            axes.semilogy(*points, marker=marker, markersize=4, label=str(setup), **style)
        axes.set(title=f"{size} B", xlabel="offered load (messages a second)", xlim=(0, None))
        drawing.plain_log_ticks(axes.yaxis)
    row[0].set_ylabel("median confirm latency (ms)")
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure
