"""What is done with a failure: repeat it in fresh labs, shrink it, and count how often it comes."""

from collections.abc import Callable
from dataclasses import dataclass

from brokerlab.experiments.hunt import shrinking
from brokerlab.experiments.hunt.record import Examined, Rerun, Tried
from brokerlab.experiments.hunt.reruns import Reruns
from brokerlab.experiments.hunt.schedule import Trial, describe, renamed, scaled
from brokerlab.experiments.hunt.timing import PATIENT_CALM_S

CONFIRMATIONS = 10
RELIABLE = 8
"""A find that fails in so many of its confirmations ends the hunt."""
SLOW_RECOVERY = "it passes when it is given more time to recover"

_REPEATS = 3
_MAX_TUNING_RUNS = 8
"""For options and times, in a lab. Fewer faults are worth any number of runs."""


@dataclass
class _Tally:
    failures: int = 0
    runs: int = 0


class Examination:
    """In a simulation, which `is_exact`, one run of a trial says all about it."""

    def __init__(
        self, suspect: Tried, reruns: Reruns, say: Callable[[str], None], *, is_exact: bool
    ) -> None:
        self._suspect, self._reruns, self._say, self._is_exact = suspect, reruns, say, is_exact
        self._check = suspect.outcome.checks[0]
        self._calm_s = PATIENT_CALM_S if is_exact else suspect.calm_s
        self._failed: dict[str, Rerun] = {}
        """A failing run of each trial, by its description."""
        self._runs = 0
        self._sure: Trial | None = None

    def comes_again_at_once(self) -> bool:
        """A failure that does not takes many runs to shrink, and seldom proves reliable."""
        if self._is_exact:
            return True
        if (trial := self._repeated(1)) and self._fails(trial):
            self._sure = trial
        return self._sure is not None

    def conclude(self) -> Examined:
        suspect = self._suspect
        trial = self._sure or self._repeated(1 if self._is_exact else _REPEATS)
        if trial is None and self._is_exact:
            return Examined(suspect.number, False, SLOW_RECOVERY, suspect.trial, self._calm_s)
        if trial is None:
            return Examined(
                suspect.number,
                # A lost message is lost, however seldom. A recovery may have been slow just once.
                is_find=suspect.outcome.is_about_messages,
                remark="it did not come again in fresh labs",
                trial=suspect.trial,
                calm_s=self._calm_s,
                runs=_REPEATS,
                reasons=suspect.outcome.reasons,
                folder=suspect.folder,
            )
        if not self._stays_wrong(trial):
            return Examined(suspect.number, False, SLOW_RECOVERY, trial, self._calm_s)
        stages = self._shrunk(trial)
        if stages[0] != trial and not self._stays_wrong(stages[0]):
            self._say("that one only recovers slowly; shrinking again, with more time to recover")
            self._calm_s = PATIENT_CALM_S
            stages = self._shrunk(trial)
        best, tally = self._most_reliable(stages)
        example = self._failed[describe(best)]
        found = tally.failures, tally.runs, example.reasons, example.folder
        return Examined(suspect.number, True, "", best, example.calm_s, *found)

    def _repeated(self, attempts: int) -> Trial | None:
        """The first of these that fails again: the likeliest schedule alone, or the whole trial."""
        trial, outcome = self._suspect.trial, self._suspect.outcome
        alone = (renamed(trial[outcome.culprit], outcome.swaps),)
        self._say("repeating it in a fresh run")
        for _ in range(attempts):
            for candidate in [alone] if alone == trial else [alone, trial]:
                if self._fails(candidate):
                    return candidate
        return None

    def _stays_wrong(self, trial: Trial) -> bool:
        if self._calm_s >= PATIENT_CALM_S:
            return True
        self._say(f"repeating it with {PATIENT_CALM_S:g} s to recover")
        return any(self._fails(trial, PATIENT_CALM_S) for _ in range(_REPEATS))

    def _shrunk(self, trial: Trial) -> list[Trial]:
        """The smallest trial, and the one with as few faults and their first options and times."""
        for simpler in (shrinking.fewer_schedules, shrinking.fewer_faults):
            trial = shrinking.shrink(trial, simpler, self._is_as_good)
        fewest, limit = trial, self._runs + _MAX_TUNING_RUNS

        def is_as_good(candidate: Trial) -> bool:
            return (self._is_exact or self._runs < limit) and self._is_as_good(candidate)

        for simpler in (shrinking.fewer_options, shrinking.rounder_times):
            trial = shrinking.shrink(trial, simpler, is_as_good)
        shortest = shrinking.shrink(trial, shrinking.shorter_faults, is_as_good)
        trial = shortest if self._is_exact else shrinking.with_margin(shortest, trial)
        return [trial] if trial == fewest else [trial, fewest]

    def _is_as_good(self, trial: Trial) -> bool:
        """In a lab it must fail twice, so that no step trades a sure failure for a lucky one."""
        if not all(self._fails(trial) for _ in range(1 if self._is_exact else 2)):
            return False
        self._say(f"shrunk to: {describe(trial)}")
        return True

    def _most_reliable(self, stages: list[Trial]) -> tuple[Trial, _Tally]:
        """The first that is more than just reliable, or else the one that fails most.

        The last resort is the same faults at half the pace, which widens most races.
        """
        slower = tuple(scaled(schedule, 2) for schedule in stages[0])
        tallies = []
        for trial in [*stages, slower]:
            tally = self._confirm(trial)
            if tally.failures > RELIABLE:
                return trial, tally
            if describe(trial) in self._failed:
                tallies.append((trial, tally))
        return max(tallies, key=lambda each: each[1].failures)

    def _confirm(self, trial: Trial) -> _Tally:
        """It stops once the trial can no longer prove reliable."""
        self._say(f"confirming in {CONFIRMATIONS} fresh runs: {describe(trial)}")
        tally, allowed = _Tally(), CONFIRMATIONS - RELIABLE
        while tally.runs < CONFIRMATIONS and tally.runs - tally.failures <= allowed:
            count = min(self._reruns.jobs, CONFIRMATIONS - tally.runs)
            tally.failures += self._failures(trial, self._calm_s, count)
            tally.runs += count
            self._say(f"  {tally.failures} of {tally.runs} failed")
        return tally

    def _fails(self, trial: Trial, calm_s: float | None = None) -> bool:
        return bool(self._failures(trial, calm_s or self._calm_s, 1))

    def _failures(self, trial: Trial, calm_s: float, times: int) -> int:
        """How many runs fail the same check as the suspect."""
        self._runs += times
        alike = [run for run in self._reruns.run(trial, calm_s, times) if self._check in run.checks]
        if alike and calm_s == self._calm_s:
            self._failed[describe(trial)] = alike[-1]
        return len(alike)
