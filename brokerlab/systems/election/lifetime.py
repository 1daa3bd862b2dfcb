"""How long a field's batteries lasted, from the moment that its nodes were switched on."""

import math
from dataclasses import dataclass
from typing import Self

from brokerlab.systems.election.field_log import NS, FieldLog


@dataclass(frozen=True)
class Lifetime:
    full_j: dict[str, float]
    """Of each node that has a battery."""
    left_j: dict[str, float]
    """Empty if the run was cut short."""
    died_ms: dict[str, float]
    """In order of death."""
    readings_delivered: int | None

    @classmethod
    def of(cls, log: FieldLog) -> Self | None:
        """None for a field without `energy`."""
        if not (log.election and (levels := log.battery_levels())):
            return None
        start_s = log.election.t / NS
        died_ms = {node: round(1000 * (t - start_s), 3) for node, t in log.deaths().items()}
        left_j = levels[-1].left_j if len(levels) > 1 else {}
        return cls(levels[0].left_j, left_j, died_ms, levels[-1].readings_delivered)

    @property
    def first_death_ms(self) -> float | None:
        return self._death_ms(1)

    @property
    def half_dead_ms(self) -> float | None:
        return self._death_ms(math.ceil(len(self.full_j) / 2))

    @property
    def spent_j(self) -> float | None:
        return (
            sum(self.full_j[n] - left for n, left in self.left_j.items()) if self.left_j else None
        )

    def _death_ms(self, rank: int) -> float | None:
        times = list(self.died_ms.values())
        return times[rank - 1] if 0 < rank <= len(times) else None
