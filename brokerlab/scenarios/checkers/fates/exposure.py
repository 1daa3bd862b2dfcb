"""Whether a fault could have taken a message while it waited in a queue."""

from bisect import bisect_right
from functools import cache
from typing import NamedTuple

from brokerlab.formats.events.run import FaultInjected
from brokerlab.scenarios.checkers.reach import named_by
from brokerlab.scenarios.history import NEVER, History

_HOLD_NO_MESSAGES = {"client", "controller", "sensor", "gateway", "server"}
_GRADUAL = {"degrade", "alarm", "restart"}
"""Faults that may set off a failover at any time while they last."""


class Hazard(NamedTuple):
    """A fault that hit a broker, or the way to one."""

    start: int
    applied: int
    healed: int
    broker: str | None
    """The one broker that it hit, if it hit one and no other."""
    is_gradual: bool


def _is_gradual(fault: FaultInjected) -> bool:
    """A cut that leaves some paths open may be noticed late, or again and again."""
    return fault.do in _GRADUAL or bool(fault.apart or fault.direction)


class Exposure:
    def __init__(self, history: History) -> None:
        self._history = history
        cluster = history.scenario.get("cluster") or {}
        self.is_clustered = (
            cluster.get("mode") == "haproxy" or cluster.get("replication") == "quorum"
        )
        self.spreads_clients = (
            cluster.get("policy", "primary") != "primary" and not self.is_clustered
        )
        """Whether clients use several copies of a queue at once, each in an order of its own."""
        self.has_one_broker = cluster.get("mode") == "single"
        self.hazards = [hazard for fault in history.faults if (hazard := self._hazard(fault))]
        self.stop = history.stop
        """When the lab began to stop the programs."""
        self.calm_until = cache(self._calm_until)
        self._starts = sorted(hazard.start for hazard in self.hazards)

    def _hazard(self, fault: FaultInjected) -> Hazard | None:
        if fault.host:
            return None  # It hit a command.
        roles, names = self._history.run.nodes, named_by(fault)
        brokers = [name for name in names if roles.get(name) == "broker"]
        if not brokers and any(roles.get(name) in _HOLD_NO_MESSAGES for name in names):
            return None
        broker = brokers[0] if len(brokers) == 1 else None
        healed = self._history.healed(fault)
        return Hazard(fault.t, fault.applied, healed, broker, _is_gradual(fault))

    def next_fault(self, t: int) -> int:
        place = bisect_right(self._starts, t)
        return self._starts[place] if place < len(self._starts) else NEVER

    def _calm_until(self, t: int) -> int:
        """When a fault of any kind next comes or goes. It is `t` if a gradual one is at work."""
        until = NEVER
        for fault in self._history.faults:
            healed = self._history.healed(fault)
            if fault.t <= t < (healed if _is_gradual(fault) else fault.applied):
                return t
            until = min(until, *(each for each in (fault.t, healed, NEVER) if each >= t))
        return until

    def calm_since(self, t: int) -> int:
        """When a fault of any kind last came or went, or 0."""
        faults, healed = self._history.faults, self._history.healed
        changes = (each for fault in faults for each in (fault.applied, healed(fault)))
        return max((each for each in changes if each <= t), default=0)

    def hit(self, host: str, since: int, until: int) -> bool:
        """Whether a fault was aimed at a host or its link between two times."""
        return any(
            fault.t <= until and since <= self._history.healed(fault)
            for fault in self._history.faults
            if host in named_by(fault)
        )

    def during(self, publisher: int | None, since: int, until: int) -> list[Hazard]:
        """The faults that could have taken a message between two times.

        `publisher` is the client that sent it at `since`, if one did: its broker is the holder.
        """
        near = [each for each in self.hazards if each.start <= until and each.healed >= since]
        if not near:
            return []
        holder = None if publisher is None else self._broker(publisher, since)
        return [hazard for hazard in near if self._reaches(hazard, holder, since, until)]

    def _reaches(self, hazard: Hazard, holder: str | None, since: int, until: int) -> bool:
        if hazard.broker and holder and not self.is_clustered:
            if hazard.broker == holder:
                return True
            if hazard.start > since:
                return False  # had the message moved to that broker, its own was hit first
        return hazard.is_gradual or since <= hazard.applied or hazard.healed <= until

    def _broker(self, publisher: int, t: int) -> str | None:
        client = self._history.clients.get(publisher)
        if not client or not client.connected:
            return None
        place = bisect_right(client.connected, t, key=lambda event: event.t)
        return self._history.broker_of(client.connected[max(place - 1, 0)])
