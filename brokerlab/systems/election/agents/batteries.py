"""A lab's batteries: a file of numbers that its agents share, and that outlasts any of them."""

import mmap
import struct
from collections.abc import Iterable, Mapping
from pathlib import Path


class BatteryFile:
    """Its first number says whether batteries are drawn on. Each other has one writer, its node."""

    def __init__(self, path: str | Path, names: Iterable[str]) -> None:
        self._places = {name: place for place, name in enumerate(names, 1)}
        with Path(path).open("a+b") as file:
            file.truncate(struct.calcsize("d") * (1 + len(self._places)))
            self._numbers = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")

    def __getitem__(self, name: str) -> float:
        return self._numbers[self._places[name]]

    def __setitem__(self, name: str, joules: float) -> None:
        if self.is_drawn_on:
            self._numbers[self._places[name]] = joules

    @property
    def is_drawn_on(self) -> bool:
        return bool(self._numbers[0])

    def fill(self, capacities: Mapping[str, float]) -> None:
        for name, joules in capacities.items():
            self._numbers[self._places[name]] = joules
        self._numbers[0] = 1

    def hold(self) -> dict[str, float]:
        """Keep every level as it is from now on, and return them."""
        self._numbers[0] = 0
        return {name: self[name] for name in self._places}
