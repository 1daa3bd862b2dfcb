"""An SDN testbed for message brokers and sensor networks.

These names are the public API. They load on first use, since the controller, the listener and
the sensor agents import this package too, and need none of them.
"""

import importlib
import sys

from brokerlab import compiled

sys.meta_path.insert(0, compiled.Finder)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from brokerlab.api import Lab
    from brokerlab.controller_apps.virtual_ip.policies import Policy
    from brokerlab.experiments.notebook import run, sweep
    from brokerlab.formats.errors import BrokerlabError
    from brokerlab.nodes.node import Duration
    from brokerlab.systems.election.algorithms.base import Algorithm, Gateway, Sensor
    from brokerlab.systems.election.lab.field import Field
    from brokerlab.systems.scheduling.scheduler import Scheduler
    from brokerlab.topologies.kinds import (
        fat_tree,
        from_mininet,
        ring,
        sensor_field,
        star,
        two_switch,
    )

__all__ = [
    "Algorithm",
    "BrokerlabError",
    "Duration",
    "Field",
    "Gateway",
    "Lab",
    "Policy",
    "Scheduler",
    "Sensor",
    "fat_tree",
    "from_mininet",
    "ring",
    "run",
    "sensor_field",
    "star",
    "sweep",
    "two_switch",
]

_HOMES = {
    **dict.fromkeys(("Algorithm", "Gateway", "Sensor"), "systems.election.algorithms.base"),
    **dict.fromkeys(("run", "sweep"), "experiments.notebook"),
    "Duration": "nodes.node",
    "Field": "systems.election.lab.field",
    "BrokerlabError": "formats.errors",
    "Lab": "api",
    "Policy": "controller_apps.virtual_ip.policies",
    "Scheduler": "systems.scheduling.scheduler",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'brokerlab' has no attribute {name!r}")
    home = _HOMES.get(name, "topologies.kinds")
    return getattr(importlib.import_module(f"brokerlab.{home}"), name)
