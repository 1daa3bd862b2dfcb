"""The footprint ledger as a system."""

from brokerlab.systems.footprint.checker import FootprintChecker
from brokerlab.systems.footprint.report import FootprintReport
from brokerlab.systems.footprint.section import Footprint
from brokerlab.systems.system import System

FOOTPRINT = System(Footprint, FootprintChecker(), FootprintReport())
