"""The process that runs one host's nodes on real sockets: its orders, signals and event loop."""

import math
import select
import signal
import socket
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random
from typing import Generic, TypeVar

import msgspec

from brokerlab.formats import user_code
from brokerlab.formats.events.log import EventLog
from brokerlab.nodes.node import Node
from brokerlab.nodes.orders import DRAIN, NEW_ORDERS, Orders
from brokerlab.nodes.records import AgentFailed, AgentReady, Transmitted
from brokerlab.nodes.station import Station

FLUSH_S = 0.25

OrdersT = TypeVar("OrdersT", bound=Orders)


class Agent(Generic[OrdersT]):
    """A subclass sets `stations` and writes `make_node`. `run` is the whole program."""

    def __init__(self, orders_file: str, orders_type: type[OrdersT], host: str) -> None:
        self._orders_file, self._orders_type = Path(orders_file), orders_type
        self.orders = self._read_orders()
        self.events = EventLog(self.orders.history, host)
        self.stations: Sequence[Station] = ()
        self.running = True
        self._start_at = self.orders.start_at
        self._flush_at = math.inf
        self._signals, self._wakeup = socket.socketpair()
        self._wakeup.setblocking(False)
        self.readers: dict[int, Callable[[], None]] = {self._signals.fileno(): self._signalled}
        signal.set_wakeup_fd(self._wakeup.fileno())
        for number in (NEW_ORDERS, DRAIN, signal.SIGTERM):
            signal.signal(number, lambda *_: None)

    def make_node(self, name: str, random: Random) -> Node:
        raise NotImplementedError

    def orders_changed(self) -> None:
        """Called when the orders have been read again."""

    def switched_on(self) -> None:
        """Called when the nodes have started."""

    def drain(self) -> None:
        """Called on `DRAIN`, just before the agent ends."""

    def run(self) -> None:
        """Serve until told to end. An error goes into the history too, since it fails the run."""
        try:
            self.serve()
        except (Exception, SystemExit) as error:
            self.events.write(AgentFailed(user_code.describe(error, self.orders.user_file)))
            raise

    def switch_on(self, station: Station) -> None:
        random = Random(f"{self.orders.seed} {station.name}")
        station.switch_on(self.make_node(station.name, random))

    def _read_orders(self) -> OrdersT:
        return msgspec.json.decode(self._orders_file.read_bytes(), type=self._orders_type)

    def _signalled(self) -> None:
        numbers = self._signals.recv(4096)
        if DRAIN in numbers:
            self.drain()
        if DRAIN in numbers or signal.SIGTERM in numbers:
            self.running = False
        self._take_orders()

    def _take_orders(self) -> None:
        before, self.orders = self.orders, self._read_orders()
        if self.orders.start_at != before.start_at:
            self._start_at = self.orders.start_at
            for station in self.stations:
                station.switch_off()
        self.orders_changed()

    def become_ready(self) -> None:
        self.readers.update((station.socket.fileno(), station.read) for station in self.stations)
        self._take_orders()  # They may have changed before there was a handler for the signal.
        self.events.write(AgentReady())

    def start_if_due(self) -> None:
        """Start the nodes if it is time, so that they miss none of the first messages."""
        if self._start_at is not None and self._start_at <= time.monotonic():
            self._start_at = None
            for station in self.stations:
                self.switch_on(station)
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
        due = min(due, self._flush_at, self._start_at or math.inf)
        return min(max(0, due - time.monotonic()), 3600)

    def has_records(self) -> bool:
        return any(station.sent for station in self.stations)

    def flush(self) -> None:
        if rows := [row for station in self.stations for row in station.sent]:
            self.events.write(Transmitted(rows))
        for station in self.stations:
            station.sent = []

    def serve(self) -> None:
        self.become_ready()
        with select.epoll() as poller:
            for descriptor in self.readers:
                poller.register(descriptor, select.EPOLLIN)
            while self.running:
                ready = poller.poll(self.step())
                # Orders first: the descriptor of the signals is the lowest.
                for descriptor, _ in sorted(ready):
                    self.start_if_due()
                    self.readers[descriptor]()
                self.start_if_due()
        self.flush()
