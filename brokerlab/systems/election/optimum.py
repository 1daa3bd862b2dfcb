"""The fewest gateways that could lead a field, from an exact solver with the whole map."""

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

from brokerlab.topologies.radio import Radio


def smallest_cover(radio: Radio) -> int:
    """How few gateways have every reachable sensor in range."""
    sites = radio.sites.values()
    gateways = [site.name for site in sites if site.kind == "gateway"]
    heard = {
        frozenset(radio.around(site.name, "gateway")) for site in sites if site.kind == "sensor"
    }
    rows = sorted([gateway in near for gateway in gateways] for near in heard if near)
    if not rows:
        return 0
    solution = milp(
        np.ones(len(gateways)),
        constraints=LinearConstraint(np.array(rows, float), lb=1),
        integrality=1,
        bounds=Bounds(0, 1),
        options={"mip_rel_gap": 0},
    )
    return round(float(solution.fun))
