"""A field in the simulator: its radio decides who hears whom."""

from collections.abc import Callable, Generator, Iterable
from random import Random

import simpy

from brokerlab.nodes.node import Node
from brokerlab.nodes.simulator import Delivery, Host, Medium, Simulator
from brokerlab.systems.election import power
from brokerlab.systems.election.algorithms.base import (
    APP,
    AUDIENCES,
    Algorithm,
    FieldNode,
    Gateway,
    Sensor,
)
from brokerlab.systems.election.algorithms.meter import ACKNOWLEDGEMENT_BYTES, Meter
from brokerlab.systems.election.census import Census
from brokerlab.systems.election.trace import OUTAGES, Disruption, Trace
from brokerlab.topologies.energy import Energy
from brokerlab.topologies.radio import Radio, Site

Drops = Callable[[str, str], bool]
"""Whether a message from one node to another is lost."""


class FieldSimulator(Simulator):
    """What its nodes do, and what is done to them, is recorded in `trace`."""

    def __init__(
        self,
        algorithm: Algorithm,
        radio: Radio,
        *,
        seed: int,
        medium: Medium,
        start: float = 0,
        energy: Energy | None = None,
    ) -> None:
        super().__init__(
            radio.sites, self._new_node, self._in_range, seed=seed, medium=medium, start=start
        )
        self.radio = radio
        self.trace = Trace(self.changes, self.sent)
        self.filters: list[Drops] = []
        """Each sees every message, for each of its receivers."""
        self.records: list[tuple[float, str, str, int | float]] = []
        """The time, the node, the name and the value of each `record`."""
        self.batteries = power.capacities(energy, radio) if energy else {}
        self.deaths: dict[str, float] = {}
        self._algorithm = algorithm
        self._meters: dict[str, Meter] = {}
        if energy:
            shared = power.radio_model(energy), self.batteries, radio.distance, radio.reach
            self._meters = {name: Meter(name, *shared) for name in radio.sites}
        self._delivered = 0
        self._gateways: list[Gateway] = []
        """All that there have been."""

    @property
    def readings_delivered(self) -> int:
        if self._algorithm.carries_readings:
            return sum(gateway.readings_delivered for gateway in self._gateways)
        return self._delivered

    def start_readings(self, rate: float, size: int, seed: int) -> None:
        """From now on, each sensor's readings draw on the batteries."""
        for site in self.radio.sites.values():
            if site.kind == "sensor":
                phase_s = Random(f"phase {seed} {site.name}").random() / rate
                self._clock.process(self._read(site.name, phase_s, 1 / rate, size))

    def _read(
        self, name: str, phase_s: float, period_s: float, size: int
    ) -> Generator[simpy.Event, None, None]:
        host = self.hosts[name]
        yield self._clock.timeout(phase_s)
        while name not in self.deaths:
            if isinstance(sensor := host.node, Sensor) and not host.suffers("freeze"):
                if self._algorithm.carries_readings:
                    sensor.now, sensor.energy = self.now, self.batteries[name]
                    sensor.take_reading(size)
                    self._flush(name, host, sensor)
                elif sensor.leader:
                    self._send_reading(sensor, sensor.leader, size)
                    self._end_if_spent(name)
            yield self._clock.timeout(period_s)

    def _send_reading(self, sensor: Sensor, leader: str, size: int) -> None:
        """One try, with its acknowledgement. They take no time, and are no node's messages."""
        name, meters = sensor.name, self._meters
        if not (meters[name].send(size, leader) and self._arrives(name, leader)):
            return
        gateway = self.hosts[leader].node
        received = meters[leader].receive(size)
        if received and isinstance(gateway, Gateway) and gateway.leads(name, sensor.term):
            self._delivered += 1
            if meters[leader].send(ACKNOWLEDGEMENT_BYTES, name) and self._arrives(leader, name):
                meters[name].receive(ACKNOWLEDGEMENT_BYTES)
        self._end_if_spent(leader)

    def _arrives(self, sender: str, to: str) -> bool:
        return (
            self.radio.in_range(sender, to)
            and not (self.hosts[sender].suffers(*OUTAGES) or self.hosts[to].suffers(*OUTAGES))
            and not any(drops(sender, to) for drops in self.filters)
            and not (self.medium.loss and self._random.random() < self.medium.loss)
        )

    def _flush(self, name: str, host: Host, node: Node) -> None:
        super()._flush(name, host, node)
        if isinstance(node, FieldNode) and (records := node.take_records()):
            self.records += ((self.now, name, *record) for record in records)
        if self.batteries:
            self._end_if_spent(name)

    def _end_if_spent(self, name: str) -> None:
        if not self.batteries[name] and name not in self.deaths:
            self.deaths[name] = self.now
            self.inject("kill", name)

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
        node: FieldNode
        if self.radio.sites[name].kind == "gateway":
            node = self._algorithm.gateway(name, random)
            self._gateways.append(node)
        else:
            node = self._algorithm.sensor(name, random)
        node.install(self.radio.distance, self._meters.get(name))
        return node

    def _in_range(self, sender: str, to: str) -> list[str]:
        """Who gets a message: those in range, or any gateway that another gateway names."""
        radio = self.radio
        if to in AUDIENCES:
            return [name for kind in AUDIENCES[to] for name in radio.around(sender, kind)]
        if to not in radio.sites or to == sender:
            return []
        wired = radio.sites[sender].kind == radio.sites[to].kind == "gateway"
        return [to] if wired or radio.in_range(sender, to) else []
