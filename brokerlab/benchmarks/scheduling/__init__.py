"""Four scheduling papers' experiments, with their claims, strong baselines and faults."""

from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Literal

from matplotlib.figure import Figure
from pydantic import Field

from brokerlab.benchmarks.scheduling import hybrid, nhl_ba2c, rtsif, scc_dso
from brokerlab.benchmarks.scheduling.claims import Claim, Study, Verdict
from brokerlab.benchmarks.scheduling.trials import Trials
from brokerlab.formats.documents import Model
from brokerlab.reports import drawing
from brokerlab.reports.page import Section
from brokerlab.reports.tables import Table

STUDIES: dict[str, list[Callable[[Trials, bool], Study]]] = {
    "rtsif": [rtsif.study],
    "scc-dso": [scc_dso.study],
    "hybrid": [hybrid.in_the_cloud, hybrid.on_edge_and_cloud, hybrid.cooperating],
    "nhl-ba2c": [nhl_ba2c.study],
}
SEEDS = {"rtsif": 10, "scc-dso": 50, "hybrid": 10, "nhl-ba2c": 6}
QUICK_SEEDS = 6
METHOD = (
    "All runs are simulated, and a seed gives every scheduler the same tasks and workers. Figures "
    "are medians over seeds, and differences are paired by seed; brackets hold 95% intervals from "
    "order statistics, which take 6 seeds. An effect is reproduced if its interval is above zero "
    "and reaches the published size. A level is reproduced if its interval comes within 5% of "
    "the published one. No paper gives its whole workload, so a claim that fails here may hold on "
    "its authors'. The best baseline is the one with the best median in that row."
)


class Settings(Model):
    seeds: int | None = Field(default=None, ge=1, le=1000)
    only: Literal["rtsif", "scc-dso", "hybrid", "nhl-ba2c"] | None = None


def run(out: Path, quick: bool, settings: Settings) -> list[Section]:
    chosen = [settings.only] if settings.only else list(STUDIES)
    trials, studies = Trials(out / "runs", ProcessPoolExecutor()), []
    try:
        for name in chosen:
            trials.seeds = settings.seeds or (QUICK_SEEDS if quick else SEEDS[name])
            studies += [study(trials, quick) for study in STUDIES[name]]
    finally:
        trials.pool.shutdown(cancel_futures=True)
    sections = [
        Section(study.title, f"{study.conclusion()} Method: {study.method}", tables=study.tables())
        for study in studies
    ]
    return [*sections, _summary(studies, trials)]


def _summary(studies: Sequence[Study], trials: Trials) -> Section:
    header = ["paper", "seeds", "claims", "reproduced", "reversed", "comparisons", "won", "lost"]
    rows = []
    for study in studies:
        verdicts = [claim.verdict for claim in study.claims]
        counts = len(verdicts), verdicts.count(Verdict.REPRODUCED), verdicts.count(Verdict.REVERSED)
        against = map(len, (study.standings, study.wins, study.defeats))
        rows.append([study.title, study.claims[0].ours.count, *counts, *against])
    tables, failure = [Table("Claims, and comparisons with the best baseline", header, rows)], ""
    if trials.problems:
        header = ["setting", "scheduler", "seed", "first breach"]
        tables.append(Table("Breaches", header, trials.problems, labels=4))
        failure = f"runs that broke a checker's rule: {len(trials.problems)}"
    with drawing.house_style():
        svg = drawing.svg_of(_plot(studies))
    note = f"{trials.count:,} runs. {METHOD}"
    return Section("Summary", note, svg, tables, failure=failure)


def _plot(studies: Sequence[Study]) -> Figure | None:
    """Each published saving beside ours."""
    savings: list[tuple[str, Claim]] = [
        (f"{study.title}, {claim.text.removesuffix(' (%)')}", claim)
        for study in studies
        for claim in study.claims
        if claim.is_saving
    ]
    if not savings:
        return None
    figure = Figure((drawing.WIDTH_INCHES, 1 + 0.22 * len(savings)))
    axes, rows = figure.subplots(), range(len(savings))
    published = [claim.published or 0 for _, claim in savings]
    axes.scatter(published, rows, marker="D", color=drawing.ORANGE, label="published")
    medians = [claim.ours.median or 0 for _, claim in savings]
    axes.scatter(medians, rows, color=drawing.BLUE, label="here, with its 95% interval", zorder=3)
    for row, (_, claim) in enumerate(savings):
        if claim.ours.low is not None and claim.ours.high is not None:
            axes.plot([claim.ours.low, claim.ours.high], [row, row], color=drawing.BLUE)
    axes.axvline(0, color=drawing.INK, linewidth=0.8)
    axes.set_yticks(rows, [label for label, _ in savings], fontsize=8)
    axes.set(xlabel="saved (%)", ylim=(len(savings) - 0.5, -0.5))
    figure.legend(loc="outside upper right", ncols=2)
    return figure
