"""The program of a gateway: `python -m brokerlab.systems.election.agents.gateway ORDERS NAME`."""

import os
import sys
import time
from collections.abc import Callable, Iterable
from random import Random
from typing import Any

from brokerlab.controller_apps.handover.ports import CONTROL_PORT, READINGS_PORT
from brokerlab.formats.events.log import EventLog
from brokerlab.nodes.messages import encode
from brokerlab.nodes.records import NodeState
from brokerlab.nodes.station import listen, send, waiting
from brokerlab.systems.election.agents import addresses
from brokerlab.systems.election.agents.broker_watch import BrokerWatch
from brokerlab.systems.election.agents.field_agent import FieldAgent, FieldStation
from brokerlab.systems.election.agents.relay import Relay, Uplink
from brokerlab.systems.election.algorithms.base import ELECTED, Gateway
from brokerlab.systems.election.algorithms.meter import ACKNOWLEDGEMENT_BYTES
from brokerlab.systems.election.events import BrokersLost, BrokersRegained, UplinkReady

# No method can have these names, so no algorithm has messages of these kinds.
_ASK, _VOUCH = "brokers?", "brokers!"


class GatewayStation(FieldStation):
    """It also carries the questions that gateways ask each other about their brokers."""

    def __init__(self, name: str, events: EventLog, watch: BrokerWatch) -> None:
        super().__init__(name, addresses.ADDRESS_BOOK, events)
        self._watch = watch

    def deliver(self, sender: str, kind: str, fields: dict[str, Any]) -> None:
        if kind == _ASK:
            self._watch.asked(sender)
        elif kind == _VOUCH:
            self._watch.vouched(time.monotonic())
        else:
            super().deliver(sender, kind, fields)

    def advance(self, now: float) -> float:
        if self.is_spent:
            return super().advance(now)
        self._watch.advance(now)
        return min(super().advance(now), self._watch.due)

    def tell(self, gateway: str, kind: str) -> None:
        if not self.is_spent:
            send(self.socket, encode(kind), addresses.address_of(gateway) or "", CONTROL_PORT)

    def resign(self) -> None:
        if isinstance(self.node, Gateway):
            self.node.now = time.monotonic()
            self.node.resign()
            self.flush()
            self.switch_off_if_spent()
        self.switch_off()


