"""The public `Lab`: the testbed's, with what every system adds to it."""

from collections.abc import Sequence

from brokerlab.systems.table import EXTENSIONS
from brokerlab.testbed import lab
from brokerlab.testbed.extension import Extension
from brokerlab.topologies.topology import Topology


class Lab(lab.Lab):
    __doc__ = lab.Lab.__doc__

    def default_extensions(self, topology: Topology) -> Sequence[Extension]:
        return EXTENSIONS
