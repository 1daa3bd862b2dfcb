"""What a fault is aimed at: checked before a run, and resolved when the fault fires."""

from collections.abc import Sequence

from brokerlab.formats.documents import suggestion
from brokerlab.formats.errors import BrokerlabError
from brokerlab.testbed.cluster import Cluster
from brokerlab.testbed.components.component import Frontend
from brokerlab.testbed.components.controllers import Controllers
from brokerlab.testbed.context import Context
from brokerlab.testbed.extension import Extension, Selector
from brokerlab.topologies.topology import Topology


class NoTarget(BrokerlabError):
    """A well-formed target matched nothing when its fault fired."""

    exit_code = 1


_SELECTORS = {
    "broker-of": Selector(
        ("client", "gateway", "server"),
        "broker",
        lambda context, host: context.component(Frontend).broker_of(host),
        "a cluster",
        lambda topology, cluster: cluster.has_brokers,
    ),
    "listener-of": Selector(
        ("broker",),
        "listener",
        lambda context, broker: f"listener-of:{broker}",
        "listeners: `mode: sdc`, two brokers or more, and `replication: mirror` or `forward`",
        lambda topology, cluster: cluster.has_listeners(topology),
    ),
    "active-controller": Selector(
        (),
        "controller",
        lambda context, _: context.component(Controllers).active(),
        "`mode: sdc`",
        lambda topology, cluster: cluster.behaviour.has_virtual_ip,
    ),
}


def _selectors(extensions: Sequence[Extension]) -> dict[str, Selector]:
    selectors = dict(_SELECTORS)
    for extension in extensions:
        selectors.update(extension.selectors)
    return selectors


def tidy(target: str) -> str:
    return "".join(target.lower().split())


def kind_of(
    target: str, topology: Topology, cluster: Cluster, extensions: Sequence[Extension] = ()
) -> str:
    """A node's role, or else link, group, listener or controller. Raises ValueError."""
    target, selectors, mode = tidy(target), _selectors(extensions), cluster.behaviour
    word, _, node = target.partition(":")
    controllers = mode.controller_names(topology) if mode.has_virtual_ip else []
    if "," in target:
        for member in target.split(","):
            if kind_of(member, topology, cluster, extensions) in ("link", "listener", "controller"):
                raise ValueError(f"a group holds nodes, and {member} is not one")
        return "group"
    if target in topology.graph:
        return topology.role(target)
    if selector := selectors.get(word):
        if not selector.possible(topology, cluster):
            raise ValueError(f"`{word}` needs {selector.needs}")
        nodes = topology.named(*selector.takes)
        if selector.takes and node not in nodes:
            hint = suggestion(node, nodes) if nodes else "this topology has none"
            raise ValueError(f"`{word}:` takes a {selector.takes[0]}, not {node!r}; {hint}")
        if node and not selector.takes:
            raise ValueError(f"`{word}` takes no node")
        return selector.yields
    if topology.link(target):
        return "link"
    if target in controllers:
        return "controller"
    links = [link.name for link in topology.links]
    hint = suggestion(word, [*topology.graph, *controllers, *links, *selectors])
    raise ValueError(f"no node or link is named {target!r}; {hint}")


def resolve(target: str, context: Context, extensions: Sequence[Extension] = ()) -> str:
    """The name of the node, link, listener or controller that a checked target matches now."""
    target = tidy(target)
    word, _, node = target.partition(":")
    if "," in target:
        return ",".join(resolve(member, context, extensions) for member in target.split(","))
    if link := context.topology.link(target):
        return link.name
    if target in context.topology.graph or not (selector := _selectors(extensions).get(word)):
        return target
    if found := selector.resolve(context, node):
        return found
    raise NoTarget(f"the target {target} matched nothing when its fault fired")
