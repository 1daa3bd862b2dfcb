"""A quick search for a rate that a cluster keeps up with, for benchmarks that need a load."""

from collections.abc import Sequence
from pathlib import Path

from brokerlab.benchmarks.shipped import sweep
from brokerlab.formats.errors import CannotRun
from brokerlab.scenarios.result import Result

TRIAL_S = 10
STEP = 0.6


def hold(
    file: str, settings: Sequence[str], out: Path, rate: int | str, duration_s: int
) -> tuple[Result, Path]:
    """One run, and its folder. The file's first workload is the publisher."""
    settings = [*settings, f"workloads.0.rate={rate}", f"duration={duration_s}s"]
    return sweep(file, {"run": settings}, out)["run"][0], next(out.glob("*/seed-*"))


def sustainable_rate(file: str, settings: Sequence[str], out: Path) -> int:
    """From what a flat-out publisher reaches, down by steps until a trial is sustained."""
    rate = hold(file, settings, out / "flat-out", "max", TRIAL_S)[0]["throughput_per_s"] or 0
    while (rate := int(rate * STEP)) > 0:
        if hold(file, settings, out / f"trial-{rate}", rate, TRIAL_S)[0]["load"]["sustained"]:
            return rate
    raise CannotRun(f"no rate was sustained; the trials are in {out}")
