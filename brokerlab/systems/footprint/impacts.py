"""The table of impacts: what an item of each category costs to produce, and to use."""

import reprlib
from pathlib import Path

from brokerlab.formats.csv_tables import Row, read_rows
from brokerlab.systems.footprint.plan import MG_PER_KG, Impact

BUILT_IN = Path(__file__).with_name("impacts.csv")
MAX_FILE_BYTES = 1 << 20
MAX_CATEGORIES = 10_000
MAX_NAME = 100
MAX_KG = 1e9


def read_impacts(path: Path) -> dict[str, Impact]:
    """Raises ValueError with the file, the line and the cause."""
    impacts: dict[str, Impact] = {}
    places: dict[str, str] = {}
    for row in read_rows(path, ("category", "production_kg", "use_kg"), MAX_FILE_BYTES):
        category = " ".join(row.cells["category"].split())
        if not 0 < len(category) <= MAX_NAME:
            raise ValueError(f"{row.place}: give a `category` of 1 to {MAX_NAME} characters")
        if category.casefold() in ("total", "grand total", "sum"):
            raise ValueError(f"{row.place}: a row of totals is not a category; remove it")
        if (first := places.setdefault(category.casefold(), row.place)) != row.place:
            raise ValueError(f"{row.place}: {reprlib.repr(category)} is already at {first}")
        impacts[category] = Impact(_milligrams(row, "production_kg"), _milligrams(row, "use_kg"))
    if not 1 <= len(impacts) <= MAX_CATEGORIES:
        raise ValueError(f"{path}: has {len(impacts):,} categories; give 1 to {MAX_CATEGORIES:,}")
    return impacts


def _milligrams(row: Row, column: str) -> int:
    """Whole numbers, so that a score does not depend on the order of its sum."""
    if abs(kilograms := row.number(column)) > MAX_KG:
        raise ValueError(f"{row.place}: `{column}` is beyond the limit of {MAX_KG:,.0f} kg")
    return round(kilograms * MG_PER_KG)
