"""Runs one scenario over variants and seeds, each cell an ordinary run folder, and can resume."""

import hashlib
import json
import math
import re
import shlex
import shutil
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, as_completed
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import product
from pathlib import Path

from brokerlab.experiments.run_processes import Children
from brokerlab.experiments.simulation_pool import Simulations
from brokerlab.formats.errors import BadInput, CannotRun
from brokerlab.scenarios import folder
from brokerlab.scenarios.model.scenario import ScenarioFile
from brokerlab.scenarios.redaction import Secrets
from brokerlab.scenarios.result import Result, read_result
from brokerlab.scenarios.runner import demand_machine

MAX_VARIANTS = 1_000
MAX_CELLS = 100_000

_PIECES = re.compile(r""""[^"]*"|'[^']*'|.""", re.DOTALL)


@dataclass(frozen=True)
class Variant:
    name: str
    overrides: tuple[str, ...] = ()
    """Each as `--set` takes it."""


@dataclass(frozen=True)
class Cell:
    variant: Variant
    seed: int
    path: Path
    result: Result | None = None
    error: str = ""
    """Why there is no result: the machine could not carry the run out."""


def matrix(axes: Iterable[str]) -> list[Variant]:
    """Every combination of axes that are written `KEY=A,B`."""
    choices: dict[str, list[str]] = {}
    for axis in axes:
        key, _, text = axis.partition("=")
        key, values = key.strip().lower(), _split(text)
        if not (key and all(values)):
            raise BadInput(f"--vary {axis}: write it as KEY=A,B, like cluster.policy=primary,hash")
        if key == "seed":
            raise BadInput(f"--vary {axis}: use --seeds, which pairs the variants by seed")
        if key in choices or len(set(values)) < len(values):
            raise BadInput(f"--vary {axis}: a key or a value is given twice")
        choices[key] = [f"{key}={value}" for value in values]
    if (count := math.prod(map(len, choices.values()))) > MAX_VARIANTS:
        raise BadInput(f"--vary: {count:,} combinations; the limit is {MAX_VARIANTS:,}")
    return [
        Variant(" ".join(map(Secrets().hide, combination)) or "as written", combination)
        for combination in product(*choices.values())
    ]


def _split(text: str) -> list[str]:
    """At the commas that are outside brackets and quotes."""
    values, depth = [""], 0
    for piece in _PIECES.findall(text):
        depth += (piece in "[{") - (piece in "]}")
        if piece == "," and not depth:
            values.append("")
        else:
            values[-1] += piece
    return [value.strip() for value in values]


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
        self._files = [ScenarioFile.load(file, [*overrides, *v.overrides]) for v in variants]
        self.name = self._files[0].name
        scenarios = Secrets().hide_in([each.scenario.resolved() for each in self._files])
        self._identity = hashlib.sha256(json.dumps(scenarios).encode()).hexdigest()
        self.out = out or Path("runs", f"{folder.slug(self.name)}-sweep-{self._identity[:8]}")
        folders = [f"{n}-{folder.slug(variant.name)}" for n, variant in enumerate(variants, 1)]
        first = self._files[0].scenario.seed
        # Seed by seed, each starting one variant further on, so that neither a slow spell of the
        # machine nor a place in the order favours any.
        self.cells = [
            Cell(variants[index], seed, self.out / folders[index] / f"seed-{seed}")
            for turn, seed in enumerate(range(first, first + seeds))
            for index in ((turn + step) % len(variants) for step in range(len(variants)))
        ]

    def commands(self) -> list[str]:
        """Claim the folder, and return the commands of the cells that are still to be run."""
        self._claim()
        return [
            shlex.join(
                ["brokerlab", "run", str(self.file), "--out", str(cell.path)]
                + [word for item in self._settings(cell) for word in ("--set", item)]
            )
            for cell in self.cells
            if not cell.result
        ]

    def run(self, progress: Callable[[str], None] = lambda line: None, jobs: int = 1) -> list[Cell]:
        """Run the cells that have no verdict yet. After an interruption, `cells` has the rest."""
        self._claim()
        waiting = [index for index, cell in enumerate(self.cells) if not cell.result]
        for each in self._files if waiting else ():
            demand_machine(each)
        if done := len(self.cells) - len(waiting):
            progress(f"{done} of {len(self.cells)} runs are in {self.out} already")
        start = time.monotonic()
        simulated = all(each.scenario.is_simulated for each in self._files)
        pool: Children | Simulations = Simulations(jobs) if simulated else Children(jobs)
        with pool as children:
            runs = {
                children.submit(self.file, cell.path, self._settings(cell)): index
                for index in waiting
                for cell in [self.cells[index]]
            }
            for turn, run in enumerate(as_completed(runs), 1):
                cell = self.cells[runs[run]] = _concluded(self.cells[runs[run]], run)
                left_s = round((time.monotonic() - start) * (len(waiting) / turn - 1))
                outcome = cell.result["verdict"] if cell.result else f"could not run: {cell.error}"
                progress(
                    f"[{done + turn}/{len(self.cells)}, {timedelta(seconds=left_s)} left] "
                    f"{cell.variant.name}, seed {cell.seed}: {outcome}"
                )
        return self.cells

    def _settings(self, cell: Cell) -> list[str]:
        return [*self._overrides, *cell.variant.overrides, f"seed={cell.seed}"]

    def _claim(self) -> None:
        """Take up the verdicts of an earlier attempt, and clear away its runs that have none."""
        manifest = self.out / "sweep.json"
        if not (earlier := _read(manifest)):
            folder.refuse_used(self.out)
        elif earlier.get("identity") != self._identity:
            raise BadInput(f"{self.out}: holds a sweep of other scenarios; name another with --out")
        folder.create(self.out)
        names = [variant.name for variant in self.variants]
        folder.save(manifest, json.dumps({"identity": self._identity, "variants": names}, indent=2))
        for index, cell in enumerate(self.cells):
            if _read(cell.path / "result.json").get("exit_code") in (0, 1):
                self.cells[index] = replace(cell, result=read_result(cell.path / "result.json"))
            elif cell.path.is_dir() and cell.path.resolve().is_relative_to(self.out.resolve()):
                shutil.rmtree(cell.path)


def _concluded(cell: Cell, run: "Future[Result]") -> Cell:
    try:
        return replace(cell, result=run.result())
    except (BadInput, CannotRun) as error:
        return replace(cell, error=str(error))


def _read(path: Path) -> dict[str, object]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
