"""A `coverage` sensor: it reports which gateways it hears, and follows one that is awake."""

from dataclasses import dataclass
from random import Random

from brokerlab.systems.election.algorithms.base import GATEWAYS, Sensor
from brokerlab.systems.election.algorithms.coverage.options import (
    REFRESH_BEACONS,
    SLEEPING_BEACONS,
    Options,
    next_version,
)

_SOON = 0.2, 0.6
"""When news is reported, in units of `wait`."""


@dataclass(slots=True)
class Heard:
    version: int
    awake: bool
    beacons_left: int
    """Counted down, not timed, so that a pause of the sensor itself forgets nobody."""


class CoverageSensor(Sensor):
    options: Options

    def __init__(self, name: str, random: Random, options: Options) -> None:
        super().__init__(name, random, options)
        self._heard: dict[str, Heard] = {}
        self._version = 0
        self._backoff = options.wait

    def start(self) -> None:
        self._has_news()
        self.after(self.options.beacon * self.random.uniform(1, 2), "forget")

    def on_hello(self, gateway: str, version: int, awake: bool) -> None:
        known = self._heard.get(gateway)
        if known and version < known.version:
            return
        beacons = (self.options.checks + 1) * (1 if awake else SLEEPING_BEACONS)
        self._heard[gateway] = Heard(version, awake, beacons)
        if not known:
            self._has_news()
        if self.leader is None or (gateway == self.leader and not awake):
            self._choose()

    def on_claim(self, gateway: str, version: int, deposed: str, terms: dict[str, int]) -> None:
        """A successor takes over. The claim holds only for the term that it was planned in."""
        if self.leader == deposed and terms.get(self.name) == self.term:
            self._heard.pop(deposed, None)
            self.follow(gateway)
            self._has_news()
            self.after(0, "report")
        self.on_hello(gateway, version, awake=True)

    def on_noted(self, gateway: str, version: int) -> None:
        if gateway == self.leader and version == self._version and self._backoff:
            self.after(self._refresh(), "report")

    def forget(self) -> None:
        self.after(self.options.beacon, "forget")
        for gateway, heard in list(self._heard.items()):
            heard.beacons_left -= 1
            if heard.beacons_left < 0:
                del self._heard[gateway]
                self._has_news()
        if self.leader not in self._heard:
            self._choose()

    def _choose(self) -> None:
        awake = [gateway for gateway, heard in self._heard.items() if heard.awake]
        leader = max(awake, key=lambda gateway: self._heard[gateway].beacons_left, default=None)
        if leader != self.leader:
            first = self.term == 0
            self.follow(leader)
            # The first leader is no news to bidders, who are still busy with each other.
            self._has_news(waits=(1, 1.6) if first else _SOON)

    def _has_news(self, waits: tuple[float, float] = _SOON) -> None:
        """Report soon: late enough to gather more news, and not all sensors at once."""
        self._backoff = 0
        self.within(self.options.wait * self.random.uniform(*waits), "report")

    def report(self) -> None:
        """Repeated, ever more slowly, until a leader says that it has noted it."""
        self._version = next_version(self._version, self.now)
        self.send(
            GATEWAYS,
            "report",
            version=self._version,
            hears=sorted(self._heard),
            leader=self.leader,
            term=self.term,
        )
        first = (1.5 if self.leader else 3) * self.options.wait
        self._backoff = min(2 * self._backoff or first, self._refresh())
        self.after(self._backoff, "report")

    def _refresh(self) -> float:
        return REFRESH_BEACONS * self.options.beacon * self.random.uniform(0.75, 1)
