"""What can be done to links: cutting, silencing and shaping them, and undoing each."""

import contextlib
import functools
import itertools
import socket
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from brokerlab.formats.errors import CannotRun
from brokerlab.testbed.host import syscalls
from brokerlab.testbed.host.processes import Process, run_tool
from brokerlab.testbed.network import delay_line
from brokerlab.topologies.topology import End, Link, Shaping, Topology

Direction = Literal["to", "from"]

_MILLION = 1_000_000
_FRAME_BYTES = 1514
_USUAL_QUEUE_S = 0.05
_SPARE_LINES = 8
"""How many delay lines are kept running, although no link uses them now."""


@dataclass(frozen=True)
class _Interface:
    node: str
    host: str | None
    """The namespace that it is in."""
    name: str


_Cable = tuple[_Interface, _Interface]
_Tap = tuple[_Interface, delay_line.Settings]


class Hosts(Protocol):
    """What `Links` needs of the running network."""

    topology: Topology

    def inside(self, node: str | None) -> contextlib.AbstractContextManager[None]: ...

    def management_interface(self, node: str) -> str | None: ...

    def start(
        self,
        host: str | None,
        argv: Sequence[str | Path],
        *,
        name: str,
        urgent: bool,
        descriptors: Sequence[int],
    ) -> Process: ...

    def end(self, process: Process) -> None: ...


