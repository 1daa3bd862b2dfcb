"""Which of a run's faults could have broken a connection, or taken a queued message."""

from brokerlab.formats.events.run import FaultInjected
from brokerlab.scenarios.checkers.fates.exposure import Exposure
from brokerlab.scenarios.checkers.reach import ENDING
from brokerlab.scenarios.history import NEVER, History

_LINGER_NS = 1_000_000_000
"""How long after a fault a cluster may still be failing over."""


class Faults:
    def __init__(self, history: History) -> None:
        self._all = [_span(history, fault) for fault in history.faults]
        hazards = {hazard.start for hazard in Exposure(history).hazards}
        # A broker that is alone loses nothing by being cut off.
        self.on_storage = [
            fault
            for fault in history.faults
            if fault.t in hazards and (len(history.brokers) > 1 or fault.do in ENDING)
        ]
        self._storage_spans = [_span(history, fault) for fault in self.on_storage]
        cluster = history.scenario.get("cluster") or {}
        self._has_copies = len(history.brokers) > 1 and cluster.get("mode") == "sdc"
        self._has_copies &= cluster.get("replication") != "none"

    def leaves_last_save(self, fault: FaultInjected) -> bool:
        """Whether all that outlives it of a session is what its broker last wrote to disk."""
        return fault.do in ENDING and not self._has_copies

    def could_break(self, start: int, end: int) -> bool:
        """Whether one was at work at some time from `start` to `end`."""
        return any(began <= end and start <= over for began, over in self._all)

    def could_take(self, start: int, end: int) -> bool:
        """Whether one could have taken a message that was queued from `start` to `end`."""
        return any(began <= end and start <= over for began, over in self._storage_spans)


def _span(history: History, fault: FaultInjected) -> tuple[int, int]:
    """A fault that is never healed has done its harm at once, unless it lets some packets by."""
    healed = history.healed(fault)
    if healed == NEVER and not (fault.do == "degrade" or fault.apart or fault.direction):
        healed = fault.applied
    return fault.t, healed + _LINGER_NS
