"""What the sensors' and the gateways' programs share: orders, signals and the event loop."""

import json
import math
import select
import signal
import socket
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random

from brokerlab.election import profiles
from brokerlab.election.agents.orders import NEW_ORDERS, RESIGN, Orders
from brokerlab.election.agents.station import Station
from brokerlab.election.machine import Algorithm, Node
from brokerlab.formats.events.log import EventLog

FLUSH_S = 0.25


class Agent:
    """The nodes of one host."""

    def __init__(self, orders_file: str, host: str) -> None:
        self._orders_file = Path(orders_file)
        self.orders = self._read_orders()
        self.events = EventLog(self.orders.history, host)
        self.stations: Sequence[Station] = ()
        self.running = True
        self._algorithm = profiles.find(self.orders.profile)(**self.orders.options)
        self._elect_at = self.orders.elect_at
        self._flush_at = math.inf
        self._signals, self._wakeup = socket.socketpair()
        self._wakeup.setblocking(False)
        self.readers: dict[int, Callable[[], None]] = {self._signals.fileno(): self._signalled}
        signal.set_wakeup_fd(self._wakeup.fileno())
        for number in (NEW_ORDERS, RESIGN, signal.SIGTERM):
            signal.signal(number, lambda *_: None)

    def make_node(self, algorithm: Algorithm, name: str, random: Random) -> Node:
        raise NotImplementedError

    def obey(self) -> None:
        """The orders have changed."""

    def switched_on(self) -> None:
        """The nodes have started."""

    def _read_orders(self) -> Orders:
        return Orders(**json.loads(self._orders_file.read_bytes()))

    def _signalled(self) -> None:
        numbers = self._signals.recv(4096)
        for station in self.stations if RESIGN in numbers else ():
            station.resign()
        if RESIGN in numbers or signal.SIGTERM in numbers:
            self.running = False
        self._take_orders()

    def _take_orders(self) -> None:
        before, self.orders = self.orders, self._read_orders()
        if self.orders.elect_at != before.elect_at:
            self._elect_at = self.orders.elect_at
            for station in self.stations:
                station.switch_off()
        self.obey()

    def announce(self) -> None:
        self.readers.update((station.socket.fileno(), station.read) for station in self.stations)
        self._take_orders()  # They may have changed before there was a handler for the signal.
        self.events.emit("agent-ready")

    def before_reading(self) -> None:
        """Start the nodes if it is time, so that they miss none of the first messages."""
        if self._elect_at is not None and self._elect_at <= time.monotonic():
            self._elect_at = None
            for station in self.stations:
                random = Random(f"{self.orders.seed} {station.name}")
                station.switch_on(self.make_node(self._algorithm, station.name, random))
            self.switched_on()

    def step(self) -> float:
        """Do what is due, and return how long to sleep at most."""
        now = time.monotonic()
        due = min(station.advance(now) for station in self.stations)
        if self._flush_at <= now:
            self._flush_at = math.inf
            self.flush()
        elif self._flush_at == math.inf and self.has_records():
            self._flush_at = now + FLUSH_S
        due = min(due, self._flush_at, self._elect_at or math.inf)
        return min(max(0, due - time.monotonic()), 3600)

    def has_records(self) -> bool:
        return any(station.sent for station in self.stations)

    def flush(self) -> None:
        if rows := [row for station in self.stations for row in station.sent]:
            self.events.emit("transmitted", rows=rows)
        for station in self.stations:
            station.sent = []

    def serve(self) -> None:
        self.announce()
        with select.epoll() as poller:
            for descriptor in self.readers:
                poller.register(descriptor, select.EPOLLIN)
            while self.running:
                ready = poller.poll(self.step())
                # Orders first: the descriptor of the signals is the lowest.
                for descriptor, _ in sorted(ready):
                    self.before_reading()
                    self.readers[descriptor]()
                self.before_reading()
        self.flush()
