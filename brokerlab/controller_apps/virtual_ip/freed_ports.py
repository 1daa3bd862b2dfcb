"""Ports that a switch chose, and whose connections have just ended.

Each stays taken for a moment. The switch's cache still leads it to its last client, who would get
the next one's SYN-ACK, and a dump that is under way still lists it.
"""

from brokerlab.controller_apps.openflow.rules import Outbox, Remove
from brokerlab.controller_apps.virtual_ip.pipeline import SWITCH_PORTS, BrokerLocation, Pipeline

RESERVED_S = 1.0


class FreedPorts:
    def __init__(self, pipeline: Pipeline, out: Outbox) -> None:
        self._pipeline = pipeline
        self._out = out
        self._now = 0.0
        self._freed: dict[tuple[int, int], tuple[float, int]] = {}
        """By switch and port, oldest first: when it was freed, and its rule's cookie."""

    def add(self, site: BrokerLocation, port: int) -> None:
        if port in SWITCH_PORTS:
            self._freed[site.place.dpid, port] = self._now, site.cookie

    def discard(self, site: BrokerLocation, port: int) -> None:
        self._freed.pop((site.place.dpid, port), None)

    def has(self, site: BrokerLocation, port: int) -> bool:
        return (site.place.dpid, port) in self._freed

    def release(self, now: float) -> None:
        """Let the switches choose those again that have waited long enough."""
        self._now = now
        while self._freed:
            (dpid, port), (since, cookie) = next(iter(self._freed.items()))
            if now - since < RESERVED_S:
                return
            del self._freed[dpid, port]
            self._out.tell(dpid, Remove(cookie, self._pipeline.taken(port)))
