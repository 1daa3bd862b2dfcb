"""A run's `overtime`: the load goes on past `duration` until the lab has recovered."""

import math

from brokerlab.formats.events.controller import BrokersAwaited
from brokerlab.formats.events.run import Problem
from brokerlab.testbed.lab import Lab

_STEADY_S = 2.0
"""A lab that looks well for this long has noticed all its faults, and its clients are back."""
_ASK_EVERY_S = 0.2


class Overtime:
    def __init__(self, lab: Lab, since_s: float, limit_s: float) -> None:
        self._lab, self._since_s, self._limit_s = lab, since_s, limit_s
        self._asked_s = -math.inf
        self._well_since_s = math.inf

    def is_over(self, now_s: float, *, has_work: bool) -> bool:
        """If it runs out with every fault healed and the cluster not whole, the run fails."""
        lab = self._lab
        if now_s >= self._since_s + self._limit_s:
            if all(fault.healed for fault in lab.faults) and not self._has_recovered():
                serving = ", ".join(lab.serving()) or "no broker"
                cause = f"the cluster was not whole after {self._limit_s:g} s of `overtime`"
                lab.events.write(Problem(f"{cause}; serving then: {serving}"))
            return True
        if now_s < max(self._since_s, self._asked_s + _ASK_EVERY_S):
            return False
        self._asked_s = now_s
        is_well = not has_work and self._has_recovered()
        self._well_since_s = min(self._well_since_s, now_s) if is_well else math.inf
        return now_s >= self._well_since_s + _STEADY_S

    def _has_recovered(self) -> bool:
        """As far as it can, with the faults that are never healed."""
        lab = self._lab
        if not (gone := {name for fault in lab.faults for name in fault.stops}):
            return lab.steer_to("whole", "")
        if any(gone & set(wait.brokers) for wait in lab.journal.events(BrokersAwaited)):
            return True
        brokers = lab.topology.brokers if lab.cluster.has_brokers else []
        return set(lab.serving()) == set(brokers) - gone and lab.frontend.is_healthy()
