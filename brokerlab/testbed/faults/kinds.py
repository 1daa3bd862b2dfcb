"""The kinds of fault: what each can hit, how it is applied, and how it is undone."""

import signal
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from brokerlab.formats.documents import Misplaced, suggestion
from brokerlab.testbed.cluster import Cluster
from brokerlab.testbed.components.controllers import VirtualIp
from brokerlab.testbed.context import Context
from brokerlab.testbed.extension import Extension, Undo
from brokerlab.testbed.faults import targets
from brokerlab.topologies.topology import Shaping, Topology, crossing, side_of

_NODES = ("broker", "client", "gateway", "sensor", "server", "proxy", "switch", "plain-switch")
_LINKED = (*_NODES, "link")
_PROGRAMS = ("broker", "gateway", "sensor", "server", "proxy", "listener", "controller")


@dataclass(frozen=True)
class Kind:
    hits: tuple[str, ...]
    apply: Callable[..., Undo]
    """Takes the context and the target, and a Shaping too if it `shapes`."""
    needs_virtual_ip: bool = False
    shapes: bool = False
    stacks: bool = False
    """Whether each is undone by itself. A program has one state, which the last heal restores."""


def _link_down(context: Context, target: str) -> Undo:
    links = context.network.links
    links.cut(links.cables(target), 1)
    return lambda: links.cut(links.cables(target), -1)


def _blackhole(context: Context, target: str) -> Undo:
    links = context.network.links
    links.silence(links.cables(target), 1)
    return lambda: links.silence(links.cables(target), -1)


def _degrade(context: Context, target: str, shaping: Shaping) -> Undo:
    return context.network.links.shape(context.topology.links_in(target), shaping)


def _partition(context: Context, target: str) -> Undo:
    topology, group = context.topology, target.split(",")
    links = [topology.graph.edges[edge]["link"] for edge in crossing(topology.graph, group)]
    hosts = side_of(topology.graph, group) & set(topology.hosts)
    addresses = [address for host in hosts for address in topology.addresses(host)]
    return context.network.links.partition(links, addresses)


def _kill(context: Context, target: str) -> Undo:
    if target in context.topology.switches:
        return context.network.stop_switch(target)
    return end_programs(context, target, signal.SIGKILL)


def end_programs(context: Context, target: str, number: int) -> Undo:
    """Send a target's programs a signal that ends them. Returns what starts them again."""
    for process in context.processes[target]:
        process.signal(number)

    def restart() -> None:
        for process in context.processes[target]:
            process.kill()
            process.start()

    return restart


def _freeze(context: Context, target: str) -> Undo:
    def send(number: int) -> None:
        for process in context.processes[target]:
            process.signal(number)

    send(signal.SIGSTOP)
    return lambda: send(signal.SIGCONT)


def _drain(context: Context, target: str) -> Undo:
    controllers = context.component(VirtualIp)
    controllers.command("drain", target)
    return lambda: controllers.command("add", target)


KINDS = {
    "link-down": Kind(_LINKED, _link_down, stacks=True),
    "blackhole": Kind(_LINKED, _blackhole, stacks=True),
    "degrade": Kind(_LINKED, _degrade, shapes=True, stacks=True),
    "partition": Kind((*_NODES, "group"), _partition, stacks=True),
    "kill": Kind((*_PROGRAMS, "switch"), _kill),
    "freeze": Kind(_PROGRAMS, _freeze),
    "drain": Kind(("broker",), _drain, needs_virtual_ip=True),
}


def check(
    do: str,
    target: str,
    topology: Topology,
    cluster: Cluster,
    shaping: Shaping | None = None,
    extensions: Sequence[Extension] = (),
) -> Callable[..., Undo]:
    """What applies this fault in such a lab. Raises Misplaced, at a key, if nothing can."""
    if not (kind := KINDS.get(do.lower())):
        raise Misplaced(("do",), f"unknown fault {do!r}; {suggestion(do, KINDS)}")
    given = shaping.given if shaping else {}
    if kind.shapes and not given:
        raise Misplaced(("do",), f"say what changes, with any of {', '.join(Shaping.model_fields)}")
    if given and not kind.shapes:
        raise Misplaced((next(iter(given)),), f"`{do}` takes no settings; only `degrade` does")
    try:
        hit = targets.kind_of(target, cluster.fit(topology), cluster, extensions)
    except ValueError as error:
        raise Misplaced(("target",), str(error)) from None
    added = {
        role: apply
        for extension in extensions
        for (name, role), apply in extension.faults.items()
        if name == do.lower()
    }
    if hit in added:
        return added[hit]
    if kind.needs_virtual_ip and not cluster.behaviour.has_virtual_ip:
        raise Misplaced(("do",), f"`{do}` needs `mode: sdc`")
    if hit == "shared-sensor":
        cause = f"{target} shares another sensor's host; a fault hits a host with all its sensors"
        raise Misplaced(("target",), cause)
    if hit not in kind.hits:
        able = ", ".join([*kind.hits, *added])
        raise Misplaced(("target",), f"{target} is a {hit}, and `{do}` hits one of: {able}")
    if hit == "broker" and not cluster.has_brokers and not kind.stacks:
        raise Misplaced(("target",), f"with `cluster: none`, {target} runs nothing to {do}")
    return kind.apply
