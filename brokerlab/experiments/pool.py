"""What sweeps and hunts ask of whatever runs their scenarios."""

from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple, Self

from brokerlab.formats.errors import CannotRun
from brokerlab.scenarios.result import Result


class Job(NamedTuple):
    """One run of a scenario file, into a new folder."""

    file: Path
    out: Path
    overrides: tuple[str, ...] = ()
    seed: int | None = None

    @property
    def settings(self) -> tuple[str, ...]:
        """Each as `--set` takes it."""
        return self.overrides if self.seed is None else (*self.overrides, f"seed={self.seed}")


class WorkerGone(CannotRun):
    """The job was to share a worker with runs that have finished, and that worker is gone."""


class Pool:
    """Runs jobs in the order given. Leaving it ends those under way."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        raise NotImplementedError

    def submit(self, file: Path, out: Path, overrides: Sequence[str] = ()) -> Future[Result]:
        """The run's result, whether it passed or failed. It raises BadInput or CannotRun."""
        raise NotImplementedError

    def submit_together(self, jobs: Sequence[Job], beside: Sequence[Path]) -> list[Future[Result]]:
        """Run the jobs on one machine: the one that made the run folders `beside`, if any."""
        return [self.submit(job.file, job.out, job.settings) for job in jobs]

    def capacity(self, jobs: int) -> int:
        """How many runs it takes at a time, having been asked for `jobs`."""
        return jobs
