"""The machines on a discrete-event clock. A run is a pure function of its inputs and its seed."""

import json
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from random import Random
from typing import Any

import simpy

from brokerlab.election.contract import Census
from brokerlab.election.machine import APP, Algorithm, Gateway, Node
from brokerlab.election.radio import Radio, Site
from brokerlab.election.trace import Change, Sent, Trace, Upset

TICK_S = 0.0001
"""Messages arrive on whole ticks, so that the clock has one event for all those of a tick."""
PAUSED_BACKLOG = 256
"""The messages that wait for a paused node, about as in a socket's buffer. Later ones are lost."""

_ENDING = ("kill", "drain")
_CUTTING = ("link-down", "blackhole", "partition")

Delivery = tuple[str, str, dict[str, Any]]


@dataclass(frozen=True)
class Medium:
    """Each receiver of each message draws its own fate. There are no collisions or queues."""

    delay: float = 0.002
    jitter: float = 0.002
    """A delay is uniform from `delay` to `delay + jitter`, so messages overtake each other."""
    loss: float = 0
    repeat: float = 0


@dataclass(slots=True)
class Station:
    node: Node | None = None
    """None while it is killed."""
    faults: Counter[str] | None = None
    backlog: tuple[Delivery, ...] = ()
    alarm: float = math.inf
    state: dict[str, Any] = field(default_factory=dict)

    def suffers(self, *faults: str) -> bool:
        return self.faults is not None and any(self.faults[fault] for fault in faults)


class Simulation:
    """Every node is switched on at `start`. What they do is recorded in `trace`."""

    def __init__(
        self, algorithm: Algorithm, radio: Radio, *, seed: int, medium: Medium, start: float = 0
    ) -> None:
        self._start = start
        self.radio = radio
        self.medium = medium
        self.stations = {name: Station() for name in radio.sites}
        self.trace = Trace()
        self._algorithm = algorithm
        self._random = Random(seed)
        self._arrivals: dict[int, list[tuple[str, Delivery]]] = {}
        self._clock = simpy.Environment()
        for name in self.stations:
            self._clock.timeout(start, name).callbacks.append(lambda event: self._boot(event.value))

    @property
    def now(self) -> float:
        return float(self._clock.now)

    def run(self, until: float) -> None:
        if until > self.now:
            self._clock.run(until)

    def place(self, site: Site) -> None:
        """Move a node, or switch on a new one."""
        self.radio.place(site)
        self.trace.upsets.append(Upset(self.now, site.name, 0))
        if site.name not in self.stations:
            self.stations[site.name] = Station()
            self._boot(site.name)

    def inject(self, fault: str, name: str) -> None:
        """One of `OUTAGES`. Faults on one node may overlap."""
        station = self.stations[name]
        if fault == "drain" and isinstance(station.node, Gateway) and not station.suffers("freeze"):
            station.node.resign()
            self._flush(name, station, station.node)
        station.faults = station.faults or Counter()
        station.faults[fault] += 1
        self.trace.upsets.append(Upset(self.now, name, 1))
        if fault in _ENDING:
            station.node, station.backlog = None, ()
        if fault == "link-down" and self.radio.sites[name].kind == "gateway":
            gateways = [site.name for site in self.radio.sites.values() if site.kind == "gateway"]
            self._carry(gateways, (APP, "down", {"gateway": name}))

    def heal(self, fault: str, name: str) -> None:
        station = self.stations[name]
        assert station.faults is not None
        station.faults[fault] -= 1
        self.trace.upsets.append(Upset(self.now, name, -1))
        if station.node is None:
            self._boot(name)
        elif not station.suffers("freeze"):
            backlog, station.backlog = station.backlog, ()
            for delivery in backlog:
                station.node.receive(self.now, *delivery)
            station.alarm = math.inf
            self._flush(name, station, station.node)

    def census(self) -> Census:
        return self.trace.census(self.radio)

    def _boot(self, name: str) -> None:
        station = self.stations[name]
        if station.node or station.suffers(*_ENDING, "freeze") or self.now < self._start:
            return
        station.node = node = getattr(self._algorithm, self.radio.sites[name].kind)(
            name, self._random
        )
        station.alarm, station.state, node.now = math.inf, {}, self.now
        node.start()
        self._flush(name, station, node)

    def _flush(self, name: str, station: Station, node: Node) -> None:
        if node.outbox:
            outbox, node.outbox = node.outbox, []
            size = sum(len(payload) for _, payload in outbox)
            self.trace.sent.append(Sent(self.now, name, len(outbox), size))
            for to, payload in outbox:
                if not station.suffers(*_CUTTING):
                    kind, fields = json.loads(payload)
                    self._carry(self.radio.receivers(name, to), (name, kind, fields))
        if (state := node.state()) != station.state:
            station.state = state
            self.trace.changes.append(Change(self.now, name, state))
        if (due := node.due) < station.alarm:
            station.alarm = due
            timeout = self._clock.timeout(max(0, due - self.now), (name, due))
            timeout.callbacks.append(self._ring)

    def _carry(self, receivers: Iterable[str], delivery: Delivery) -> None:
        medium, chance, now = self.medium, self._random.random, self.now
        soonest, spread = (now + medium.delay) / TICK_S, medium.jitter / TICK_S
        if medium.repeat:
            receivers = [name for name in receivers for _ in range(1 + (chance() < medium.repeat))]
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
            station = self.stations[name]
            if station.node is None or (station.faults and station.suffers(*_CUTTING)):
                continue
            if not (station.faults and station.suffers("freeze")):
                station.node.receive(now, *delivery)
                self._flush(name, station, station.node)
            elif len(station.backlog) < PAUSED_BACKLOG:
                station.backlog += (delivery,)

    def _ring(self, event: simpy.Event) -> None:
        name, due = event.value  # type: ignore[misc]
        station = self.stations[name]
        if due == station.alarm and station.node and not station.suffers("freeze"):
            station.alarm = math.inf
            # Rounding may leave the clock a hair short of `due`.
            station.node.advance(max(due, self.now))
            self._flush(name, station, station.node)
