"""The simulated network as the faults have left it: what can reach what, and how well."""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable
from random import Random
from typing import NamedTuple

from brokerlab.systems.scheduling.logic.routes import Cable, Hop, Routes
from brokerlab.topologies.topology import Shaping, Topology

_RETRY_S = 0.2
"""Linux's least timeout for a lost segment."""
_SEGMENT_BYTES = 1448
_FIRST_WINDOW_BYTES = 10 * _SEGMENT_BYTES
_LEAST_ROUND_TRIP_S = 0.001


class Way(NamedTuple):
    """A path in one direction."""

    delay: float = 0.0
    jitter: float = 0.0
    loss: float = 0.0
    """The chance that a run of lost packets begins at any one."""
    capacities: dict[Hashable, float] = {}  # noqa: RUF012 (never changed)
    """Of those of its hops that have a limit, in bytes a second."""

    def then(self, other: "Way") -> "Way":
        return Way(
            self.delay + other.delay,
            self.jitter + other.jitter,
            1 - (1 - self.loss) * (1 - other.loss),
            self.capacities | other.capacities,
        )

    def draw_delay(self, random: Random) -> float:
        """Of one message, which TCP sends again until it arrives."""
        delay, retry = max(self.delay + random.uniform(-self.jitter, self.jitter), 0), _RETRY_S
        while random.random() < self.loss and retry < 120:
            delay, retry = delay + retry, 2 * retry
        return delay

    @property
    def cap(self) -> float:
        """The most that TCP carries at this loss (Mathis et al., 1997)."""
        if not self.loss:
            return math.inf
        round_trip = max(2 * self.delay, _LEAST_ROUND_TRIP_S)
        return _SEGMENT_BYTES / round_trip * math.sqrt(1.5 / self.loss)

    @property
    def rate_alone(self) -> float:
        return min([self.cap, *self.capacities.values()])

    def slow_start_s(self, size: float, round_trip: float) -> float:
        """How long a sender waits for its window to open, which doubles with each round trip."""
        waited, window = 0.0, _FIRST_WINDOW_BYTES
        while size > window and (idle := round_trip - window / self.rate_alone) > 0:
            waited, size, window = waited + idle, size - window, 2 * window
        return waited


class Partition(NamedTuple):
    near: Collection[str]
    far: Collection[str] | None
    """None for all the rest."""

    def separates(self, one: str, other: str) -> bool:
        if (one in self.near) == (other in self.near):
            return False
        return self.far is None or one in self.far or other in self.far


class Network:
    """Faults change its public fields, and then call `update`."""

    def __init__(self, topology: Topology, cables: list[Cable], has_brokers: bool) -> None:
        self._topology, self._cables = topology, cables
        self._brokers = topology.brokers if has_brokers else []
        self.cuts: Counter[Hop] = Counter()
        self.layers: defaultdict[Hop, list[Shaping]] = defaultdict(list)
        self.partitions: list[Partition] = []
        self.stopped: Counter[str] = Counter()
        """Brokers and switches."""
        self.drained: Counter[str] = Counter()
        self.alarmed: Counter[str] = Counter()
        self.broker: str | None = None
        """The one that has all the clients."""
        self.update()

    def update(self) -> None:
        self._hops: dict[Hop, Way] = {}
        self._ways: dict[Hop, Way | None] = {}
        cuts = set(+self.cuts)
        switches = [each for each in self._topology.switches if not self.stopped[each]]
        # TCP needs both directions, so a link that is dead in one carries nothing.
        whole = (c for c in self._cables if cuts.isdisjoint([(c.near, c.far), (c.far, c.near)]))
        self._routes = Routes(whole, switches)
        servers = self._topology.named("server")
        able = [
            broker
            for broker in self._brokers
            if not self.stopped[broker] and any(self.way(broker, host) for host in servers)
        ]
        self.broker = min(able, key=lambda b: (self.drained[b] > 0, b != self.broker), default=None)

    def way(self, source: str, to: str) -> Way | None:
        if (source, to) not in self._ways:
            path, way = self._routes.path(source, to), None
            if path is not None and not any(p.separates(source, to) for p in self.partitions):
                way = functools.reduce(Way.then, map(self._hop, path), Way())
                if any(self._hop(hop).loss == 1 or self._hop(hop[::-1]).loss == 1 for hop in path):
                    way = None
            self._ways[source, to] = way
        return self._ways[source, to]

    def message_way(self, source: str, to: str) -> Way | None:
        """Through the broker, unless the ends are one host or there are no brokers."""
        if source == to or not self._brokers:
            return self.way(source, to)
        if not self.broker or self.alarmed[self.broker]:
            return None
        there, onward = self.way(source, self.broker), self.way(self.broker, to)
        return there.then(onward) if there and onward else None

    def _hop(self, hop: Hop) -> Way:
        if hop not in self._hops:
            planned = self._topology.shaping_of(self._topology.links_between(*hop)[0])
            shaping = functools.reduce(Shaping.overridden, self.layers.get(hop, ()), planned)
            loss = 1.0 if shaping.loss == 1 else shaping.loss / (shaping.burst or 1)
            limit: dict[Hashable, float] = {hop: shaping.bandwidth / 8} if shaping.bandwidth else {}
            self._hops[hop] = Way(shaping.delay, shaping.jitter, loss, limit)
        return self._hops[hop]