class Links:
    """Faults overlap, so each link keeps all the cuts, silences and shapings that hold it."""

    def __init__(self, network: Hosts) -> None:
        self._network = network
        self._topology = network.topology
        self._cuts: Counter[_Interface] = Counter()
        self._routes: dict[_Interface, list[str]] = {}
        self._silences: Counter[_Interface] = Counter()
        self._partitions: dict[_Interface, list[list[str]]] = defaultdict(list)
        self._layers: dict[_Interface, list[Shaping]] = defaultdict(list)
        self._taps: dict[_Tap, str] = {}
        self._tap_numbers = itertools.count()
        self._lines: dict[Process, list[_Tap]] = {}
        self._filtered: set[_Interface] = set()

    def cables(self, target: str) -> list[_Cable]:
        """One link, or all of a node's with its management link last."""
        cables = self.of_links(self._topology.links_in(target))
        if ours := self._network.management_interface(target):
            cables.append((_Interface(target, target, "mgmt"), _Interface("", None, ours)))
        return cables

    def of_links(self, links: Iterable[Link]) -> list[_Cable]:
        def interface(end: End) -> _Interface:
            return _Interface(end.node, end.host, end.interface)

        return [(interface(link.near), interface(link.far)) for link in links]

    def senders(
        self, cables: Iterable[_Cable], target: str, direction: Direction | None
    ) -> list[_Interface]:
        """The ends that send packets to or from a node, or a link's first node. Or else, all."""
        node = target.partition("-")[0]
        ends = [end for cable in cables for end in cable]
        return [end for end in ends if direction in (None, "from" if end.node == node else "to")]

    def cut(self, cables: Iterable[_Cable], change: int) -> None:
        """Add a cut (1) or remove one (-1). As when a plug is pulled, a host loses only carrier."""
        for host, group in itertools.groupby((far for _, far in cables), lambda far: far.host):
            with self._network.inside(host):
                for far in group:
                    self._cuts[far] += change
                    if host:
                        self._switch_hosts_end(far, up=not self._cuts[far])
                    else:
                        syscalls.set_interface(far.name, up=not self._cuts[far])

    def _switch_hosts_end(self, end: _Interface, *, up: bool) -> None:
        """Between two hosts, one end must go down. Linux drops its routes, so they are kept."""
        if not up and end not in self._routes:
            listed = run_tool("ip", "route", "show", "dev", end.name).splitlines()
            self._routes[end] = sorted(listed, key=lambda route: " via " in route)
        syscalls.set_interface(end.name, up=up)
        if up and (routes := self._routes.pop(end, None)):
            lines = (f"route replace {route} dev {end.name}\n" for route in routes)
            run_tool("ip", "-batch", "-", stdin="".join(lines).replace(" linkdown", ""))

    def silence(self, cables: Iterable[Iterable[_Interface]], change: int) -> None:
        """Add a reason to drop every packet (1), or remove one (-1)."""
        interfaces = [interface for cable in cables for interface in cable]
        for interface in interfaces:
            self._silences[interface] += change
        self._filter(interfaces)

    def partition(self, links: Iterable[Link], addresses: Sequence[str]) -> Callable[[], None]:
        """Let only packets from and to these addresses pass. Returns the undo function."""
        ours = ", ".join(addresses)
        fields = ("ip saddr", "ip daddr", "arp saddr ip", "arp daddr ip")
        rules = ["meta protocol != { ip, arp } drop"]
        rules += [f"{field} != {{ {ours} }} drop" for field in fields] if ours else ["drop"]
        return self._add_rules(links, rules)

    def separate(self, near: Collection[str], far: Collection[str]) -> Callable[[], None]:
        """Drop the packets between two sets of hosts, and no others. Returns the undo function.

        The rules are on both sides' links, since a switch may rewrite an address on the way.
        """
        topology, rules = self._topology, []
        sides = [
            ", ".join(address for host in side for address in topology.addresses(host))
            for side in (near, far)
        ]
        for source, destination in itertools.permutations(sides):
            rules.append(f"ip saddr {{ {source} }} ip daddr {{ {destination} }} drop")
            rules.append(f"arp saddr ip {{ {source} }} arp daddr ip {{ {destination} }} drop")
        links = [link for host in (*near, *far) for link in topology.links_of(host)]
        return self._add_rules(links, rules)

    def _add_rules(self, links: Iterable[Link], rules: list[str]) -> Callable[[], None]:
        interfaces = [interface for cable in self.of_links(links) for interface in cable]
        for interface in interfaces:
            self._partitions[interface].append(rules)
        self._filter(interfaces)

        def undo() -> None:
            for interface in interfaces:
                self._partitions[interface].remove(rules)
            self._filter(interfaces)

        return undo

    def shape_as_planned(self) -> None:
        groups: dict[Shaping, list[Link]] = defaultdict(list)
        for link in self._topology.links:
            groups[self._topology.shaping_of(link)].append(link)
        for shaping, links in groups.items():
            if shaping != Shaping():
                self.shape(links, shaping)

    def shape(self, links: Iterable[Link], shaping: Shaping) -> Callable[[], None]:
        """Override the settings that `shaping` gives. Returns the undo function."""
        return self.shape_senders([end for cable in self.of_links(links) for end in cable], shaping)

    def shape_senders(self, interfaces: list[_Interface], shaping: Shaping) -> Callable[[], None]:
        """The same, for what these ends send."""
        for interface in interfaces:
            self._layers[interface].append(shaping)
        self._apply(interfaces)

        def undo() -> None:
            for interface in interfaces:
                layers = self._layers[interface]
                del layers[next(n for n, layer in enumerate(layers) if layer is shaping)]
            self._apply(interfaces)

        return undo

    def resume(self, switch: str) -> None:
        """Open vSwitch raises a port that it takes, and clears its queue settings."""
        cables = self.of_links(self._topology.links_of(switch))
        self.cut(cables, 0)
        self._apply([each for cable in cables for each in cable if self._layers[each]])

    def _shaping(self, interface: _Interface) -> Shaping:
        return functools.reduce(Shaping.overridden, self._layers[interface], Shaping())

    @functools.cached_property
    def _has_netem(self) -> bool:
        with syscalls.network_namespace(None), contextlib.suppress(CannotRun):
            run_tool("tc", "qdisc", "add", "dev", "lo", "root", "netem")
            return True
        return False

    def _apply(self, interfaces: Sequence[_Interface]) -> None:
        lacking: dict[delay_line.Settings, list[_Interface]] = defaultdict(list)
        queues: dict[str | None, list[str]] = defaultdict(list)
        for interface in interfaces:
            shaping = self._shaping(interface)
            line, replace = _line_settings(shaping), f"qdisc replace dev {interface.name}"
            is_plain_delay = any(line) and not (line.loss or shaping.queue)
            has_line = (interface, line) in self._taps
            if is_plain_delay and not has_line and self._has_netem:
                queues[interface.host].append(f"{replace} root {_netem(shaping)}")
                continue
            if any(line) and not has_line:
                lacking[line].append(interface)
            queues[interface.host] += (f"{replace} {queue}" for queue in _token_bucket(shaping))
        for line, group in lacking.items():
            self._start_delay_line(group, line)
        self._run_scripts(queues, "tc", "-batch", "-")
        self._filter(interfaces)
        self._end_spare_lines()

    def _end_spare_lines(self) -> None:
        """The oldest go first: one that has just fallen out of use may still hold frames."""
        spare = [
            process
            for process, taps in self._lines.items()
            if all(_line_settings(self._shaping(interface)) != line for interface, line in taps)
        ]
        for process in self._lines.keys() - spare:
            self._lines[process] = self._lines.pop(process)
        for process in spare[:-_SPARE_LINES]:
            self._network.end(process)
            for tap in self._lines.pop(process):
                del self._taps[tap]

    def _start_delay_line(self, group: list[_Interface], line: delay_line.Settings) -> None:
        descriptors: list[int] = []
        with contextlib.ExitStack() as ours:
            for interface in group:
                name = self._taps[interface, line] = f"delay.{next(self._tap_numbers)}"
                with self._network.inside(interface.host):
                    tap = ours.enter_context(syscalls.open_tap(name))
                    outlet = ours.enter_context(socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0))
                    outlet.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, delay_line.MARK)
                    outlet.bind((interface.name, 0))
                outlet.setblocking(False)
                descriptors += [tap.fileno(), outlet.fileno()]
            numbers = map(str, [*line, *descriptors])
            argv = [sys.executable, "-IS", delay_line.__file__, *numbers]
            process = self._network.start(
                None, argv, name=name, urgent=True, descriptors=descriptors
            )
        self._lines[process] = [(interface, line) for interface in group]

    def _filter(self, interfaces: Iterable[_Interface]) -> None:
        # Packets are caught as they leave: the switch reads a port before any ingress filter.
        scripts: dict[str | None, list[str]] = defaultdict(lambda: ["add table netdev brokerlab"])
        for interface in interfaces:
            if (rules := self._rules(interface)) or interface in self._filtered:
                self._filtered.add(interface)
                chain = f"netdev brokerlab on-{interface.name}"
                hook = f'type filter hook egress device "{interface.name}" priority 0;'
                lines = scripts[interface.host]
                lines += [f"add chain {chain} {{ {hook} }}", f"flush chain {chain}"]
                lines += [f"add rule {chain} {rule}" for rule in rules]
        self._run_scripts(scripts, "nft", "-f", "-")

    def _rules(self, interface: _Interface) -> list[str]:
        shaping = self._shaping(interface)
        if self._silences[interface] or shaping.loss == 1:
            return ["drop"]
        rules = [rule for partition in self._partitions[interface] for rule in partition]
        line = _line_settings(shaping)
        if tap := self._taps.get((interface, line)):
            rules.append(f'meta mark != {delay_line.MARK} fwd to "{tap}"')
        if shaping.loss and not line.loss:
            rules.append(f"numgen random mod {_MILLION} < {round(shaping.loss * _MILLION)} drop")
        return rules

    def _run_scripts(self, scripts: dict[str | None, list[str]], *argv: str) -> None:
        for host, lines in scripts.items():
            with self._network.inside(host):
                run_tool(*argv, stdin="\n".join(lines) + "\n")


