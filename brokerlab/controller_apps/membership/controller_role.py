"""Which of several controllers is master. They know of each other only through the switches.

The master sends a beat through each switch, which every controller receives. A standby that
hears none, while a switch does answer it, asks for the master's role with a newer generation.
The switch then refuses the old master's every change, and any older generation.
"""

from random import Random
from typing import Any

from os_ken.controller.event import EventBase

TAKEOVER_S = 0.75


class EventMastered(EventBase):  # type: ignore[misc]
    """This process has become master of a switch, which may hold anything or nothing."""

    def __init__(self, datapath: Any) -> None:
        super().__init__()
        self.datapath = datapath


class Mastership:
    def __init__(self, rng: Random) -> None:
        self._rng = rng
        self.active = False
        self.generation = 0
        """The newest that was seen, which is our own while we are active. 0 if none was."""
        self._quiet_s: dict[int, float] = {}

    def saw(self, generation: int) -> None:
        """A generation from a beat, or from a switch's answer about roles."""
        if generation > self.generation:
            self.generation = generation
            self.step_down()
        elif generation == self.generation:
            self._quiet_s.clear()

    def step_down(self) -> None:
        self.active = False
        self._quiet_s.clear()

    def round_done(self, dpid: int, period_s: float) -> None:
        self._quiet_s[dpid] = self._quiet_s.get(dpid, 0) + period_s

    def should_claim(self) -> bool:
        """Switches that have never had a master need no waiting for."""
        limit_s = TAKEOVER_S if self.generation else 0
        return not self.active and any(quiet_s >= limit_s for quiet_s in self._quiet_s.values())

    def claim(self, wall_clock_s: float) -> None:
        """The wall clock keeps generations growing when every switch has forgotten them, and the
        random bits part two controllers that claim together."""
        count = max((self.generation >> 8) + 1, int(wall_clock_s))
        self.generation = count << 8 | self._rng.getrandbits(8)
        self.active = True
