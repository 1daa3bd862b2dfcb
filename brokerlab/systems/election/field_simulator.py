"""A field in the simulator: its radio decides who hears whom."""

from collections.abc import Callable, Iterable
from random import Random

from brokerlab.nodes.node import Node
from brokerlab.nodes.simulator import Delivery, Medium, Simulator
from brokerlab.systems.election.algorithms.base import APP, AUDIENCES, Algorithm
from brokerlab.systems.election.census import Census
from brokerlab.systems.election.trace import Disruption, Trace
from brokerlab.topologies.radio import Radio, Site

Drops = Callable[[str, str], bool]
"""Whether a message from one node to another is lost."""


class FieldSimulator(Simulator):
    """What its nodes do, and what is done to them, is recorded in `trace`."""

    def __init__(
        self, algorithm: Algorithm, radio: Radio, *, seed: int, medium: Medium, start: float = 0
    ) -> None:
        super().__init__(
            radio.sites, self._new_node, self._in_range, seed=seed, medium=medium, start=start
        )
        self.radio = radio
        self.trace = Trace(self.changes, self.sent)
        self.filters: list[Drops] = []
        """Each sees every message, for each of its receivers."""
        self._algorithm = algorithm

    def place(self, site: Site) -> None:
        """Move a node, or switch on a new one."""
        self.radio.place(site)
        self.trace.disruptions.append(Disruption(self.now, site.name, 0))
        if site.name not in self.hosts:
            self.add(site.name)

    def inject(self, fault: str, name: str) -> None:
        is_gateway = self.radio.sites[name].kind == "gateway"
        if fault == "drain" and is_gateway:
            self.call(name, "resign")
        super().inject(fault, name)
        self.trace.disruptions.append(Disruption(self.now, name, 1))
        if fault in ("link-down", "power-off") and is_gateway:
            gateways = [site.name for site in self.radio.sites.values() if site.kind == "gateway"]
            self.transmit(gateways, Delivery(APP, "down", {"gateway": name}))

    def heal(self, fault: str, name: str) -> None:
        self.trace.disruptions.append(Disruption(self.now, name, -1))
        super().heal(fault, name)

    def cut(self, drops: Drops, out: Iterable[str]) -> Callable[[], None]:
        """Lose some messages, which takes the nodes `out` out of the field. Returns the heal."""
        names = list(out)

        def record(change: int) -> None:
            self.trace.disruptions += (Disruption(self.now, name, change) for name in names)

        def heal() -> None:
            self.filters.remove(drops)
            record(-1)

        self.filters.append(drops)
        record(1)
        return heal

    def transmit(self, receivers: Iterable[str], delivery: Delivery) -> None:
        for drops in self.filters:
            receivers = [name for name in receivers if not drops(delivery.sender, name)]
        super().transmit(receivers, delivery)

    def census(self) -> Census:
        return self.trace.census(self.radio)

    def _new_node(self, name: str, random: Random) -> Node:
        if self.radio.sites[name].kind == "gateway":
            return self._algorithm.gateway(name, random)
        return self._algorithm.sensor(name, random)

    def _in_range(self, sender: str, to: str) -> list[str]:
        """Who gets a message: those in range, or any gateway that another gateway names."""
        radio = self.radio
        if to in AUDIENCES:
            return [name for kind in AUDIENCES[to] for name in radio.around(sender, kind)]
        if to not in radio.sites or to == sender:
            return []
        wired = radio.sites[sender].kind == radio.sites[to].kind == "gateway"
        return [to] if wired or radio.in_range(sender, to) else []
