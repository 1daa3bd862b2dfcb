"""The search for the highest rate that a cluster sustains, by short trials and then a long one."""

import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from brokerlab import compiled
from brokerlab.benchmarks.load_trial import COMPLETED, SLACK_S, WINDOW, Trial, Trials
from brokerlab.benchmarks.shipped import say
from brokerlab.formats import files
from brokerlab.testbed.cluster import Cluster
from brokerlab.testbed.components.brokers import Brokers
from brokerlab.testbed.host import requirements
from brokerlab.testbed.lab import Lab
from brokerlab.topologies.kinds import star

STRIDE, RESOLUTION, RETREAT = 1.4, 1.1, 0.94
_FLAT_OUT_S = 2
_LEAST_RATE = 10

Try = Callable[[int | None, float], Trial]
"""Runs a trial, given its rate and its seconds."""


class Pace(NamedTuple):
    trial_s: float
    hold_s: float

    def method(self) -> str:
        return (
            f"One open-loop publisher and one consumer, with {WINDOW:,} messages in flight at most "
            f"for each. Trials of {self.trial_s:g} s in one lab find the limit to within "
            f"{RESOLUTION - 1:.0%}. The highest good rate is then held for {self.hold_s:g} s, "
            f"{1 - RETREAT:.0%} lower each time that it fails. Sustained means that "
            f"{COMPLETED:.0%} of the offered messages were confirmed and consumed by {SLACK_S:g} s "
            "after the end, none was lost, and our listeners spooled nothing and lagged by less "
            "than 1 s, without that growing. The listeners were "
            f"{'compiled' if compiled.is_in_use() else 'NOT compiled'}."
        )


QUICK, FULL = Pace(2.5, 8), Pace(5, 60)


class Finding(msgspec.Struct):
    """What one cluster did with messages of one size."""

    trials: list[Trial]
    held: Trial | None
    """The long trial that was sustained."""
    at_half: Trial | None = None
    """At half the rival's sustained rate."""

    @property
    def rate(self) -> int | None:
        return self.held.rate if self.held else None


class Findings(msgspec.Struct):
    """What one lab showed."""

    by_size: dict[int, Finding]
    published: int | None
    """By its busiest broker's own count."""
    version: Literal[1] = 1

    @property
    def trials(self) -> list[Trial]:
        return [trial for finding in self.by_size.values() for trial in finding.trials]


def rounded(rate: float) -> int:
    return max(int(float(f"{rate:.3g}")), 1)


def search(run: Try, pace: Pace) -> Finding:
    """A paced publisher can outdo one that floods, so only a trial that fails shows the limit."""
    trials = [run(None, _FLAT_OUT_S)]
    rate, good, bad = rounded(trials[0].completed_per_s), 0, 0
    while rate >= _LEAST_RATE and not (good and bad and bad <= RESOLUTION * good):
        trials.append(run(rate, pace.trial_s))
        good, bad = (rate, bad) if trials[-1].sustained else (good, rate)
        rate = rounded((good * bad) ** 0.5 or good * STRIDE or bad / STRIDE)
    while good >= _LEAST_RATE:
        trials.append(run(good, pace.hold_s))
        if trials[-1].sustained:
            return Finding(trials, trials[-1])
        good = min(rounded(good * RETREAT), good - 1)
    return Finding(trials, None)


def in_lab(
    folder: Path,
    brokers: int,
    settings: Mapping[str, object],
    measure: Callable[[Trials], dict[int, Finding]],
) -> Findings:
    """Measure a cluster, unless an earlier attempt has left its findings in the folder."""
    saved = folder / "findings.json"
    if saved.exists():
        return msgspec.json.decode(saved.read_bytes(), type=Findings)
    requirements.demand(requirements.NETWORK)
    shutil.rmtree(folder, ignore_errors=True)
    say(f"measuring in {folder}")
    cluster = Cluster.model_validate(settings)
    with Lab(star(clients=2, brokers=brokers), cluster=cluster, folder=folder) as lab:
        by_size = measure(Trials(lab))
        counts = map(lab.component(Brokers).published, lab.topology.brokers)
        findings = Findings(by_size, max(filter(None, counts), default=None))
    files.write_file(saved, msgspec.json.encode(findings))
    return findings


def losses(found: Mapping[str, Findings]) -> str:
    """What to fail a benchmark for, given the clusters by name. Empty if nothing."""
    lost = {name: sum(trial.lost for trial in own.trials) for name, own in found.items()}
    return "; ".join(f"{name} lost {count:,} messages" for name, count in lost.items() if count)
