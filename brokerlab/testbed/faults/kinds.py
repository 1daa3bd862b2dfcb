"""The kinds of fault: what each can hit, how it is applied, and how it is undone."""

import contextlib
import signal
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial

from brokerlab.formats.documents import Misplaced, suggestion
from brokerlab.testbed.cluster import Cluster
from brokerlab.testbed.components.brokers import Brokers
from brokerlab.testbed.components.controllers import VirtualIp
from brokerlab.testbed.context import Context
from brokerlab.testbed.extension import Extension, Undo
from brokerlab.testbed.faults import power, resets, targets, virtual_ip
from brokerlab.testbed.faults.settings import Settings
from brokerlab.topologies.topology import Shaping, Topology, crossing, hosts_apart, side_of

Apply = Callable[[Context, str, Settings], Undo]

_NODES = ("broker", "client", "gateway", "sensor", "server", "proxy", "switch", "plain-switch")
_CONNECTED = ("broker", "client", "gateway", "server", "proxy")
_LINKED = (*_NODES, "link")
_PROGRAMS = ("broker", "gateway", "sensor", "server", "proxy", "listener", "controller", "command")


@dataclass(frozen=True)
class Kind:
    """Each fault is undone by itself, so any may overlap and be healed in any order."""

    hits: tuple[str, ...]
    apply: Apply
    takes: tuple[str, ...] = ()
    """The keys of its settings."""
    needs_program: bool = False
    """Whether it hits a broker's program, and not its host."""
    stops: bool = True
    """Whether its target is out of service meanwhile."""
    ends_programs: bool = False
    is_brief: bool = False
    """Whether it is over at once, unless it is given a length."""


def _link_down(context: Context, target: str, settings: Settings) -> Undo:
    links = context.network.links
    links.cut(links.cables(target), 1)
    return lambda: links.cut(links.cables(target), -1)


def _blackhole(context: Context, target: str, settings: Settings) -> Undo:
    links = context.network.links
    senders = links.senders(links.cables(target), target, settings.direction)
    links.silence([senders], 1)
    return lambda: links.silence([senders], -1)


def _degrade(context: Context, target: str, settings: Settings) -> Undo:
    links = context.network.links
    cables = links.of_links(context.topology.links_in(target))
    return links.shape_senders(links.senders(cables, target, settings.direction), settings)


def _partition(context: Context, target: str, settings: Settings) -> Undo:
    topology, group = context.topology, target.split(",")
    if settings.apart:
        sides = hosts_apart(topology.graph, group, settings.apart.split(","))
        if not all(sides):
            raise targets.NoTarget(f"{target} and {settings.apart} were the same when it fired")
        undo = contextlib.ExitStack()
        undo.callback(virtual_ip.separate(context, *sides))
        undo.callback(context.network.links.separate(*sides))
        return undo.close
    links = [
        link for ends in crossing(topology.graph, group) for link in topology.links_between(*ends)
    ]
    hosts = side_of(topology.graph, group) & set(topology.hosts)
    addresses = [address for host in hosts for address in topology.addresses(host)]
    return context.network.links.partition(links, addresses)


def end_programs(context: Context, target: str, number: int) -> Undo:
    """Send a target's programs a signal that ends them. Returns what starts them again."""
    if target in context.topology.switches:
        return context.network.stop_switch(target)
    return context.supervisor.hold(context.processes[target], number)


def _kill(context: Context, target: str, settings: Settings) -> Undo:
    return end_programs(context, target, signal.SIGKILL)


def _restart(context: Context, target: str, settings: Settings) -> Undo:
    return end_programs(context, target, signal.SIGTERM)


def _freeze(context: Context, target: str, settings: Settings) -> Undo:
    return context.supervisor.hold(context.processes[target], signal.SIGSTOP)


def _power_off(context: Context, target: str, settings: Settings) -> Undo:
    return power.power_off(context, target)


def _reset(context: Context, target: str, settings: Settings) -> Undo:
    resets.reset(context, target)
    return lambda: None


def _drain(context: Context, target: str, settings: Settings) -> Undo:
    tell = partial(context.component(VirtualIp).set_drained, target)
    return context.toggle(f"drain of {target}", tell).hold()


