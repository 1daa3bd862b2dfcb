"""An SDN testbed for message brokers and sensor networks.

These names are the public API. They load on first use, since the controller, the listener and
the sensor agents import this package too, and need none of them.
"""

import importlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from brokerlab.controller_apps.virtual_ip.policies import Policy
    from brokerlab.election.machine import Algorithm, Duration, Gateway, Sensor
    from brokerlab.formats.errors import BrokerlabError
    from brokerlab.testbed.field import Field
    from brokerlab.testbed.lab import Lab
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
    "Sensor",
    "fat_tree",
    "from_mininet",
    "ring",
    "sensor_field",
    "star",
    "two_switch",
]

_HOMES = {
    **dict.fromkeys(("Algorithm", "Duration", "Gateway", "Sensor"), "election.machine"),
    "Field": "testbed.field",
    "BrokerlabError": "formats.errors",
    "Lab": "testbed.lab",
    "Policy": "controller_apps.virtual_ip.policies",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'brokerlab' has no attribute {name!r}")
    home = _HOMES.get(name, "topologies.kinds")
    return getattr(importlib.import_module(f"brokerlab.{home}"), name)
