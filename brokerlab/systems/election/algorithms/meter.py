"""The first-order radio model, and the meter that draws on a node's battery by it."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

ACKNOWLEDGEMENT_BYTES = 8
"""A reading's id."""


class RadioModel(NamedTuple):
    """Its constants are in joules for each bit."""

    electronics: float
    amplifier: float
    multipath: float
    aggregation: float

    def sending_j(self, size: int, metres: float) -> float:
        amplifier = max(self.amplifier * metres**2, self.multipath * metres**4)
        return 8 * size * (self.electronics + amplifier)

    def receiving_j(self, size: int) -> float:
        return 8 * size * self.electronics

    def fusing_j(self, size: int) -> float:
        return 8 * size * self.aggregation


class Batteries(Protocol):
    """The joules that each node has left. They outlast a node that is killed and started again."""

    def __getitem__(self, name: str, /) -> float: ...

    def __setitem__(self, name: str, joules: float, /) -> None: ...


class Meter:
    """Each method returns whether the battery could pay. If it could not, it is spent.

    `distance` gives the metres between two names, and infinity if either is no node.
    """

    def __init__(
        self,
        name: str,
        model: RadioModel,
        batteries: Batteries,
        distance: Callable[[str, str], float],
        reach: float,
    ) -> None:
        self._name, self._model, self._batteries = name, model, batteries
        self._distance, self._reach = distance, reach

    @property
    def left_j(self) -> float:
        return self._batteries[self._name]

    def send(self, size: int, to: str) -> bool:
        """With just the power to reach `to`. A broadcast takes the power for the whole range."""
        metres = min(self._distance(self._name, to), self._reach)
        return self._draw(self._model.sending_j(size, metres))

    def receive(self, size: int) -> bool:
        return self._draw(self._model.receiving_j(size))

    def fuse(self, size: int) -> bool:
        return self._draw(self._model.fusing_j(size))

    def _draw(self, joules: float) -> bool:
        left_j = self._batteries[self._name]
        self._batteries[self._name] = max(0.0, left_j - joules)
        # Read again, since a lab's batteries are no longer drawn on once its load is over.
        return self._batteries[self._name] > 0 or (left_j > 0 and math.isclose(left_j, joules))
