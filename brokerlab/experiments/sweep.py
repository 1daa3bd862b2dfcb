"""Runs one scenario over variants and seeds, each cell an ordinary run folder, and can resume."""

import hashlib
import json
import shlex
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, as_completed
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

from brokerlab.experiments import sweep_folder
from brokerlab.experiments.run_processes import Children
from brokerlab.experiments.simulation_pool import Simulations
from brokerlab.experiments.variants import Variant
from brokerlab.formats.errors import BadInput, CannotRun
from brokerlab.scenarios import folder, in_progress
from brokerlab.scenarios.provenance import Provenance
from brokerlab.scenarios.result import Result, read_result
from brokerlab.scenarios.runner import demand_machine
from brokerlab.systems.table import load_scenario

MAX_CELLS = 100_000

Progress = Callable[[str], None]


@dataclass(frozen=True)
class Cell:
    variant: Variant
    seed: int
    path: Path
    result: Result | None = None
    error: str = ""
    """Why this sweep's attempt gave no result. It may quote a program, so it is not stored."""
    running: bool = False
    """Whether another process is at work in its folder."""

    @property
    def is_waiting(self) -> bool:
        return not (self.result or self.running)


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
        folders = [f"{n}-{folder.slug(variant.name)}" for n, variant in enumerate(variants, 1)]
        first = self._files[0].scenario.seed
        # Seed by seed, each starting one variant further on, so that neither a slow spell of the
        # machine nor a place in the order favours any.
        self.cells: list[Cell] = []
        for turn, seed in enumerate(range(first, first + seeds)):
            for step in range(len(variants)):
                index = (turn + step) % len(variants)
                path = self.out / folders[index] / f"seed-{seed}"
                self.cells.append(Cell(variants[index], seed, path))

    def commands(self, progress: Progress = lambda line: None) -> list[str]:
        """Claim the folder, and return the commands of the cells that nothing has started."""
        self._resume(progress, presume_running=True)
        return [
            shlex.join(
                ["brokerlab", "run", str(self.file), "--out", str(cell.path)]
                + [word for item in self._settings(cell) for word in ("--set", item)]
            )
            for cell in self.cells
            if cell.is_waiting
        ]

    def run(self, progress: Progress = lambda line: None, jobs: int = 1) -> list[Cell]:
        """Run the cells that have no verdict yet. After an interruption, `cells` has the rest."""
        self._resume(progress, presume_running=False)
        waiting = [index for index, cell in enumerate(self.cells) if cell.is_waiting]
        if waiting:
            self._run_cells(waiting, progress, jobs)
        # A file may have been edited since the earlier cells ran.
        self.cells = [self._checked(cell, cell.result) for cell in self.cells]
        return self.cells

    def _run_cells(self, waiting: list[int], progress: Progress, jobs: int) -> None:
        for file in self._files:
            demand_machine(file)
        done, start = len(self.cells) - len(waiting), time.monotonic()
        simulated = all(file.scenario.is_simulated for file in self._files)
        pool: Children | Simulations = Simulations(jobs) if simulated else Children(jobs)
        with pool:
            runs = {}
            for index in waiting:
                cell = self.cells[index]
                runs[pool.submit(self.file, cell.path, self._settings(cell))] = index
            for turn, run in enumerate(as_completed(runs), 1):
                cell = self.cells[runs[run]] = self._concluded(self.cells[runs[run]], run)
                left_s = round((time.monotonic() - start) * (len(waiting) / turn - 1))
                outcome = cell.result["verdict"] if cell.result else f"no result: {cell.error}"
                progress(
                    f"[{done + turn}/{len(self.cells)}, {timedelta(seconds=left_s)} left] "
                    f"{cell.variant.name}, seed {cell.seed}: {outcome}"
                )

    def _settings(self, cell: Cell) -> list[str]:
        return [*self._overrides, *cell.variant.overrides, f"seed={cell.seed}"]

    def _concluded(self, cell: Cell, run: "Future[Result]") -> Cell:
        try:
            return self._checked(cell, run.result())
        except (BadInput, CannotRun) as error:
            return replace(cell, error=str(error))

    def _checked(self, cell: Cell, result: Result | None) -> Cell:
        """The cell with this result, or with the reason why the result is not the cell's."""
        if result is None:
            return cell
        if result["exit_code"] not in (0, 1):
            cause: str | None = "it was interrupted, or could not run"
        elif result["seed"] != cell.seed:
            cause = "it ran another seed"
        else:
            cause = self.provenances[cell.variant].difference(result["source"])
        return replace(cell, result=None if cause else result, error=cause or "")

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
        if done := sum(bool(cell.result) for cell in found):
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
                return self._checked(cell, read_result(cell.path / "result.json"))
            except BadInput:
                return replace(cell, error="its result cannot be read")
        if state == "running" or (state == "unmarked" and presume_running):
            return replace(cell, running=True)
        return replace(cell, error="it did not finish")
