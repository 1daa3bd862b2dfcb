"""Runs trials, each as a scenario file of its own, through the pool that a sweep would use."""

import shutil
from collections.abc import Collection
from concurrent.futures import Future
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from brokerlab.experiments.hunt.outcomes import Outcome, read_outcome
from brokerlab.experiments.hunt.schedule import Trial
from brokerlab.experiments.hunt.trial_files import TrialFiles
from brokerlab.experiments.pool import Pool
from brokerlab.formats import files
from brokerlab.formats.errors import BadInput, CannotRun
from brokerlab.scenarios.result import Result


@dataclass(frozen=True)
class Started:
    trial: Trial
    folder: Path
    """Its run folder. Its scenario file lies beside that, under the same name."""
    result: Future[Result]

    @property
    def place(self) -> str:
        """Its run folder, from the hunt's."""
        return f"{self.folder.parent.name}/{self.folder.name}"


class Trials:
    def __init__(
        self,
        trial_files: TrialFiles,
        folder: Path,
        pool: Pool,
        jobs: int,
        used: Collection[str] = (),
    ) -> None:
        """`used` has the places of earlier runs, whose numbers no new one may take."""
        self.files, self.jobs = trial_files, jobs
        self.routine: Collection[str] = ()
        """The labels of the events that a run has without any fault."""
        self._folder, self._pool = files.make_subfolder(folder), pool
        taken = [*map(_number, used), *map(_number, folder.iterdir())]
        self._numbers = count(max(taken, default=0) + 1)
        self._unread: list[Started] = []

    def start(self, trial: Trial, calm_s: float) -> Started:
        folder = self._folder / str(next(self._numbers))
        file = folder.with_suffix(".yaml")
        self.files.write(file, trial, calm_s)
        self._unread.append(Started(trial, folder, self._pool.submit(file, folder)))
        return self._unread[-1]

    def outcome(self, started: Started) -> Outcome:
        """Wait for it. A lab that could not run is `unjudged`."""
        try:
            outcome = read_outcome(
                started.folder, started.result.result(), started.trial, self.routine
            )
        except files.DiskFull:
            raise
        except (BadInput, CannotRun) as error:
            # Further lines may quote a program's output, which no record may hold.
            outcome = Outcome("unjudged", [str(error).partition("\n")[0]])
        self._unread.remove(started)
        return outcome

    def discard(self, place: str) -> None:
        folder = self._folder / str(_number(place))
        folder.with_suffix(".yaml").unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)

    def discard_unread(self) -> None:
        """Once the pool has ended: remove what an interruption left."""
        for started in self._unread:
            self.discard(started.place)


def _number(place: str | Path) -> int:
    stem = Path(place).stem
    return int(stem) if stem.isdecimal() else 0
