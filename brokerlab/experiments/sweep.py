"""Runs one scenario over variants and seeds, each cell an ordinary run folder, and can resume."""

import hashlib
import json
import shlex
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, as_completed
from dataclasses import replace
from datetime import timedelta
from itertools import groupby
from pathlib import Path

from brokerlab.experiments import sweep_folder
from brokerlab.experiments.cells import Cell, Outcome
from brokerlab.experiments.pool import Job, Pool, WorkerGone
from brokerlab.experiments.pools import check_machine, open_pool
from brokerlab.experiments.variants import Variant
from brokerlab.formats.errors import BadInput, CannotRun
from brokerlab.scenarios import folder, in_progress
from brokerlab.scenarios.provenance import Provenance
from brokerlab.scenarios.result import Result, read_result
from brokerlab.systems.table import load_scenario

MAX_CELLS = 100_000
_MAX_ROUNDS = 5
"""How often a seed starts afresh, if its workers keep dying."""

Progress = Callable[[str], None]


class Sweep:
    """Making one checks every variant and starts nothing. The first variant is the baseline."""

    def __init__(
        self,
        file: Path,
        variants: Sequence[Variant],
        seeds: int,
        out: Path | None = None,
        overrides: Sequence[str] = (),
    ) -> None:
        if not 0 < len(variants) * seeds <= MAX_CELLS:
            raise BadInput(f"--seeds {seeds}: a sweep has from 1 to {MAX_CELLS:,} runs")
        self.file, self.variants, self._overrides = file, variants, overrides
        self._files = [load_scenario(file, [*overrides, *v.overrides]) for v in variants]
        self.provenances = dict(zip(variants, map(Provenance, self._files), strict=True))
        self.name = self._files[0].name
        settings = [provenance.source["settings"] for provenance in self.provenances.values()]
        self._identity = hashlib.sha256(json.dumps(settings).encode()).hexdigest()
        self.out = out or Path("runs", f"{folder.slug(self.name)}-sweep-{self._identity[:8]}")
        folders = sweep_folder.variant_folders(self.out, [variant.name for variant in variants])
        first = self._files[0].scenario.seed
        # Seed by seed, each starting one variant further on, so that neither a slow spell of the
        # machine nor a place in the order favours any.
        self.cells: list[Cell] = []
        for turn, seed in enumerate(range(first, first + seeds)):
            for step in range(len(variants)):
                index = (turn + step) % len(variants)
                path = folders[index] / f"seed-{seed}"
                self.cells.append(Cell(variants[index], seed, path))

    def commands(self, progress: Progress = lambda line: None) -> list[str]:
        """Claim the folder, and return the commands of the cells that nothing has started."""
        self._resume(progress, presume_running=True)
        return [
            shlex.join(
                ["brokerlab", "run", str(self.file), "--out", str(cell.path)]
                + [word for item in self._job(cell).settings for word in ("--set", item)]
            )
            for cell in self.cells
            if cell.is_waiting
        ]

    def run(
        self, progress: Progress = lambda line: None, jobs: int = 1, scheduler: str | None = None
    ) -> list[Cell]:
        """Run the cells that have no verdict yet. After an interruption, `cells` has the rest."""
        if scheduler is not None and jobs != 1:
            raise BadInput("--jobs: with --scheduler, the workers' threads set the runs at a time")
        self._resume(progress, presume_running=False)
        if seeds := {cell.seed for cell in self.cells if cell.is_waiting}:
            check_machine(self._files, scheduler)
            with open_pool(self._files, jobs, scheduler, progress) as pool:
                for _ in range(_MAX_ROUNDS):
                    if not (seeds := self._run_seeds(seeds, pool, progress)):
                        break
                    self._start_afresh(seeds, progress)
        # A file may have been edited since the earlier cells ran.
        self.cells = [self._checked(cell) for cell in self.cells]
        return self.cells

    def gaps(self) -> str:
        """A sentence on the runs that have no result, if there are any."""
        if not (missing := [cell for cell in self.cells if not cell.outcome]):
            return ""
        cause = missing[0].error or "it is under way"
        return f"{len(missing)} runs have no result, such as {missing[0].path}: {cause}"

    def _run_seeds(self, seeds: set[int], pool: Pool, progress: Progress) -> set[int]:
        """Run their waiting cells, and return the seeds that lost their worker halfway."""
        runs: dict[Future[Result], int] = {}
        for seed, group in groupby(enumerate(self.cells), lambda each: each[1].seed):
            if seed in seeds:
                cells = dict(group)
                waiting = {i: self._job(cell) for i, cell in cells.items() if cell.is_waiting}
                finished = [cell.path for cell in cells.values() if cell.outcome]
                futures = pool.submit_together(list(waiting.values()), finished)
                runs.update(zip(futures, waiting, strict=True))
        count, start, split = len(runs), time.monotonic(), set()
        for turn, run in enumerate(as_completed(runs), 1):
            index = runs.pop(run)
            cell = self.cells[index] = self._concluded(self.cells[index], run)
            if isinstance(run.exception(), WorkerGone):
                split.add(cell.seed)
                continue
            left = timedelta(seconds=round((time.monotonic() - start) * (count / turn - 1)))
            outcome = cell.outcome.verdict if cell.outcome else f"no result: {cell.error}"
            progress(
                f"[{len(self.cells) - count + turn}/{len(self.cells)}, {left} left] "
                f"{cell.variant.name}, seed {cell.seed}: {outcome}"
            )
        return split

    def _start_afresh(self, seeds: set[int], progress: Progress) -> None:
        """Set aside the runs of these seeds, which compare only with runs on the same machine."""
        chosen = [i for i, cell in enumerate(self.cells) if cell.seed in seeds and not cell.running]
        paths = [path for index in chosen if (path := self.cells[index].path).exists()]
        aside = sweep_folder.set_aside(self.out, paths)
        for index in chosen:
            self.cells[index] = replace(self.cells[index], outcome=None, error="its worker is gone")
        progress(f"{len(paths)} runs moved to {aside}, since a seed's variants share one worker")

    def _job(self, cell: Cell) -> Job:
        return Job(self.file, cell.path, (*self._overrides, *cell.variant.overrides), cell.seed)

    def _concluded(self, cell: Cell, run: "Future[Result]") -> Cell:
        try:
            return self._with_result(cell, run.result())
        except (BadInput, CannotRun) as error:
            return replace(cell, error=str(error))

    def _with_result(self, cell: Cell, result: Result) -> Cell:
        """The cell with this result, or with the reason why the result is not the cell's."""
        if result["exit_code"] not in (0, 1):
            return replace(cell, error="it was interrupted, or could not run")
        if result["seed"] != cell.seed:
            return replace(cell, error="it ran another seed")
        return self._checked(replace(cell, outcome=Outcome.of(result), error=""))

    def _checked(self, cell: Cell) -> Cell:
        cause = cell.outcome and self.provenances[cell.variant].difference(cell.outcome.source)
        return replace(cell, outcome=None, error=cause) if cause else cell

    def _resume(self, progress: Progress, *, presume_running: bool) -> None:
        """Take up the earlier runs that still hold, and set the others aside.

        With `presume_running`, an unfinished run counts as running unless it is known to be over.
        """
        sweep_folder.claim(self.out, self._identity, [variant.name for variant in self.variants])
        found = [self._as_found(cell, presume_running) for cell in self.cells]
        if rejected := [cell for cell in found if cell.error]:
            aside = sweep_folder.set_aside(self.out, [cell.path for cell in rejected])
            for cause, count in Counter(cell.error for cell in rejected).items():
                progress(f"{count} of the earlier runs moved to {aside}, since {cause}")
        self.cells = [replace(cell, error="") for cell in found]
        if done := sum(bool(cell.outcome) for cell in found):
            progress(f"{done} of {len(found)} runs are in {self.out} already")
        if running := [cell.path for cell in found if cell.running]:
            progress(
                f"{len(running)} runs seem to be under way, and are left alone. To repeat one "
                f"that has died, delete its folder, such as {running[0]}"
            )

    def _as_found(self, cell: Cell, presume_running: bool) -> Cell:
        cell = Cell(cell.variant, cell.seed, cell.path)
        if not (cell.path.is_dir() and any(cell.path.iterdir())):
            return cell
        state = in_progress.state(cell.path)
        if state != "running" and (cell.path / "result.json").exists():
            try:
                return self._with_result(cell, read_result(cell.path / "result.json"))
            except BadInput:
                return replace(cell, error="its result cannot be read")
        if state == "running" or (state == "unmarked" and presume_running):
            return replace(cell, running=True)
        return replace(cell, error="it did not finish")