def _line_settings(shaping: Shaping) -> delay_line.Settings:
    """Loss that comes in bursts needs a memory of the last packet, which only a line has."""
    if shaping.burst and 0 < shaping.loss < 1:
        return delay_line.Settings(shaping.delay, shaping.jitter, shaping.loss, shaping.burst)
    return delay_line.Settings(shaping.delay, shaping.jitter)


def _netem(shaping: Shaping) -> str:
    # With a rate, netem keeps packets in order whatever the jitter.
    delay = f"delay {shaping.delay * 1e6:.0f}us {shaping.jitter * 1e6:.0f}us"
    return f"netem limit {delay_line.MAX_FRAMES} {delay} rate {shaping.bandwidth or 1e11:.0f}bit"


def _token_bucket(shaping: Shaping) -> list[str]:
    if not shaping.bandwidth:
        return ["root noqueue"]
    bytes_per_s = shaping.bandwidth / 8
    bucket = max(3200, bytes_per_s * 0.005)
    amount, unit = shaping.queue_limit or (bucket + bytes_per_s * _USUAL_QUEUE_S, "bytes")
    if unit == "packets":
        queue = f"pfifo limit {amount:.0f}"
    else:
        size = amount * bytes_per_s if unit == "seconds" else amount
        queue = f"bfifo limit {min(max(size, _FRAME_BYTES), 2**31):.0f}"
    rate = f"rate {shaping.bandwidth:.0f}bit burst {bucket:.0f} limit {bucket:.0f}"
    return [f"root handle 1: tbf {rate}", f"parent 1:1 {queue}"]
