"""The shell commands that a Mininet script gives its nodes, which a lab gives again."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


@dataclass
class Command:
    host: str | None
    """None for the namespace of the switches, which was the machine's own under Mininet."""
    text: str
    place: str
    """The script's `file:line`."""
    is_mininets: bool = False
    """Whether Mininet wrote it, for a call such as `setIP`."""
    is_after_start: bool = False
    """Whether the switches had been started."""


class Neighbour(NamedTuple):
    """A script's host on the brokers' switches. The cluster is reached by the routes to it."""

    host: str
    interface: str
    address: str


@dataclass
class Script:
    """What a topology holds of a script whose hosts keep their own addresses and routes."""

    folder: Path
    hosts: list[str]
    commands: list[Command]
    """Empty if they would only give interfaces their addresses."""
    has_ipv6: bool
    neighbour: Neighbour | None = None
