"""A `coverage` gateway in full: the cover's rules, and successors that take over from a leader.

A leader names a successor for each of its sensors, and every status message to a successor lists
those sensors with their terms. When the messages stop, the successor claims exactly that list.
"""

import math
from collections import Counter
from collections.abc import Mapping, Set
from dataclasses import dataclass
from random import Random

from brokerlab.systems.election.algorithms.base import SENSORS
from brokerlab.systems.election.algorithms.coverage.cover import CoveringGateway
from brokerlab.systems.election.algorithms.coverage.options import Options
from brokerlab.systems.election.algorithms.timers import Watch


def choose_successors(choices: Mapping[str, list[str]], awake: Set[str]) -> dict[str, str]:
    """A successor for each sensor that has a choice, so that a takeover wakes few gateways."""
    left = {sensor: names for sensor, names in choices.items() if names}
    chosen: list[str] = []
    while left:
        reach = Counter(name for names in left.values() for name in names)
        best = max(reach, key=lambda name: (name in awake, reach[name], name))
        chosen.append(best)
        left = {sensor: names for sensor, names in left.items() if best not in names}
    for name in [name for name in chosen if name not in awake]:
        others = set(chosen) - {name}
        if not any(others.isdisjoint(names) for names in choices.values() if names):
            chosen.remove(name)
    return {
        sensor: next(name for name in chosen if name in names)
        for sensor, names in choices.items()
        if names
    }


@dataclass
class Succession:
    """The sensors that we take over if one leader fails, with their terms."""

    version: int
    terms: dict[str, int]
    watch: Watch


class CoverageGateway(CoveringGateway):
    def __init__(self, name: str, random: Random, options: Options) -> None:
        super().__init__(name, random, options)
        self.successors: dict[str, dict[str, int]] = {}
        """For each successor, its sensors and their terms."""
        self._successions: dict[str, Succession] = {}
        self._claims: dict[str, tuple[dict[str, int], int]] = {}

    def review(self) -> None:
        super().review()
        if self.awake or self.successors:
            self.within(self.options.gather, "plan")

    # As a leader

    def plan(self) -> None:
        led = self.led() if self.awake else {}
        choices = {
            sensor: [name for name in report.hears if not self.peers[name].dead]
            for sensor, report in led.items()
        }
        awake = {name for name, peer in self.peers.items() if peer.serving}
        before, self.successors = self.successors, {}
        for sensor, successor in choose_successors(choices, awake).items():
            self.successors.setdefault(successor, {})[sensor] = led[sensor].term
        for successor in before | self.successors:
            if before.get(successor) != self.successors.get(successor):
                self._send_status(successor)
        if self.successors:
            self.within(self.options.heartbeat, "report_status")

    def report_status(self) -> None:
        for successor in self.successors:
            self._send_status(successor)
        if self.successors:
            self.after(self.options.heartbeat, "report_status")

    def _send_status(self, successor: str) -> None:
        terms = self.successors.get(successor, {})
        self.send(successor, "status", version=self.new_version(), terms=terms)

    def resign(self) -> None:
        for successor in self.successors:
            self.send(successor, "down", gateway=self.name)

    def on_check(self, successor: str) -> None:
        self._send_status(successor)

    def beacon(self) -> None:
        super().beacon()
        long_ago = self.now - 2 * self.options.beacon
        self.ask_once(name for name in self.successors if self.peers[name].heard_at < long_ago)

    # As a successor

    def on_status(self, leader: str, version: int, terms: dict[str, int]) -> None:
        succession = self._successions.setdefault(leader, Succession(0, {}, Watch(self.options)))
        if version > succession.version:
            succession.version, succession.terms = version, terms
            succession.watch.restart(self.now)
            self._set_watch()

    def _set_watch(self) -> None:
        dues = (
            succession.watch.due for succession in self._successions.values() if succession.terms
        )
        self.timers["check"] = min(dues, default=math.inf)

    def check(self) -> None:
        for leader, succession in self._successions.items():
            if succession.terms and succession.watch.due <= self.now:
                if succession.watch.check(self.now):
                    self.send(leader, "check")
                else:
                    self._take_over(leader)
        self._set_watch()

    def on_down(self, witness: str, gateway: str) -> None:
        if gateway != self.name:
            self._take_over(gateway)

    def _take_over(self, leader: str) -> None:
        self.give_up_on(leader)
        if not (succession := self._successions.get(leader)):
            return
        terms, succession.terms = self._unclaimed(succession.terms), {}
        if not terms:
            return
        self._claims[leader] = terms, self.options.checks + 1
        asleep, self.awake = not self.awake, True
        self.claim()  # sent first, since the sensors are waiting for it
        if self.leaving is not None:
            self.leaving = None
            self.announce_state()
        if asleep:
            self.stands_in_for = leader
            self.after(self.options.tidy, "settle_in")
            self.wake()

    def _unclaimed(self, terms: dict[str, int]) -> dict[str, int]:
        return {
            sensor: term
            for sensor, term in terms.items()
            if sensor not in self.reports or self.reports[sensor].term <= term
        }

    def claim(self) -> None:
        """Repeated for the sensors that have not yet reported a later term."""
        claims, self._claims = self._claims, {}
        for deposed, (terms, tries) in claims.items():
            if self.awake and tries and (terms := self._unclaimed(terms)):
                self.send(
                    SENSORS, "claim", version=self.new_version(), deposed=deposed, terms=terms
                )
                self._claims[deposed] = terms, tries - 1
                self.after(self.options.heartbeat / 2, "claim")
        self.review_soon()

    def may_retire(self) -> bool:
        return not self._claims

    def settle_in(self) -> None:
        """From now on a stand-in counts as elected, and leaders that it makes spare may retire."""
        if self.stands_in_for:
            self.stands_in_for = None
            self.announce_state()

    def heard_from(self, name: str) -> None:
        super().heard_from(name)
        if name == self.stands_in_for:
            self.within(self.options.beacon + self.options.wait, "settle_in")
