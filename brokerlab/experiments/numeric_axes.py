"""The axes of a sweep whose values are numbers, or quantities of one kind."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from brokerlab.experiments.variants import Variant
from brokerlab.formats import units

_NUMBER = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,2})?)\s*([^\d\s]\S*|)", re.IGNORECASE)
_DIMENSIONS = (units.DURATION, units.BANDWIDTH, units.SIZE, units.LENGTH, units.ENERGY)


class NumericAxis(NamedTuple):
    key: str
    unit: str
    series: dict[str, list[tuple[float, Variant]]]
    """For each combination of the other axes' values: its variants, in order along this one."""

    @property
    def label(self) -> str:
        return f"{self.key} ({self.unit})" if self.unit else self.key


def find(variants: Sequence[Variant]) -> Iterator[NumericAxis]:
    values: dict[str, dict[str, None]] = {}
    for key, label in (pair for variant in variants for pair in variant.labels):
        values.setdefault(key, {})[label] = None
    varied = [key for key, labels in values.items() if len(labels) > 1]
    for key in varied:
        if not (scale := _scale(list(values[key]))):
            continue
        axis = NumericAxis(key, scale[0], {})
        for variant in variants:
            own = dict(variant.labels)
            name = series_name([(other, own[other]) for other in varied if other != key])
            axis.series.setdefault(name, []).append((scale[1][own[key]], variant))
        for points in axis.series.values():
            points.sort(key=lambda point: point[0])
        yield axis


def series_name(labels: Sequence[tuple[str, str]]) -> str:
    """As short as a legend wants it: a word speaks for itself, and a number gets its key's end."""
    ends = [key.rpartition(".")[2] for key, _ in labels]
    names = []
    for (key, label), end in zip(labels, ends, strict=True):
        is_word = label[0].isalpha() and label.lower() not in ("true", "false", "none", "null")
        short = end if ends.count(end) == 1 else key
        names.append(label if is_word else f"{short}={label}")
    return ", ".join(names)


def _scale(labels: list[str]) -> tuple[str, dict[str, float]] | None:
    """One unit for them all, the least that any has, and each one's number in it."""
    parts = [found for label in labels if (found := _NUMBER.fullmatch(label))]
    if len(parts) < len(labels):
        return None
    written = {found[2] for found in parts if found[2] or float(found[1])} or {""}  # 0 needs none.
    sizes = dict.fromkeys(written, 1.0)
    if len(written) > 1:
        kinds = (d.units for d in _DIMENSIONS if all(u.lower() in d.units for u in written))
        if not (known := next(kinds, None)):
            return None
        sizes = {unit: known[unit.lower()] for unit in written}
    unit = min(sorted(sizes), key=sizes.__getitem__)
    numbers = [float(f"{float(p[1]) * sizes.get(p[2], 0) / sizes[unit]:.12g}") for p in parts]
    is_axis = len(set(numbers)) == len(numbers)
    return (unit, dict(zip(labels, numbers, strict=True))) if is_axis else None
