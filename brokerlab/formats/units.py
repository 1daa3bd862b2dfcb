"""Quantities as people write them (`1.5s`, `100 Mbps`, `0.1%`), and as pydantic field types."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer

_QUANTITY = re.compile(
    r"([+-]?(?:\d++(?:\.\d*+)?|\.\d++)(?:e[+-]?\d{1,2})?)\s*(\S*)", re.IGNORECASE
)


@dataclass(frozen=True)
class Dimension:
    """One kind of quantity: its spellings, in lower case, and their sizes in the base unit."""

    noun: str
    examples: str
    base: str
    units: Mapping[str, float]

    def parse(self, value: object) -> float:
        """The value in the base unit, which is also what a Python number is taken to be in.

        Text without a unit, which is how a file's bare number arrives, is refused unless it is 0.
        """
        text = f"{value}{self.base}" if isinstance(value, int | float) else str(value).strip()
        found = _QUANTITY.fullmatch(text)
        if not found:
            raise ValueError(f"{value!r} is not a {self.noun}; write it like {self.examples}")
        number, unit = float(found[1]), found[2].lower()
        if number < 0:
            raise ValueError(f"a {self.noun} cannot be negative")
        if found[2].endswith("Bps"):
            raise ValueError(f"{found[2]!r} would be bytes; write bits, like {self.examples}")
        if unit in self.units:
            return value if isinstance(value, int | float) else round(number * self.units[unit], 9)
        if unit:
            raise ValueError(
                f"{found[2]!r} is not a unit of {self.noun}; write it like {self.examples}"
            )
        if number:
            raise ValueError(f"{value} has no unit; write it like {self.examples}")
        return 0.0

    def spell(self, value: float) -> str:
        return f"{value / self.units[self.base.lower()]:.12g}{self.base}"


def _spellings(sizes: Mapping[str, float]) -> dict[str, float]:
    return {word: size for words, size in sizes.items() for word in words.split()}


DURATION = Dimension(
    "duration",
    "200ms, 1.5s or 2min",
    "s",
    _spellings(
        {
            "us µs": 1e-6,
            "ms msec millisecond milliseconds": 1e-3,
            "s sec secs second seconds": 1,
            "m min mins minute minutes": 60,
            "h hr hour hours": 3600,
        }
    ),
)
BANDWIDTH = Dimension(
    "bandwidth",
    "500kbit, 100Mbit or 1 Gbps",
    "bit",
    {
        prefix + unit: size
        for prefix, size in {"": 1, "k": 1e3, "m": 1e6, "g": 1e9}.items()
        for unit in ("bit", "bits", "bit/s", "bps")
    },
)
SIZE = Dimension(
    "size",
    "256, 4kB or 1MiB",
    "B",
    {"": 1, "b": 1, "byte": 1, "bytes": 1}
    | {"kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 2**10, "mib": 2**20, "gib": 2**30},
)
SHARE = Dimension("share", "0.1%", "%", {"%": 0.01})
LENGTH = Dimension("length", "100, 100m or 1.5km", "m", {"": 1, "m": 1, "km": 1e3})
ENERGY = Dimension(
    "quantity of energy",
    "0.5J, 50nJ or 100pJ",
    "fJ",  # So small, since `parse` keeps nine decimals.
    _spellings({"fj": 1, "pj": 1e3, "nj": 1e6, "uj µj μj": 1e9, "mj": 1e12, "j": 1e15, "kj": 1e18}),
)


def parse_share(value: object) -> float:
    if (share := SHARE.parse(value)) > 1:
        raise ValueError("a share is at most 100%")
    return share


Seconds = Annotated[float, BeforeValidator(DURATION.parse), PlainSerializer(DURATION.spell)]
BitsPerSecond = Annotated[float, BeforeValidator(BANDWIDTH.parse), PlainSerializer(BANDWIDTH.spell)]
Bytes = Annotated[int, BeforeValidator(lambda value: round(SIZE.parse(value)))]
Share = Annotated[float, BeforeValidator(parse_share), PlainSerializer(SHARE.spell)]
Metres = Annotated[float, BeforeValidator(LENGTH.parse)]
