"""LEACH (Heinzelman, Chandrakasan and Balakrishnan, 2000): sensors take turns as cluster heads.

The gateways are its base stations. A round has four steps of `wait` each (the base stations'
beacons, the heads' advertisements, joining, and the schedules), and then frames of data.
"""

import math
from random import Random
from typing import ClassVar

from brokerlab.nodes.node import Duration
from brokerlab.systems.election.algorithms.base import SENSORS, Algorithm, Gateway, Sensor

_STEPS = 4
_ROUNDING = 1e-9
"""The threshold of a cycle's last round is 1, and must not fall short of it."""


class Leach(Algorithm):
    heads: float = 0.05
    """P: the share of sensors that are cluster heads in a round."""
    round: Duration = 20
    frames: int = 20
    """In a round. Each has a slot for every member of a cluster, and one for its head."""
    wait: Duration = 0.1

    carries_readings: ClassVar = True

    def __init__(self, **options: object) -> None:
        super().__init__(**options)
        if not 0.001 <= self.heads <= 1:
            raise ValueError("`heads` should be from 0.001 to 1")
        if not (self.wait >= 0.01 and self.frames >= 1 and self.frame_s >= 0.01):
            raise ValueError(
                f"a `round` holds {_STEPS} times `wait` and its `frames`, each of at least 10ms"
            )

    @property
    def frame_s(self) -> float:
        return (self.round - _STEPS * self.wait) / self.frames

    @property
    def cycle(self) -> int:
        """The rounds in which each sensor is a head once."""
        return round(1 / self.heads)

    def threshold(self, number: int) -> float:
        """T(n) in that round, for a sensor that has not yet been a head in the present cycle."""
        return self.heads / (1 - self.heads * (number % self.cycle))

    def next_round(self, now: float) -> int:
        """Nodes share a clock, as in the paper, so one that starts late finds its place."""
        return math.ceil(now / self.round)

    def sensor(self, name: str, random: Random) -> Sensor:
        return LeachSensor(name, random, self)

    def gateway(self, name: str, random: Random) -> Gateway:
        return BaseStation(name, random, self)


class BaseStation(Gateway):
    options: Leach
    awake = True

    def start(self) -> None:
        self.send(SENSORS, "beacon")
        next_round = self.options.next_round(self.now + self.options.wait)
        self.after(next_round * self.options.round - self.now, "start")

    def on_data(self, sensor: str, readings: int, **_: object) -> None:
        self.readings_delivered += readings


class LeachSensor(Sensor):
    """Its `leader` is its nearest base station, and `head` its cluster's head in this round."""

    options: Leach

    def __init__(self, name: str, random: Random, options: Leach) -> None:
        super().__init__(name, random, options)
        self.head: str | None = None
        self._round = 0
        self._led_in_cycle: int | None = None
        self._stations: dict[str, float] = {}
        """When each was last heard."""
        self._advertisers: list[str] = []
        self._members: list[str] = []
        self._slot_s = 0.0
        """When it sends, from the start of a frame."""
        self._frame = 0
        self._own = self._gathered = self._size = 0

    def start(self) -> None:
        self._round = self.options.next_round(self.now)
        self._at_step(1, "elect")

    def _at_step(self, step: float, method: str, and_s: float = 0) -> None:
        options = self.options
        self.timers[method] = self._round * options.round + step * options.wait + and_s

    def on_beacon(self, station: str) -> None:
        self._stations[station] = self.now
        self._choose_station()

    def _choose_station(self) -> None:
        since = self.now - 1.5 * self.options.round
        heard = [name for name, at in self._stations.items() if at > since]
        self.follow(min(heard, key=self.distance_to, default=None))

    # Set-up

    def elect(self) -> None:
        self._choose_station()
        cycle = self._round // self.options.cycle
        may_lead = self.leader and self._led_in_cycle != cycle
        self.head, self._members, self._frame = None, [], 0
        if may_lead and self.random.random() < self.options.threshold(self._round) + _ROUNDING:
            self.head, self._led_in_cycle = self.name, cycle
            self.send(SENSORS, "advert")
            self._at_step(3, "schedule")
        self._at_step(2, "join")

    def on_advert(self, head: str) -> None:
        self._advertisers.append(head)

    def join(self) -> None:
        """The strongest advertisement is the nearest head's."""
        if not self.head and self._advertisers:
            self.head = min(self._advertisers, key=self.distance_to)
            self.send(self.head, "join")
        self._advertisers, self._slot_s = [], 0
        self._at_step(_STEPS, "begin_frames")

    def on_join(self, member: str) -> None:
        self._members.append(member)

    def schedule(self) -> None:
        for slot, member in enumerate(self._members):
            self.send(member, "slot", slot=slot, of=len(self._members) + 1)
        self._slot_s = self.options.frame_s * len(self._members) / (len(self._members) + 1)

    def on_slot(self, head: str, slot: int, of: int) -> None:
        if head == self.head:
            self._slot_s = self.options.frame_s * slot / of

    # Steady state

    def take_reading(self, size: int) -> None:
        self._own, self._size = self._own + 1, size

    def begin_frames(self) -> None:
        self._at_step(_STEPS, "use_slot", self._slot_s)

    def on_data(self, member: str, readings: int, **_: object) -> None:
        self._gathered += readings

    def use_slot(self) -> None:
        own, gathered = self._own, self._gathered
        if self.head == self.name:
            if self.leader and own + gathered:
                self.fuse((own + gathered) * self._size)
                self.send_padded(self.leader, "data", self._size, readings=own + gathered)
        elif own and (to := self.head or self.leader):
            self.send_padded(to, "data", own * self._size, readings=own)
        self._own = self._gathered = 0
        self._frame += 1
        if self._frame < self.options.frames:
            self._at_step(_STEPS, "use_slot", self._frame * self.options.frame_s + self._slot_s)
        else:
            self._round = max(
                self._round + 1, self.options.next_round(self.now - self.options.wait)
            )
            self._at_step(1, "elect")
