"""The variants of a sweep, and the names under which it records them."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product

from brokerlab.formats.errors import BadInput
from brokerlab.scenarios.model.private_values import recordable_setting

MAX_VARIANTS = 1_000

_PIECES = re.compile(r""""[^"]*"|'[^']*'|.""", re.DOTALL)


@dataclass(frozen=True)
class Variant:
    name: str
    overrides: tuple[str, ...] = ()
    """Each as `--set` takes it. They may hold secrets, and are never written down."""
    labels: tuple[tuple[str, str], ...] = ()
    """Each key that `--vary` gave it, with the value as the tables show it."""


def matrix(axes: Iterable[str]) -> list[Variant]:
    """Every combination of axes that are written `KEY=A,B`."""
    written = (axis.partition("=") for axis in axes)
    return combinations((key, _split(text)) for key, _, text in written)


def combinations(axes: Iterable[tuple[str, list[str]]]) -> list[Variant]:
    """Every combination of the keys' values, each of which is as `--set` takes it."""
    choices: dict[str, list[str]] = {}
    for written, values in axes:
        key, axis = written.strip().lower(), f"{written}={','.join(values)}"
        if not (key and values and all(values)):
            raise BadInput(f"--vary {axis}: write it as KEY=A,B, like cluster.policy=primary,hash")
        if key == "seed":
            raise BadInput(f"--vary {axis}: use --seeds, which pairs the variants by seed")
        if key in choices or len(set(values)) < len(values):
            raise BadInput(f"--vary {axis}: a key or a value is given twice")
        choices[key] = values
    if (count := math.prod(map(len, choices.values()))) > MAX_VARIANTS:
        raise BadInput(f"--vary: {count:,} combinations; the limit is {MAX_VARIANTS:,}")
    variants = []
    for combination in product(*(_steps(key, values) for key, values in choices.items())):
        name = " ".join(f"{key}={label}" for key, _, label in combination) or "as written"
        overrides = tuple(f"{key}={value}" for key, value, _ in combination)
        labels = tuple((key, label) for key, _, label in combination)
        variants.append(Variant(name, overrides, labels))
    return variants


def _steps(key: str, values: list[str]) -> list[tuple[str, str, str]]:
    """An axis as key, value and label. A private value is labelled by its place: #1, #2, ..."""
    steps = []
    for number, value in enumerate(values, 1):
        is_public = recordable_setting(f"{key}={value}") == f"{key}={value}"
        steps.append((key, value, value if is_public else f"#{number}"))
    return steps


def _split(text: str) -> list[str]:
    """At the commas that are outside brackets and quotes."""
    values, depth = [""], 0
    for piece in _PIECES.findall(text):
        if piece in ("[", "{"):
            depth += 1
        elif piece in ("]", "}"):
            depth -= 1
        if piece == "," and not depth:
            values.append("")
        else:
            values[-1] += piece
    return [value.strip() for value in values]
