"""DRLEF as published: exploration, initialization, election and failure tolerance, by radio.

The thesis leaves some steps open. docs/election.md lists the reading chosen for each.
"""

from random import Random
from typing import Any

from brokerlab.systems.election.algorithms.base import (
    ELECTED,
    EVERYONE,
    GATEWAYS,
    Gateway,
    Sensor,
    by_number,
)
from brokerlab.systems.election.algorithms.timers import Timed, Watch


class Thesis(Timed):
    deviation: float = 0.2
    """A gateway whose deviation is above this takes no part in the election, and stays on."""
    candidacy: int = 10
    """A candidate has more sensors than this left after conceding."""

    def __init__(self, **options: object) -> None:
        super().__init__(**options)
        if not 0 <= self.deviation <= 1:
            raise ValueError("`deviation` should be from 0 to 1")
        if self.candidacy < 0:
            raise ValueError("`candidacy` cannot be negative")

    def sensor(self, name: str, random: Random) -> Sensor:
        return ThesisSensor(name, random, self)

    def gateway(self, name: str, random: Random) -> Gateway:
        return ThesisGateway(name, random, self)


def deviation(count: int, others: list[int]) -> float:
    """The mean relative difference between one gateway's number of sensors and the others'."""
    return sum(abs(count - other) / max(count, other, 1) for other in others) / len(others)


def after_conceding(name: str, concerned: dict[str, list[str]]) -> set[str]:
    """The sensors that a gateway keeps. `concerned` is in order of size, which also breaks ties."""
    kept, passed = set(concerned[name]), False
    for other, sensors in concerned.items():
        if other == name:
            passed = True
        elif not passed or len(sensors) > len(kept):
            kept.difference_update(sensors)
    return kept


class ThesisSensor(Sensor):
    options: Thesis

    def __init__(self, name: str, random: Random, options: Thesis) -> None:
        super().__init__(name, random, options)
        self._missed = 0

    def on_explore(self, gateway: str, known: list[str]) -> None:
        if self.name not in known:
            self.send(gateway, "sensor_here")

    def on_elected(self, gateway: str, replaces: str | None, **_: Any) -> None:
        if self.leader in (None, replaces, gateway):
            self.follow(gateway)
            self._missed = 0
            self.after(1.5 * self.options.beacon, "miss_beacon")

    def miss_beacon(self) -> None:
        self._missed += 1
        if self._missed > self.options.checks:
            self.follow(None)
        else:
            self.after(self.options.beacon, "miss_beacon")


