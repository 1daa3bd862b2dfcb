"""What a fault is aimed at: checked before a run, and resolved when the fault fires."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from brokerlab.formats.documents import suggestion
from brokerlab.formats.errors import BrokerlabError
from brokerlab.testbed.components.controllers import Controllers
from brokerlab.testbed.components.settings import Cluster
from brokerlab.testbed.field_log import FieldLog
from brokerlab.topologies.sensor_field import layout_of
from brokerlab.topologies.topology import Role, Topology

if TYPE_CHECKING:
    from brokerlab.testbed.lab import Lab


class NoTarget(BrokerlabError):
    """A well-formed target stood for nothing when its fault fired."""

    exit_code = 1


@dataclass(frozen=True)
class Selector:
    """A target written `word` or `word:node`, whose meaning depends on the moment."""

    takes: tuple[Role, ...]
    """The roles that its node may have. Empty, if it takes none."""
    yields: str
    resolve: Callable[["Lab", str], str | None]
    needs: str = ""
    possible: Callable[[Topology, Cluster], bool] = lambda topology, cluster: True


SELECTORS = {
    "broker-of": Selector(
        ("client", "gateway"),
        "broker",
        lambda lab, host: lab.front.broker_of(host),
        "a cluster",
        lambda topology, cluster: cluster.mode != "none",
    ),
    "listener-of": Selector(
        ("broker",),
        "listener",
        lambda lab, broker: f"listener-of:{broker}",
        "listeners: `mode: sdc`, two brokers or more, and `replication: mirror` or `forward`",
        lambda topology, cluster: cluster.has_listeners(topology),
    ),
    "active-controller": Selector(
        (),
        "controller",
        lambda lab, _: lab.part(Controllers).active(),
        "`mode: sdc`",
        lambda topology, cluster: cluster.mode == "sdc",
    ),
    "leader-of": Selector(
        ("sensor", "shared-sensor"),
        "gateway",
        lambda lab, sensor: FieldLog(lab.journal.seen).trace().leaders().get(sensor),
        "a sensor field",
        lambda topology, cluster: bool(layout_of(topology)),
    ),
    "busiest-leader": Selector(
        (),
        "gateway",
        lambda lab, _: FieldLog(lab.journal.seen).trace().busiest_leader(),
        "a sensor field",
        lambda topology, cluster: bool(layout_of(topology)),
    ),
}


def tidy(target: str) -> str:
    return "".join(target.lower().split())


def nature(target: str, topology: Topology, cluster: Cluster) -> str:
    """A node's role, or link, group, listener or controller; or else ValueError."""
    target = tidy(target)
    word, _, node = target.partition(":")
    controllers = cluster.controller_names(topology) if cluster.mode == "sdc" else []
    if "," in target:
        for member in target.split(","):
            if nature(member, topology, cluster) in ("link", "listener", "controller"):
                raise ValueError(f"a group holds nodes, and {member} is not one")
        return "group"
    if selector := SELECTORS.get(word):
        if not selector.possible(topology, cluster):
            raise ValueError(f"`{word}` needs {selector.needs}")
        nodes = topology.named(*selector.takes)
        if selector.takes and node not in nodes:
            hint = suggestion(node, nodes) if nodes else "this topology has none"
            raise ValueError(f"`{word}:` takes a {selector.takes[0]}, not {node!r}; {hint}")
        if node and not selector.takes:
            raise ValueError(f"`{word}` takes no node")
        return selector.yields
    if target in topology.graph:
        return topology.role(target)
    if topology.link(target):
        return "link"
    if target in controllers:
        return "controller"
    links = [link.name for link in topology.links]
    hint = suggestion(word, [*topology.graph, *controllers, *links, *SELECTORS])
    raise ValueError(f"no node or link is named {target!r}; {hint}")


def resolve(target: str, lab: "Lab") -> str:
    """The name of the node, link, listener or controller that a checked target stands for now."""
    target = tidy(target)
    word, _, node = target.partition(":")
    if "," in target:
        return ",".join(resolve(member, lab) for member in target.split(","))
    if link := lab.topology.link(target):
        return link.name
    if found := SELECTORS[word].resolve(lab, node) if word in SELECTORS else target:
        return found
    raise NoTarget(f"the target {target} stood for nothing when its fault fired")
