"""Nodes on a discrete-event clock. A run is a pure function of its inputs and its seed."""

import json
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from random import Random
from typing import Any, NamedTuple

import simpy

from brokerlab.nodes.node import Node
from brokerlab.nodes.records import Change, Sent

TICK_S = 0.0001
"""Messages arrive on whole ticks, so that the clock has one event for all those of a tick."""
PAUSED_BACKLOG = 256
"""The messages that wait for a paused node, about as in a socket's buffer. Later ones are lost."""

_ENDING = ("kill", "drain", "restart", "power-off")
_CUTTING = ("link-down", "blackhole", "partition")


class Delivery(NamedTuple):
    sender: str
    kind: str
    fields: dict[str, Any]


@dataclass(frozen=True)
class Medium:
    """Delay and loss, drawn for each receiver of each message. It has no collisions or queues."""

    delay: float = 0.002
    jitter: float = 0.002
    """A delay is uniform from `delay` to `delay + jitter`, so messages overtake each other."""
    loss: float = 0
    repeat: float = 0


@dataclass(slots=True)
class Host:
    """Where a node runs, and the faults in force there."""

    node: Node | None = None
    """None while it is killed."""
    faults: Counter[str] | None = None
    backlog: tuple[Delivery, ...] = ()
    alarm: float = math.inf
    state: dict[str, Any] = field(default_factory=dict)

    def suffers(self, *faults: str) -> bool:
        return self.faults is not None and any(self.faults[fault] for fault in faults)


class Simulator:
    """Switches every node on at `start`, and records their `changes` and what they `sent`.

    `receivers` is given a message's sender and destination, and returns the nodes that get it.
    """

    def __init__(
        self,
        names: Iterable[str],
        make_node: Callable[[str, Random], Node],
        receivers: Callable[[str, str], Iterable[str]],
        *,
        seed: int,
        medium: Medium,
        start: float = 0,
    ) -> None:
        self.medium = medium
        self.hosts = {name: Host() for name in names}
        self.changes: list[Change] = []
        self.sent: list[Sent] = []
        self._make_node, self._receivers = make_node, receivers
        self._start = start
        self._random = Random(seed)
        self._arrivals: dict[int, list[tuple[str, Delivery]]] = {}
        self._clock = simpy.Environment()
        for name in self.hosts:
            self._clock.timeout(start, name).callbacks.append(lambda event: self._boot(event.value))

    @property
    def now(self) -> float:
        return float(self._clock.now)

    def run(self, until: float) -> None:
        if until > self.now:
            self._clock.run(until)

    def add(self, name: str) -> None:
        """Switch on a new node."""
        self.hosts[name] = Host()
        self._boot(name)

    def inject(self, fault: str, name: str) -> None:
        """Kill, drain or freeze a node, or cut its link. Faults on one node may overlap."""
        host = self.hosts[name]
        host.faults = host.faults or Counter()
        host.faults[fault] += 1
        if fault in _ENDING:
            host.node, host.backlog = None, ()

    def heal(self, fault: str, name: str) -> None:
        host = self.hosts[name]
        assert host.faults is not None
        host.faults[fault] -= 1
        if host.node is None:
            self._boot(name)
        elif not host.suffers("freeze"):
            backlog, host.backlog = host.backlog, ()
            for delivery in backlog:
                host.node.receive(self.now, *delivery)
            host.alarm = math.inf
            self._flush(name, host, host.node)

    def call(self, name: str, method: str) -> None:
        """Call a method of a node now, unless the node is off or frozen."""
        host = self.hosts[name]
        if host.node and not host.suffers("freeze"):
            host.node.now = self.now
            getattr(host.node, method)()
            self._flush(name, host, host.node)

    def _boot(self, name: str) -> None:
        host = self.hosts[name]
        if host.node or host.suffers(*_ENDING, "freeze") or self.now < self._start:
            return
        host.node = node = self._make_node(name, self._random)
        host.alarm, host.state, node.now = math.inf, {}, self.now
        node.start()
        self._flush(name, host, node)

    def _flush(self, name: str, host: Host, node: Node) -> None:
        """Send what a node has in its outbox, record its state, and set its next timer."""
        if node.outbox:
            outbox, node.outbox = node.outbox, []
            size = sum(len(payload) for _, payload in outbox)
            self.sent.append(Sent(self.now, name, len(outbox), size))
            for to, payload in outbox:
                if not host.suffers(*_CUTTING):
                    kind, fields = json.loads(payload)
                    self.transmit(self._receivers(name, to), Delivery(name, kind, fields))
        if (state := node.state()) != host.state:
            host.state = state
            self.changes.append(Change(self.now, name, state))
        if (due := node.due) < host.alarm:
            host.alarm = due
            timeout = self._clock.timeout(max(0, due - self.now), (name, due))
            timeout.callbacks.append(self._fire_timers)

    def drop_in_flight(self, names: Collection[str]) -> None:
        """Lose the messages that are on their way to or from these nodes."""
        for arrivals in self._arrivals.values():
            arrivals[:] = [
                (receiver, delivery)
                for receiver, delivery in arrivals
                if receiver not in names and delivery.sender not in names
            ]

    def transmit(self, receivers: Iterable[str], delivery: Delivery) -> None:
        """Put a message on the medium. A subclass may drop or divert it."""
        self.carry(receivers, delivery, self.medium)

    def carry(self, receivers: Iterable[str], delivery: Delivery, medium: Medium) -> None:
        chance, now = self._random.random, self.now
        soonest, spread = (now + medium.delay) / TICK_S, medium.jitter / TICK_S
        if medium.repeat:
            copies = [(name, 2 if chance() < medium.repeat else 1) for name in receivers]
            receivers = [name for name, count in copies for _ in range(count)]
        if medium.loss:
            receivers = [name for name in receivers if chance() >= medium.loss]
        for receiver in receivers:
            tick = round(soonest + spread * chance())
            if (arrivals := self._arrivals.get(tick)) is None:
                arrivals = self._arrivals[tick] = []
                timeout = self._clock.timeout(max(0, tick * TICK_S - now), tick)
                timeout.callbacks.append(self._deliver)
            arrivals.append((receiver, delivery))

    def _deliver(self, event: simpy.Event) -> None:
        tick: int = event.value  # type: ignore[assignment]
        now = self.now
        for name, delivery in self._arrivals.pop(tick):
            host = self.hosts[name]
            if host.node is None or (host.faults and host.suffers(*_CUTTING)):
                continue
            if not (host.faults and host.suffers("freeze")):
                host.node.receive(now, *delivery)
                self._flush(name, host, host.node)
            elif len(host.backlog) < PAUSED_BACKLOG:
                host.backlog += (delivery,)

    def _fire_timers(self, event: simpy.Event) -> None:
        name, due = event.value  # type: ignore[misc]
        host = self.hosts[name]
        if due == host.alarm and host.node and not host.suffers("freeze"):
            host.alarm = math.inf
            # Rounding may leave the clock a hair short of `due`.
            host.node.advance(max(due, self.now))
            self._flush(name, host, host.node)