class ThesisGateway(Gateway):
    """Each phase lasts `wait`, and says its message `checks` times, since any may be lost."""

    options: Thesis
    phase = "exploration"

    def __init__(self, name: str, random: Random, options: Thesis) -> None:
        super().__init__(name, random, options)
        self._sensors: set[str] = set()
        self._neighbours: set[str] = set()
        self._surveys: dict[str, tuple[list[str], int]] = {}
        self._central: str | None = None
        self._candidates: dict[str, int] = {}
        self._repeated: tuple[str, dict[str, Any]] = ("", {})
        self._repeats = 0
        self._group_term = 0
        self._ranked: list[str] = []
        """The candidates behind the current leader, best first."""
        self._replaces: str | None = None
        self._leader: str | None = None
        self._watch = Watch(options)

    def _send_repeatedly(self, kind: str, **fields: Any) -> None:
        self._repeated, self._repeats = (kind, fields), self.options.checks
        self.repeat()

    def repeat(self) -> None:
        kind, fields = self._repeated
        if kind == "explore":
            self.send(EVERYONE, kind, known=sorted(self._sensors | self._neighbours))
        else:
            self.send(GATEWAYS, kind, **fields)
        self._repeats -= 1
        if self._repeats:
            self.after(self.options.wait / (self.options.checks + 1), "repeat")

    # Exploration

    def start(self) -> None:
        self._send_repeatedly("explore")
        self.after(self.options.wait, "initialize")

    def on_explore(self, gateway: str, known: list[str]) -> None:
        self._neighbours.add(gateway)
        if self.name not in known:
            self.send(GATEWAYS, "gateway_here")

    def on_gateway_here(self, gateway: str) -> None:
        self._neighbours.add(gateway)

    def on_sensor_here(self, sensor: str) -> None:
        self._sensors.add(sensor)

    # Initialization

    def initialize(self) -> None:
        if not self._neighbours:
            self.stay_on()
            return
        self.phase = "initialization"
        self._surveys[self.name] = sorted(self._sensors), len(self._neighbours)
        self._send_repeatedly(
            "survey", sensors=sorted(self._sensors), gateways=sorted(self._neighbours)
        )
        self.after(self.options.wait, "find_central")

    def on_survey(self, gateway: str, sensors: list[str], gateways: list[str]) -> None:
        self._neighbours.add(gateway)
        self._surveys[gateway] = sensors, len(gateways)

    def find_central(self) -> None:
        if self.phase != "initialization":
            return
        self.phase = "election"
        self.after(self.options.wait, "stay_on")
        area = sorted(self._surveys, key=by_number)
        if len(area) < 2 or max(area, key=lambda name: self._surveys[name][1]) != self.name:
            return
        counts = {name: len(self._surveys[name][0]) for name in area}
        concerned = {
            name: self._surveys[name][0]
            for name in sorted(area, key=lambda name: -counts[name])
            if deviation(counts[name], [counts[other] for other in area if other != name])
            <= self.options.deviation
        }
        if len(concerned) < 2:
            concerned = {}
        aborted = [name for name in area if name not in concerned]
        self._send_repeatedly("start_election", concerned=concerned, aborted=aborted)
        self.on_start_election(self.name, concerned, aborted)
        if concerned:
            # With no candidate at all, the largest stays on: somebody has to.
            self._candidates.setdefault(next(iter(concerned)), 0)
            self.after(self.options.wait, "rank")

    # Election

    def on_start_election(
        self, central: str, concerned: dict[str, list[str]], aborted: list[str]
    ) -> None:
        if self.phase == ELECTED or self._central not in (None, central):
            return
        if self.name in aborted:
            self.stay_on()
        elif self.name in concerned:
            self.phase, self._central = "election", central
            self.after(2 * self.options.wait, "stay_on")
            kept = len(after_conceding(self.name, concerned))
            if kept > self.options.candidacy:
                self.send(GATEWAYS, "candidacy", central=central, kept=kept)
                self.on_candidacy(self.name, central, kept)

    def on_candidacy(self, gateway: str, central: str, kept: int) -> None:
        if central == self.name:
            self._candidates[gateway] = kept

    def rank(self) -> None:
        ranked = sorted(self._candidates, key=lambda g: (-self._candidates[g], by_number(g)))
        self._send_repeatedly("elected_list", ranked=ranked)
        self.on_elected_list(self.name, ranked)

    def on_elected_list(self, central: str, ranked: list[str]) -> None:
        if self.phase != "election" or central != self._central:
            return
        self.phase = ELECTED
        self.cancel("stay_on")
        if ranked[0] == self.name:
            self._ranked = ranked[1:]
            self._lead()

    def stay_on(self) -> None:
        """Lead alone: no neighbour, aborted, out of every central's range, or the central died."""
        self.cancel("stay_on")
        self._lead()

    # Failure tolerance

    def _lead(self) -> None:
        self.awake, self.phase = True, ELECTED
        self._group_term += 1
        self.announce()
        self.report_status()

    def announce(self) -> None:
        self.send(
            EVERYONE,
            "elected",
            replaces=self._replaces,
            central=self._central,
            term=self._group_term,
        )
        self.after(self.options.beacon, "announce")

    def on_elected(
        self, gateway: str, replaces: str | None, central: str | None, term: int
    ) -> None:
        if central is None or central != self._central or term <= self._group_term:
            return
        if self.awake:
            self.awake, self._group_term = False, term
            self.cancel("announce")
            self.cancel("report_status")

    def report_status(self) -> None:
        if vice := next((name for name in self._ranked if name in self._neighbours), None):
            rest = [name for name in self._ranked if name != vice]
            self.send(GATEWAYS, "status", vice=vice, rest=rest, term=self._group_term)
            self.after(self.options.heartbeat, "report_status")

    def on_check(self, vice: str, leader: str) -> None:
        if leader == self.name and self.awake:
            self.report_status()

    def on_status(self, leader: str, vice: str, rest: list[str], term: int) -> None:
        if vice != self.name or self.awake or term < self._group_term:
            return
        self._leader, self._ranked, self._group_term = leader, rest, term
        self._watch.restart(self.now)
        self.after(self._watch.due - self.now, "check")

    def check(self) -> None:
        if self.awake:
            return
        if self._watch.check(self.now):
            self.send(GATEWAYS, "check", leader=self._leader)
            self.after(self._watch.due - self.now, "check")
        else:
            self._take_over()

    def on_down(self, witness: str, gateway: str) -> None:
        if gateway == self._leader and not self.awake:
            self._take_over()

    def _take_over(self) -> None:
        self._replaces, self._leader = self._leader, None
        self.cancel("check")
        self._lead()
