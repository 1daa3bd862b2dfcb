"""What a lab takes beside its topology and cluster: top-level keys of a scenario."""

from pydantic import Field

from brokerlab.formats.controller_config import AppFile, Port
from brokerlab.formats.documents import Misplaced, Model, suggestion
from brokerlab.topologies.topology import Link, Topology

MAX_CAPTURES = 32


class Extras(Model):
    apps: tuple[AppFile, ...] = ()
    """Python files of Ryu or os-ken apps."""
    reach: tuple[Port, ...] = Field(default=(), max_length=16)
    """TCP ports of the machine's loopback that clients find on their own."""
    capture: tuple[str, ...] = ()
    """Links, or nodes for all their links, whose packets are saved."""

    def captured(self, topology: Topology) -> list[Link]:
        links: dict[Link, None] = {}
        for index, written in enumerate(self.capture):
            name = written.lower()
            if name not in topology.graph and not topology.link(name):
                hint = suggestion(name, [*(link.name for link in topology.links), *topology.graph])
                raise Misplaced(("capture", index), f"no link or node is named {name!r}; {hint}")
            links |= dict.fromkeys(topology.links_in(name))
        if len(links) > MAX_CAPTURES:
            raise Misplaced(("capture",), f"{len(links)} links; the limit is {MAX_CAPTURES}")
        return list(links)
