"""What a Mininet script was seen to build, as plain data and under the script's own names."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from brokerlab.topologies.commands import Command

MADE_UP_MAC = "02:6d:6e"
"""How those addresses begin that Mininet would draw at random."""


@dataclass
class Host:
    name: str
    cpu: float | None = None
    """Its share of all the machine's processors."""


@dataclass
class Switch:
    name: str
    dpid: int | None
    has_controller: bool
    is_standalone: bool
    """Whether it learns addresses by itself while it has no controller."""
    has_stp: bool


@dataclass
class Port:
    node: str
    number: int
    interface: str
    mac: str | None


@dataclass
class Cable:
    ports: tuple[Port, Port]
    options: dict[str, Any]
    """TCLink's arguments."""


@dataclass
class Notes:
    """What the lab does not do as the script says."""

    places: dict[str, list[str]] = field(default_factory=dict)
    """For each remark, the places that it is about, each written `file:line`."""

    def add(self, remark: str, place: str = "") -> None:
        places = self.places.setdefault(remark, [])
        if place and place not in places:
            places.append(place)

    def warnings(self) -> list[str]:
        return [
            f"{_listed(places)}: {remark}" if places else remark
            for remark, places in self.places.items()
        ]


def _listed(places: list[str]) -> str:
    file = places[0].partition(":")[0]
    return ", ".join([places[0], *(place.removeprefix(f"{file}:") for place in places[1:])])


@dataclass
class Recording:
    folder: Path
    """Where its commands run."""
    hosts: list[Host]
    switches: list[Switch]
    cables: list[Cable]
    commands: list[Command]
    unused_options: set[str]
    notes: Notes
