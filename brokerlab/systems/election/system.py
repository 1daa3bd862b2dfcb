"""The election as a system."""

from brokerlab.systems.election.checker import ElectionChecker
from brokerlab.systems.election.report import ElectionReport
from brokerlab.systems.election.section import Election
from brokerlab.systems.system import System

ELECTION = System(Election, ElectionChecker(), ElectionReport())