def _alarm(context: Context, target: str, settings: Settings) -> Undo:
    tell = partial(context.component(Brokers).set_alarm, target)
    return context.toggle(f"alarm of {target}", tell, is_forgotten=True).hold()


KINDS = {
    "link-down": Kind(_LINKED, _link_down),
    "blackhole": Kind(_LINKED, _blackhole, takes=("direction",)),
    "degrade": Kind(_LINKED, _degrade, takes=(*Shaping.model_fields, "direction"), stops=False),
    "partition": Kind((*_NODES, "group"), _partition, takes=("from",)),
    "kill": Kind((*_PROGRAMS, "switch"), _kill, needs_program=True, ends_programs=True),
    "restart": Kind(
        (*_PROGRAMS, "switch"), _restart, needs_program=True, ends_programs=True, is_brief=True
    ),
    "freeze": Kind(_PROGRAMS, _freeze, needs_program=True),
    "power-off": Kind(_NODES, _power_off, ends_programs=True),
    "reset": Kind(_CONNECTED, _reset, stops=False, is_brief=True),
    "drain": Kind(("broker",), _drain, needs_program=True),
    "alarm": Kind(("broker",), _alarm, needs_program=True, stops=False),
}


def check(
    do: str,
    target: str,
    topology: Topology,
    cluster: Cluster,
    settings: Settings | None = None,
    extensions: Sequence[Extension] = (),
    commands: Collection[str] = (),
) -> Apply:
    """What applies this fault in such a lab. Raises Misplaced, at a key, if nothing can."""
    do, settings, topology = do.lower(), settings or Settings(), cluster.fit(topology)
    kind = check_settings(do, settings)
    try:
        hit = targets.kind_of(target, topology, cluster, extensions, commands)
    except ValueError as error:
        raise Misplaced(("target",), str(error)) from None
    added = {
        role: apply
        for extension in extensions
        for (name, role), apply in extension.faults.items()
        if name == do
    }
    if hit in added:
        return lambda context, name, _: added[hit](context, name)
    if do == "drain" and not cluster.behaviour.has_virtual_ip:
        raise Misplaced(("do",), "`drain` needs `mode: sdc`")
    if do == "alarm" and not cluster.kind.has_alarms:
        raise Misplaced(("do",), f"`alarm` is RabbitMQ's; {cluster.kind.title} has no memory alarm")
    if hit == "shared-sensor":
        cause = f"{target} shares another sensor's host; a fault hits a host with all its sensors"
        raise Misplaced(("target",), cause)
    if hit not in kind.hits:
        able = ", ".join([*kind.hits, *added])
        raise Misplaced(("target",), f"{target} is a {hit}, and `{do}` hits one of: {able}")
    if hit == "broker" and kind.needs_program and not cluster.has_brokers:
        cause = f"with `cluster: none`, {target} runs no broker for `{do}` to hit"
        raise Misplaced(("target",), f"{cause}; give a command a `name`, and hit `command:NAME`")
    if settings.apart is not None:
        try:
            targets.check_apart(target, settings.apart, topology, cluster, extensions)
        except ValueError as error:
            raise Misplaced(("from",), str(error)) from None
    if settings.burst or settings.queue:
        name = targets.tidy(target)
        is_named = name in topology.graph or hit == "link"
        links = topology.links_in(name) if is_named else topology.links
        beneath = [topology.shaping_of(link) for link in links]
        settings.check_effect(beneath)
        if settings.given.keys() == {"queue"} and not any(each.bandwidth for each in beneath):
            raise Misplaced(("queue",), "nothing queues on a link without a `bandwidth`; give one")
    return kind.apply


def check_settings(do: str, settings: Settings) -> Kind:
    """The kind of that name, if it takes these settings. Raises Misplaced."""
    if not (kind := KINDS.get(do)):
        raise Misplaced(("do",), f"unknown fault {do!r}; {suggestion(do, KINDS)}")
    for key in settings.stated:
        if key not in kind.takes:
            takers = " and ".join(f"`{name}`" for name, each in KINDS.items() if key in each.takes)
            raise Misplaced((key,), f"`{do}` takes no `{key}`, which is for {takers}")
    if do == "degrade" and not settings.given:
        raise Misplaced(("do",), f"say what changes, with any of {', '.join(Shaping.model_fields)}")
    return kind
