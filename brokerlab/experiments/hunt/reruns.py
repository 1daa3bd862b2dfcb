"""The runs of one examination. They are recorded, so a hunt that resumes repeats none of them."""

from collections.abc import Sequence

from brokerlab.experiments.hunt.record import Record, Rerun
from brokerlab.experiments.hunt.schedule import Trial
from brokerlab.experiments.hunt.trials import Trials


class Reruns:
    def __init__(self, number: int, trials: Trials, record: Record) -> None:
        self._number, self._trials, self._record = number, trials, record
        self._unused = self._recorded()
        self.jobs = trials.jobs

    def run(self, trial: Trial, calm_s: float, times: int) -> Sequence[Rerun]:
        done = [each for each in self._unused if (each.trial, each.calm_s) == (trial, calm_s)]
        del done[times:]
        for each in done:
            self._unused.remove(each)
        for started in [self._trials.start(trial, calm_s) for _ in range(times - len(done))]:
            outcome = self._trials.outcome(started)
            found = outcome.checks, outcome.reasons, started.place
            done.append(Rerun(self._number, trial, calm_s, *found))
            self._record.add(done[-1])
            if not outcome.checks:
                self._trials.discard(started.place)
        return done

    def keep_only(self, folder: str) -> None:
        for each in self._recorded():
            if each.folder != folder:
                self._trials.discard(each.folder)

    def _recorded(self) -> list[Rerun]:
        return [each for each in self._record.all(Rerun) if each.number == self._number]
