"""The program of a gateway: `python -m brokerlab.election.agents.gateway ORDERS NAME`."""

import os
import sys
from collections.abc import Callable
from functools import partial
from random import Random
from typing import Any

from brokerlab.election import wire
from brokerlab.election.agents.agent import Agent
from brokerlab.election.agents.relay import Relay, Uplink
from brokerlab.election.agents.station import Station, listen, send, waiting
from brokerlab.election.machine import Algorithm, Gateway, Node


class GatewayAgent(Agent):
    def __init__(self, orders_file: str, name: str) -> None:
        super().__init__(orders_file, name)
        self._station = Station(name, self.events)
        self.stations = [self._station]
        if self.orders.vrrp:
            self._notices = os.open(f"{orders_file}.{name}", os.O_RDWR | os.O_NONBLOCK)
            self.readers[self._notices] = self._read_notices
        self._master = False

    def make_node(self, algorithm: Algorithm, name: str, random: Random) -> Node:
        return algorithm.gateway(name, random)

    def leads(self, address: str, term: int, leader: int) -> bool:
        """The fence in the agent: a reading is ours only if the machine still says so."""
        if self.orders.vrrp:
            return True  # VRRP has no fence: whoever holds the address serves it.
        node, sensor = self._station.node, wire.name_at(address)
        ours = leader == wire.number_of(self._station.address)
        return bool(ours and sensor and isinstance(node, Gateway) and node.leads(sensor, term))

    def _read_notices(self) -> None:
        """keepalived writes a line for each change, like `INSTANCE "field" MASTER 254`."""
        for line in os.read(self._notices, 65536).decode().splitlines():
            # Other words, like MASTER_RX_LOWER_PRI, are news and no change of state.
            if states := {"MASTER", "BACKUP", "FAULT", "STOP"}.intersection(line.split()):
                self._master = "MASTER" in states
                self.switched_on()

    def switched_on(self) -> None:
        if self.orders.vrrp:
            self._station.deliver("keepalived", "role", {"master": self._master})

    def serve(self) -> None:
        if self.orders.rate:
            self._serve_readings()
        else:
            super().serve()

    def _serve_readings(self) -> None:
        # Imported late: pika is slow to import, and an election alone does not need it.
        from pika.adapters.select_connection import IOLoop

        from brokerlab.election.agents.amqp import AmqpUplink
        from brokerlab.election.agents.mqtt import MqttUplink

        loop, handle = IOLoop(), listen("", wire.READINGS_PORT)
        relay = Relay(self.leads, lambda datagram, sensor: send(handle, datagram, *sensor))
        connected = partial(self.events.emit, "uplink-ready")
        url = os.environ["BROKERLAB_URL"]
        uplinks: dict[str, Callable[..., Uplink]] = {"amqp": AmqpUplink, "mqtt": MqttUplink}
        uplink = uplinks[url.partition(":")[0]]
        relay.uplink = uplink(loop, url, self.orders.queue, relay.answered, connected)
        self.announce()
        timer: Any = None

        def wake(descriptor: int | None = None, *_: object) -> None:
            nonlocal timer
            if descriptor is not None:
                loop.remove_timeout(timer)
            self.before_reading()
            if descriptor in self.readers:
                self.readers[descriptor]()
            else:
                # Before readings and timers: after a pause, what waits there may have deposed us.
                self._station.read()
                for datagram, source in waiting(handle):
                    relay.take(datagram, source)
            timer = loop.call_later(self.step(), wake)
            if not self.running:
                loop.stop()

        for descriptor in (*self.readers, handle.fileno()):
            loop.add_handler(descriptor, wake, loop.READ)
        timer = loop.call_later(0, wake)
        loop.start()
        self.flush()


if __name__ == "__main__":
    GatewayAgent(sys.argv[1], sys.argv[2]).serve()
