"""The `keepalived` profile: the conventional rival, in which VRRP moves one address about.

keepalived decides, and ARP steers the readings. These nodes only record who is master, in
the form that every other profile does, so that the same checkers and targets apply.
"""

from random import Random

from brokerlab.nodes.node import Duration
from brokerlab.systems.election.algorithms.base import SENSORS, Algorithm, Gateway, Sensor

ANNOUNCE_S = 0.5


class Keepalived(Algorithm):
    heartbeat: Duration = 0.2
    """The time between adverts. VRRP takes over after three are missed."""

    def __init__(self, **options: object) -> None:
        super().__init__(**options)
        if not 0.01 <= self.heartbeat <= 40 or round(self.heartbeat * 100, 6) % 1:
            raise ValueError("VRRP's `heartbeat` is from 10ms to 40s, in steps of 10ms")

    def sensor(self, name: str, random: Random) -> Sensor:
        return VrrpSensor(name, random)

    def gateway(self, name: str, random: Random) -> Gateway:
        return VrrpGateway(name, random)


class VrrpSensor(Sensor):
    def on_master(self, gateway: str) -> None:
        self.follow(gateway)


class VrrpGateway(Gateway):
    def on_role(self, keepalived: str, master: bool) -> None:
        self.awake = master
        self.announce()

    def announce(self) -> None:
        if self.awake:
            self.send(SENSORS, "master")
            self.after(ANNOUNCE_S, "announce")
