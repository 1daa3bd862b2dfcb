"""Which gateways are awake: a greedy set cover, decided among peers, then pruned.

Two rules run for ever, so the first election, a sensor that joins and one that moves are the same
case, and nothing happens far from the change.

- Wake. A sleeping gateway bids for its sensors that have no leader and no awake gateway. It wakes
  when it outbids every peer that could lead one of them.
- Retire. An awake gateway whose sensors all have another one says that it is leaving, and sleeps
  when its awake peers have answered and it is still spare.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from random import Random

from brokerlab.systems.election.algorithms.base import ELECTED, SENSORS
from brokerlab.systems.election.algorithms.coverage.options import (
    REFRESH_BEACONS,
    SLEEPING_BEACONS,
    Options,
)
from brokerlab.systems.election.algorithms.coverage.peers import Peer, PeeringGateway

RARITY = 2
"""A sensor that n gateways hear is worth 1 / n ** RARITY in a bid: hard ones are covered first."""
REASKED = 4
"""The silent rivals that are asked at a time."""


@dataclass(slots=True)
class Report:
    version: int
    hears: list[str]
    leader: str | None
    term: int
    beacons_left: int


@dataclass(frozen=True)
class Bid:
    """What a sleeping gateway bids while these peers serve, and who could lead the same sensors."""

    serving: set[str]
    value: float
    rivals: list[str]

    @classmethod
    def of(cls, reports: Iterable[Report], serving: set[str]) -> "Bid":
        unled = [r.hears for r in reports if r.leader is None and serving.isdisjoint(r.hears)]
        bid = float(f"{sum((1 + len(hears)) ** -RARITY for hears in unled):.4g}")
        return cls(serving, bid, sorted(set().union(*unled)))


class CoveringGateway(PeeringGateway):
    phase = "exploration"

    def __init__(self, name: str, random: Random, options: Options) -> None:
        super().__init__(name, random, options)
        self.reports: dict[str, Report] = {}
        self._beacons = random.randrange(SLEEPING_BEACONS)
        self._ahead: list[str] = []
        self._cached_bid: Bid | None = None

    def start(self) -> None:
        self.hello()
        self.after(self.options.wait, "end_exploration")
        self.after(self.options.beacon * self.random.uniform(1, 2), "beacon")

    def end_exploration(self) -> None:
        self.phase = "election"
        self.review()

    def hello(self, to: str = SENSORS) -> None:
        self.send(to, "hello", version=self.new_version(), awake=self.awake)

    def _hello_twice(self) -> None:
        """Say hello now and again soon, so that one loss does not cost a beacon period."""
        self.hello()
        self.after(self.options.retry, "hello")

    def beacon(self) -> None:
        self.after(self.options.beacon, "beacon")
        self._beacons += 1
        if self.awake or self._beacons % SLEEPING_BEACONS == 0:
            self.hello()
        for sensor, report in list(self.reports.items()):
            report.beacons_left -= 1
            if report.beacons_left < 0:
                del self.reports[sensor]
                self._cached_bid = None
                self.review_soon()
        if self.awake:
            # A peer given up for dead that some sensor still hears may only have been unlucky.
            self.tell((name for name in self._heard_peers() if self.peers[name].dead), ask=True)

    def on_report(
        self, sensor: str, version: int, hears: list[str], leader: str | None, term: int
    ) -> None:
        known = self.reports.get(sensor)
        if known and version <= known.version:
            return
        misinformed = leader is None if self.awake else leader == self.name
        if self.name not in hears or misinformed:
            self.hello(sensor)
        if leader == self.name and self.awake:
            self.send(sensor, "noted", version=version)
        others = [name for name in hears if name != self.name]
        beacons = REFRESH_BEACONS * (self.options.checks + 1)
        self.reports[sensor] = Report(version, others, leader, term, beacons)
        strangers = [name for name in others if name not in self.peers]
        self.peers.update((name, Peer()) for name in strangers)
        if self.awake:
            self.ask(strangers)
        elif leader is None:
            # It is still waiting, so those that we count on to lead it may have gone.
            self.ask_once(name for name in others if self.peers[name].serving)
        if not known and "end_exploration" in self.timers:
            # On a congested network, bid when the reports stop, not on half of them.
            end = self.timers["end_exploration"]
            self.after(max(end - self.now, self.options.retry), "end_exploration")
        if not known or (known.hears, known.leader, known.term) != (others, leader, term):
            self._cached_bid = None
            self.review_soon()

    def led(self) -> dict[str, Report]:
        return {sensor: r for sensor, r in self.reports.items() if r.leader == self.name}

    def leads(self, sensor: str, term: int) -> bool:
        report = self.reports.get(sensor)
        return self.awake and (not report or report.leader == self.name or report.term < term)

    def review(self) -> None:
        if self.phase == "exploration":
            return
        if not self.awake:
            self._contend()
        if self.awake and self.may_retire():
            self._retire_if_spare()
        if not self.bid and self.leaving is None:
            self.phase = ELECTED

    def _heard_peers(self) -> list[str]:
        return sorted({name for report in self.reports.values() for name in report.hears})

    def _serving_peers(self) -> list[str]:
        return [name for name, peer in self.peers.items() if peer.serving]

    # Wake

    def _contend(self) -> None:
        serving = set(self._serving_peers())
        if not self._cached_bid or self._cached_bid.serving != serving:
            self._cached_bid = Bid.of(self.reports.values(), serving)
        fresh = not self.bid
        self.bid = bid = self._cached_bid.value
        if not bid:
            self.cancel("ask_rivals")
            return
        rivals = {
            name: self.peers[name] for name in self._cached_bid.rivals if not self.peers[name].dead
        }
        if fresh:
            for peer in rivals.values():
                peer.told = None
                if peer.heard_at < self.now - self.options.wait:
                    peer.bid = None
        if all(self._outbids(bid, name) for name in rivals):
            self.wake()
            return
        # A rival needs our new bid only if that changes which of us two is ahead.
        self.tell(
            name
            for name, peer in rivals.items()
            if peer.told is None or self._outbids(peer.told, name) != self._outbids(bid, name)
        )
        self._ahead = [name for name in rivals if not self._outbids(bid, name)]
        self.within(self.options.retry, "ask_rivals")

    def _outbids(self, bid: float, name: str) -> bool:
        theirs = self.peers[name].bid
        return theirs is not None and (bid, name) > (theirs, self.name)

    def ask_rivals(self) -> None:
        """Ask the rivals that have not bid, or else the best one, in case a message was lost."""
        silent = [name for name in self._ahead if self.peers[name].bid is None]
        unasked = [name for name in silent if name not in self.questions][:REASKED]
        best = max(self._ahead, key=lambda name: self.peers[name].bid or 0)
        self.ask_once(unasked if silent else [best])
        self.review_soon()

    def heard_from(self, name: str) -> None:
        if "ask_rivals" in self.timers and name in self._ahead:
            self.after(self.options.retry, "ask_rivals")  # Bids still come in: slow, and not lost.

    def wake(self) -> None:
        self.awake, self.bid = True, 0
        self.cancel("ask_rivals")
        # A peer may have spoken to us before any sensor's report named it.
        living = (name for name, peer in self.peers.items() if not peer.dead)
        self.ask(sorted({*self._heard_peers(), *living}))
        self._hello_twice()

    # Retire

    def may_retire(self) -> bool:
        return True

    def _retire_if_spare(self) -> None:
        leading = len(self.led())
        place = (leading if self.leaving is None else self.leaving, self.name)
        # A takeover must not unsettle the leaders around it, so they do not count on stand-ins.
        settled = self.stands_in_for is None and leading > 0
        staying = {
            name
            for name, peer in self.peers.items()
            if peer.serving
            and not (peer.stand_in and settled)
            and (peer.leaving is None or (peer.leaving, name) > place)
        }
        spare = not any(staying.isdisjoint(report.hears) for report in self.reports.values())
        if spare != (self.leaving is not None):
            self.leaving = leading if spare else None
            self.announce_state()
        if spare and self.questions.keys().isdisjoint(self._serving_peers()):
            self.sleep()

    def announce_state(self) -> None:
        self.ask(self._serving_peers())

    def sleep(self) -> None:
        self.awake, self.leaving, self.stands_in_for = False, None, None
        self._hello_twice()
        self.announce_state()
        self.tell(name for name in self._heard_peers() if not self.peers[name].serving)
        self.review_soon()