class GatewayAgent(FieldAgent):
    def __init__(self, orders_file: str, name: str) -> None:
        super().__init__(orders_file, name)
        self._watch = BrokerWatch(self._witnesses(name), self.orders.patience_s, self)
        self._station = GatewayStation(name, self.events, self._watch)
        self._station.meter = self.meter_for(name)
        self.stations = [self._station]
        self._relay = Relay(self._leads, self._acknowledge)
        if self.orders.vrrp:
            self._notices = os.open(f"{orders_file}.{name}", os.O_RDWR | os.O_NONBLOCK)
            self.readers[self._notices] = self._read_notices
        self._master = False

    def _witnesses(self, name: str) -> list[str]:
        """The gateways to ask about their brokers. keepalived alone decides its takeovers."""
        if self.orders.vrrp:
            return []
        own, count = int(name[1:]), self.orders.gateways
        return [f"g{number}" for number in (*range(own + 1, count + 1), *range(1, own))]

    def new_node(self, name: str, random: Random) -> Gateway:
        return self.algorithm.gateway(name, random)

    def drain(self) -> None:
        self._station.resign()

    def switched_on(self) -> None:
        self._watch.reset()
        if self.orders.vrrp:
            self._station.deliver("keepalived", "role", {"master": self._master})

    def _read_notices(self) -> None:
        """keepalived writes a line for each change, like `INSTANCE "field" MASTER 254`."""
        for line in os.read(self._notices, 65536).decode().splitlines():
            # Other words, like MASTER_RX_LOWER_PRI, are no change of state.
            if states := {"MASTER", "BACKUP", "FAULT", "STOP"}.intersection(line.split()):
                self._master = "MASTER" in states
                self.switched_on()

    # The actions of the broker watch

    def probe(self) -> None:
        self._relay.uplink.probe()

    def ask(self, gateway: str) -> None:
        self._station.tell(gateway, _ASK)

    def vouch(self, gateway: str) -> None:
        self._station.tell(gateway, _VOUCH)

    def resign(self, since: float) -> None:
        self.events.write(BrokersLost(round(since * 1e9)))
        self._station.resign()
        self.events.write(NodeState(self._station.name, {"awake": False, "phase": ELECTED}))

    def rejoin(self) -> None:
        self.events.write(BrokersRegained())
        # Not from inside the uplink's callback, where its library would catch the node's errors.
        self._loop.call_later(0, self._restart_node)

    def _restart_node(self) -> None:
        self.switch_on(self._station)
        self._loop.remove_timeout(self._timer)
        self._wake()

    # Readings

    def _leads(self, address: str, term: int, leader: int) -> bool:
        """The fence in the agent: a reading is ours only if the algorithm still says so."""
        if self.orders.vrrp:
            return True  # VRRP has no fence: whoever holds the address serves it.
        node, sensor = self._station.node, addresses.name_at(address)
        ours = leader == addresses.number_of(self._station.address)
        return bool(ours and sensor and isinstance(node, Gateway) and node.leads(sensor, term))

    def _acknowledge(self, datagram: bytes, sensor: tuple[str, int]) -> None:
        if self._station.pay_to_send(ACKNOWLEDGEMENT_BYTES, addresses.name_at(sensor[0]) or ""):
            send(self._readings_socket, datagram, *sensor)

    def _take_readings(self) -> None:
        for datagram, source in waiting(self._readings_socket):
            size = len(datagram) - addresses.READING_HEADER.size
            if self._station.node and not self._station.pay_to_receive(size):
                continue
            if self._relay.take(datagram, source):
                self._watch.reading_taken(time.monotonic())

    def answered(self, ids: Iterable[bytes], confirmed: bool) -> None:
        self._relay.answered(ids, confirmed)
        if confirmed:
            self._watch.broker_answered()

    def connected(self) -> None:
        self.events.write(UplinkReady())
        self._watch.broker_answered()

    def probe_answered(self) -> None:
        self._watch.broker_answered()

    def serve(self) -> None:
        if self.orders.rate:
            self._serve_readings()
        else:
            super().serve()

    def _serve_readings(self) -> None:
        # Imported late: pika is slow to import, and an election alone does not need it.
        import ssl

        from pika.adapters.select_connection import IOLoop

        from brokerlab.systems.election.agents.amqp import AmqpUplink
        from brokerlab.systems.election.agents.mqtt import MqttUplink

        self._loop = loop = IOLoop()
        self._timer = loop.call_later(0, self._wake)
        self._readings_socket = listen("", READINGS_PORT)
        url, authority = os.environ["BROKERLAB_URL"], os.environ.get("BROKERLAB_CA")
        tls = ssl.create_default_context(cafile=authority) if authority else None
        uplink: Callable[..., Uplink] = AmqpUplink if url.startswith("amqp") else MqttUplink
        self._relay.uplink = uplink(loop, url, tls, self.orders.queue, self)
        self.become_ready()
        for descriptor in (*self.readers, self._readings_socket.fileno()):
            loop.add_handler(descriptor, self._wake, loop.READ)
        loop.start()
        self.flush()

    def _wake(self, descriptor: int | None = None, *_: object) -> None:
        if descriptor is not None:
            self._loop.remove_timeout(self._timer)
        self.start_if_due()
        if descriptor in self.readers:
            self.readers[descriptor]()
        else:
            # Before readings and timers: after a pause, what waits there may have deposed us.
            self._station.read()
            self._take_readings()
        self._timer = self._loop.call_later(self.step(), self._wake)
        if not self.running:
            self._loop.stop()


if __name__ == "__main__":
    GatewayAgent(sys.argv[1], sys.argv[2]).run()
