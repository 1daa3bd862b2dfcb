"""A sweep as its folder holds it, read without its scenario file."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from brokerlab.experiments import sweep_folder
from brokerlab.experiments.cells import Cell, Outcome
from brokerlab.experiments.variants import Variant
from brokerlab.formats.errors import BadInput
from brokerlab.formats.events.source import Source
from brokerlab.scenarios.result import read_result


@dataclass(frozen=True)
class StoredSweep:
    name: str
    out: Path
    variants: list[Variant]
    cells: list[Cell]

    @classmethod
    def read(cls, out: Path) -> Self:
        names = sweep_folder.variant_names(out)
        variants = [Variant(name, labels=_labels(name)) for name in names]
        folders = sweep_folder.variant_folders(out, names)
        cells = [cell for pair in zip(variants, folders, strict=True) for cell in _cells(*pair)]
        if not (first := next((result for cell in cells if (result := cell.result)), None)):
            raise BadInput(f"{out}: none of the sweep's runs has a result yet")
        return cls(first["name"], out, variants, sorted(cells, key=lambda cell: cell.seed))


def _labels(name: str) -> tuple[tuple[str, str], ...]:
    """From a name like `a=1 b=2`. A benchmark's variants have other names, and no labels."""
    before, *pieces = re.split(r"(?:^| )([\w.-]+)=", name)
    return () if before else tuple(zip(pieces[::2], pieces[1::2], strict=True))


def _cells(variant: Variant, folder: Path) -> Iterator[Cell]:
    paths = {int(p.name[5:]): p for p in folder.glob("seed-*") if p.name[5:].isdecimal()}
    first: Source | None = None
    for seed, path in sorted(paths.items()):
        if not (path / "result.json").exists():
            yield Cell(variant, seed, path)
            continue
        result = read_result(path / "result.json")
        if result["exit_code"] not in (0, 1):
            yield Cell(variant, seed, path, error="it was interrupted, or could not run")
            continue
        first = first or result["source"]
        if first and result["source"] and _differ(first, result["source"]):
            cause = "its scenario or code is not that of the earlier seeds; run the sweep again"
            raise BadInput(f"{path}: {cause}")
        yield Cell(variant, seed, path, Outcome.of(result))


def _differ(one: Source, other: Source) -> bool:
    shared = one["inputs"].keys() & other["inputs"].keys()
    same = one["brokerlab"] == other["brokerlab"] and one["settings"] == other["settings"]
    return not same or any(one["inputs"][name] != other["inputs"][name] for name in shared)
