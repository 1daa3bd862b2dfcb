"""The `coverage` profile, as the engines see it."""

from random import Random

from brokerlab.systems.election.algorithms.base import Gateway, Sensor
from brokerlab.systems.election.algorithms.coverage.gateway import CoverageGateway
from brokerlab.systems.election.algorithms.coverage.options import Options
from brokerlab.systems.election.algorithms.coverage.sensor import CoverageSensor


class Coverage(Options):
    def sensor(self, name: str, random: Random) -> Sensor:
        return CoverageSensor(name, random, self)

    def gateway(self, name: str, random: Random) -> Gateway:
        return CoverageGateway(name, random, self)
