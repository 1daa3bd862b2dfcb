"""What a fault is aimed at: checked before a run, and resolved when the fault fires."""

from collections.abc import Collection, Sequence

from brokerlab.formats.documents import suggestion
from brokerlab.formats.errors import BrokerlabError
from brokerlab.testbed.cluster import Cluster
from brokerlab.testbed.components.component import Frontend
from brokerlab.testbed.components.controllers import Controllers
from brokerlab.testbed.context import Context
from brokerlab.testbed.extension import Extension, Selector
from brokerlab.topologies.topology import Topology, hosts_apart, side_of

COMMAND = "command:"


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
    target: str,
    topology: Topology,
    cluster: Cluster,
    extensions: Sequence[Extension] = (),
    commands: Collection[str] = (),
) -> str:
    """A node's role, or else link, group, listener, controller or command. Raises ValueError."""
    target, selectors, mode = tidy(target), _selectors(extensions), cluster.behaviour
    word, _, node = target.partition(":")
    controllers = mode.controller_names(topology) if mode.has_virtual_ip else []
    if "," in target:
        for member in target.split(","):
            _check_node(member, topology, cluster, extensions)
        return "group"
    if target in topology.graph:
        return topology.role(target)
    if target.startswith(COMMAND):
        if target not in commands:
            hint = suggestion(target, commands) if commands else "give the command a `name`"
            raise ValueError(f"no command is named {node!r}; {hint}")
        return "command"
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
    words = [name for name, each in selectors.items() if each.possible(topology, cluster)]
    known = dict.fromkeys([*topology.graph, *controllers, *links, *words, *commands])
    hint = suggestion(word, known)
    raise ValueError(f"no node or link is named {target!r}; {hint}")


def _check_node(
    name: str, topology: Topology, cluster: Cluster, extensions: Sequence[Extension]
) -> None:
    others = "link", "listener", "controller"
    if name.startswith(COMMAND) or kind_of(name, topology, cluster, extensions) in others:
        raise ValueError(f"a group holds nodes, and {name} is not one")


def check_apart(
    target: str, apart: str, topology: Topology, cluster: Cluster, extensions: Sequence[Extension]
) -> None:
    """Raise ValueError unless a partition's `from` names hosts that its target does not."""
    group, others = tidy(target).split(","), tidy(apart).split(",")
    for name in others:
        _check_node(name, topology, cluster, extensions)
    if all(name in topology.graph for name in (*group, *others)):
        near, far = hosts_apart(topology.graph, group, others)
        if not (near and far):
            raise ValueError(f"{apart if near else target} has no host on its own side of the cut")
        for host in (*near, *far):
            if not topology.addresses(host):
                raise ValueError(f"{host} has no address to tell its packets by; use `blackhole`")


def hosts_named(group: str, topology: Topology) -> set[str]:
    """The names in a group, and the hosts of the switches among them. Selectors stay as written."""
    names = set(tidy(group).split(","))
    return names | side_of(topology.graph, names & set(topology.graph))


def has_broker(sides: Sequence[set[str]], topology: Topology) -> bool:
    """Whether a broker or a proxy is on any of these sides of a partition."""
    relays = topology.named("broker", "proxy")
    return any(name in relays or name.startswith("broker-of:") for side in sides for name in side)


def depends_on_the_moment(target: str, extensions: Sequence[Extension] = ()) -> bool:
    """Whether it is a selector that may match another target each time, or none."""
    word = target.partition(":")[0]
    return word != "listener-of" and word in _selectors(extensions)


def candidates(
    topology: Topology, cluster: Cluster, extensions: Sequence[Extension] = ()
) -> list[str]:
    """Every node, link, controller and selector that such a lab may have."""
    names = [*topology.graph, *(link.name for link in topology.links)]
    names += cluster.behaviour.controller_names(topology)
    for word, selector in _selectors(extensions).items():
        nodes = topology.named(*selector.takes)
        names += [f"{word}:{node}" for node in nodes] if selector.takes else [word]
    return names


def resolve(target: str, context: Context, extensions: Sequence[Extension] = ()) -> str:
    """The name of the node, link or program that a checked target matches now."""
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
