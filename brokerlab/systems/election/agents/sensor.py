"""The program of a sensor host. Its arguments are the orders' file and the sensors' names."""

import math
import sys
import time
from random import Random
from typing import Any

from brokerlab.controller_apps.handover.ports import APP_PORT, READINGS_PORT
from brokerlab.formats.operations import Recorder
from brokerlab.nodes.messages import encode
from brokerlab.nodes.node import Node
from brokerlab.nodes.station import send
from brokerlab.systems.election.agents import addresses
from brokerlab.systems.election.agents.field_agent import FieldAgent, FieldStation
from brokerlab.systems.election.agents.readings import Readings
from brokerlab.systems.election.agents.sender import Sender
from brokerlab.systems.election.algorithms.base import APP, Sensor
from brokerlab.systems.election.algorithms.meter import ACKNOWLEDGEMENT_BYTES
from brokerlab.systems.election.events import ReadingsFinished, ReadingsLeft

BIND_RETRY_S = (0.25, 2.0)
"""The first and the longest wait for the handover app's answer."""
BIND_SPACING_S = 0.002
"""Between the first bindings of a field's sensors, which would otherwise all come at once."""
REBIND_S = 1.0
"""With no acknowledgement for this long, or for the time between readings if that is longer, the
switch may have lost its rules: bind again."""


class SensorStation(FieldStation):
    """A sensor's socket. It also tells the handover app who leads it, and sends readings."""

    sender: Sender | None = None
    unflushed = False
    _address = addresses.GATEWAY_ADDRESS
    _mapped = False
    _boot = 0
    _binding: dict[str, Any] | None = None
    _header: bytes | None = None
    """What precedes its readings, once the switch leads them to its present leader."""
    _bind_at = math.inf
    _bind_wait = 0.0
    _answered_at = 0.0

    def switch_on(self, node: Node) -> None:
        self._boot = time.time_ns() // 1_000_000
        super().switch_on(node)

    def switch_off(self) -> None:
        super().switch_off()
        self._header, self._bind_at = None, math.inf

    def changed(self) -> None:
        assert isinstance(self.node, Sensor)
        binding = {"leader": self.node.leader, "term": self.node.term, "boot": self._boot}
        if binding != self._binding:
            self._binding, self._header, self._bind_wait = binding, None, BIND_RETRY_S[0]
            if self._mapped and self.node.term:
                self._bind(time.monotonic())

    def set_mapped(self, mapped: bool) -> None:
        if mapped and not self._mapped and isinstance(self.node, Sensor) and self.node.term:
            self._bind_at = time.monotonic() + int(self.name[1:]) * BIND_SPACING_S
        self._mapped = mapped

    def _bind(self, now: float) -> None:
        assert self._binding
        send(self.socket, encode("bind", **self._binding), addresses.GATEWAY_ADDRESS, APP_PORT)
        self._bind_at = now + self._bind_wait
        self._bind_wait = min(2 * self._bind_wait, BIND_RETRY_S[1])

    def take(self, datagram: bytes, address: str, port: int) -> None:
        if port != READINGS_PORT:
            super().take(datagram, address, port)
        elif self.sender and self._header and self.pay_to_receive(ACKNOWLEDGEMENT_BYTES):
            self._take_acknowledgement(self.sender, datagram, self._header)

    def _take_acknowledgement(self, sender: Sender, datagram: bytes, header: bytes) -> None:
        if sender.acknowledged(datagram, header):
            self._answered_at, self.unflushed = time.monotonic(), True

    def _pay_for_reading(self, size: int) -> bool:
        assert isinstance(self.node, Sensor)
        return self.pay_to_send(size, self.node.leader or "")

    def deliver(self, sender: str, kind: str, fields: dict[str, Any]) -> None:
        if sender != APP:
            super().deliver(sender, kind, fields)
        elif self.node and kind == "bound" and fields == self._binding:
            self._bind_at, self._answered_at = math.inf, time.monotonic()
            if not self._header and (leader := addresses.address_of(fields["leader"] or "")):
                self._header = addresses.READING_HEADER.pack(
                    fields["term"], addresses.number_of(leader)
                )
                if self.sender:
                    self.sender.readings.path_changed()

    def advance(self, now: float) -> float:
        due = super().advance(now)
        if self.sender and self._header:
            readings = self.sender.readings
            rebind_at = self._answered_at + max(REBIND_S, readings.longest_wait)
            if not readings.in_flight:
                self._answered_at = now
            elif rebind_at < now and self._bind_at == math.inf:
                self._bind_at = now
            if readings.due <= now:
                self.sender.send(now, self._address, self._header, self._pay_for_reading)
            due = min(due, readings.due)
        if self._bind_at <= now:
            self._bind(now)
        return now if self.node and self.is_spent else min(due, self._bind_at)


class VrrpStation(SensorStation):
    """A sensor under keepalived, which sends to one address and never learns of a takeover."""

    _address = addresses.VRRP_ADDRESS

    def changed(self) -> None:
        self._header = addresses.READING_HEADER.pack(0, 0)

    def _bind(self, now: float) -> None:
        self._bind_at = math.inf


class SensorAgent(FieldAgent):
    def __init__(self, orders_file: str, names: list[str]) -> None:
        super().__init__(orders_file, names[0])
        kind = VrrpStation if self.orders.vrrp else SensorStation
        self._sensors = [kind(name, addresses.ADDRESS_BOOK, self.events) for name in names]
        for sensor in self._sensors:
            sensor.meter = self.meter_for(sensor.name)
        self.stations = self._sensors
        self._recorder = Recorder(self.events)
        self._started_at = time.monotonic()
        self._finished: set[str] = set()

    def new_node(self, name: str, random: Random) -> Sensor:
        return self.algorithm.sensor(name, random)

    def orders_changed(self) -> None:
        orders = self.orders
        for sensor in self._sensors:
            sensor.set_mapped(orders.mapped)
        if not orders.rate or orders.read_from is None:
            return
        for sensor in self._sensors:
            if not sensor.sender:
                phase = Random(f"phase {orders.seed} {sensor.name}").random() / orders.rate
                readings = Readings(orders.read_from + phase, orders.rate, self._started_at)
                client = orders.first_client + int(sensor.name[1:]) - 1
                sensor.sender = Sender(sensor.socket, readings, self._recorder, client, orders.size)
            sensor.sender.readings.end = orders.read_until or math.inf

    def step(self) -> float:
        sleep_s = super().step()
        if self.orders.read_until:
            self._report_finished()
        return sleep_s

    def _report_finished(self) -> None:
        for sensor in self._sensors:
            done = sensor.sender and sensor.sender.readings.finished
            if done and sensor.name not in self._finished:
                self._finished.add(sensor.name)
                self._recorder.flush()
                self.events.write(ReadingsFinished(sensor.name))

    def serve(self) -> None:
        super().serve()
        if self.orders.read_until:
            left = {s.name: s.sender.readings.unanswered for s in self._sensors if s.sender}
            if any(left.values()):
                self.events.write(ReadingsLeft(left))

    def has_records(self) -> bool:
        return super().has_records() or any(sensor.unflushed for sensor in self._sensors)

    def flush(self) -> None:
        super().flush()
        self._recorder.flush()
        for sensor in self._sensors:
            sensor.unflushed = False


if __name__ == "__main__":
    SensorAgent(sys.argv[1], sys.argv[2:]).run()
