"""A field's `energy` settings, as both engines use them."""

import math
from collections.abc import Mapping

from brokerlab.systems.election.algorithms.meter import RadioModel
from brokerlab.systems.election.events import BatteriesRead
from brokerlab.topologies.energy import Energy
from brokerlab.topologies.radio import Radio


def radio_model(energy: Energy) -> RadioModel:
    return RadioModel(energy.electronics, energy.amplifier, energy.multipath, energy.aggregation)


def capacities(energy: Energy, radio: Radio) -> dict[str, float]:
    """Each node's full battery. Infinite for one on the mains."""
    own = math.inf if energy.gateway_battery == "mains" else energy.gateway_battery
    by_kind = {"sensor": energy.battery, "gateway": own or energy.battery}
    return {site.name: by_kind[site.kind] for site in radio.sites.values()}


def levels(left_j: Mapping[str, float], readings_delivered: int | None = None) -> BatteriesRead:
    return BatteriesRead({n: j for n, j in left_j.items() if j < math.inf}, readings_delivered)
