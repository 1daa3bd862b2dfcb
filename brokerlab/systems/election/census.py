"""Sorts a field's nodes by their state, with the map that no node has."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from typing import Any

from brokerlab.topologies.radio import Radio


@dataclass
class Census:
    awake: list[str] = field(default_factory=list)
    """Live gateways that are awake."""
    unreachable: list[str] = field(default_factory=list)
    """Live sensors with no live gateway in range."""
    orphans: list[str] = field(default_factory=list)
    """Live sensors with a live gateway in range, and no leader alive, awake and in range."""
    misled: list[str] = field(default_factory=list)
    """Live sensors that follow a gateway which is dead, asleep or out of range."""
    spare: list[str] = field(default_factory=list)
    """Awake gateways that are not the only awake one in range of any live sensor."""


def take_census(radio: Radio, states: Mapping[str, Mapping[str, Any]], dead: Set[str]) -> Census:
    census = Census()
    live = [site for site in radio.sites.values() if site.name not in dead]
    census.awake = [
        site.name
        for site in live
        if site.kind == "gateway" and states.get(site.name, {}).get("awake")
    ]
    awake, needed = set(census.awake), set()
    for sensor in (site.name for site in live if site.kind == "sensor"):
        near = [gateway for gateway in radio.around(sensor, "gateway") if gateway not in dead]
        serving = awake.intersection(near)
        leader = states.get(sensor, {}).get("leader")
        if len(serving) == 1:
            needed |= serving
        if leader is not None and leader not in serving:
            census.misled.append(sensor)
        if not near:
            census.unreachable.append(sensor)
        elif leader not in serving:
            census.orphans.append(sensor)
    census.spare = [gateway for gateway in census.awake if gateway not in needed]
    return census
