"""The `coverage` profile, as the engines see it."""

from random import Random

from brokerlab.election.coverage.gateway import CoverageGateway
from brokerlab.election.coverage.options import Options
from brokerlab.election.coverage.sensor import CoverageSensor
from brokerlab.election.machine import Gateway, Sensor


class Coverage(Options):
    def sensor(self, name: str, random: Random) -> Sensor:
        return CoverageSensor(name, random, self)

    def gateway(self, name: str, random: Random) -> Gateway:
        return CoverageGateway(name, random, self)
