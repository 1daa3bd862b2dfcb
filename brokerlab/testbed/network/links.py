"""What can be done to links: cutting, silencing and shaping them, and undoing each."""

import contextlib
import functools
import socket
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from brokerlab.formats.errors import CannotRun
from brokerlab.testbed.host import syscalls
from brokerlab.testbed.host.processes import Process, run_tool
from brokerlab.testbed.network import delay_line
from brokerlab.topologies.topology import End, Link, Shaping, Topology

_MILLION = 1_000_000


@dataclass(frozen=True)
class _Interface:
    host: str | None
    name: str


_Cable = tuple[_Interface, _Interface]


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


class Links:
    """Faults overlap, so each link keeps all the cuts, silences and shapings that hold it."""

    def __init__(self, network: Hosts) -> None:
        self._network = network
        self._topology = network.topology
        self._cuts: Counter[_Interface] = Counter()
        self._silences: Counter[_Interface] = Counter()
        self._partitions: dict[_Interface, list[list[str]]] = defaultdict(list)
        self._layers: dict[_Interface, list[Shaping]] = defaultdict(list)
        self._taps: dict[tuple[_Interface, float, float], str] = {}
        self._filtered: set[_Interface] = set()

    def cables(self, target: str) -> list[_Cable]:
        """One link, or all of a node's with its management link last."""
        cables = self.of_links(self._topology.links_in(target))
        if ours := self._network.management_interface(target):
            cables.append((_Interface(target, "mgmt"), _Interface(None, ours)))
        return cables

    def of_links(self, links: Iterable[Link]) -> list[_Cable]:
        def interface(end: End) -> _Interface:
            return _Interface(end.node if end.address else None, end.interface)

        return [(interface(link.near), interface(link.far)) for link in links]

    def cut(self, cables: Iterable[_Cable], change: int) -> None:
        """Add a cut (1) or remove one (-1). As when a plug is pulled, a host loses only carrier."""
        with self._network.inside(None):
            for _, far in cables:
                self._cuts[far] += change
                syscalls.set_interface(far.name, up=not self._cuts[far])

    def silence(self, cables: Iterable[_Cable], change: int) -> None:
        """Add a reason to drop every packet (1), or remove one (-1)."""
        interfaces = [interface for cable in cables for interface in cable]
        for interface in interfaces:
            self._silences[interface] += change
        self._filter(interfaces)

    def partition(self, links: Iterable[Link], addresses: Sequence[str]) -> Callable[[], None]:
        """Let only packets from and to these addresses pass. Returns the undo function."""
        interfaces = [interface for cable in self.of_links(links) for interface in cable]
        ours = ", ".join(addresses)
        fields = ("ip saddr", "ip daddr", "arp saddr ip", "arp daddr ip")
        rules = ["meta protocol != { ip, arp } drop"]
        rules += [f"{field} != {{ {ours} }} drop" for field in fields] if ours else ["drop"]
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
        interfaces = [interface for cable in self.of_links(links) for interface in cable]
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
        lacking: dict[tuple[float, float], list[_Interface]] = defaultdict(list)
        queues: dict[str | None, list[str]] = defaultdict(list)
        for interface in interfaces:
            shaping = self._shaping(interface)
            timing = (shaping.delay, shaping.jitter)
            netem = any(timing) and self._has_netem
            if any(timing) and not netem and (interface, *timing) not in self._taps:
                lacking[timing].append(interface)
            queue = _netem(shaping) if netem else _token_bucket(shaping)
            queues[interface.host].append(f"qdisc replace dev {interface.name} root {queue}")
        for timing, group in lacking.items():
            self._start_delay_line(group, *timing)
        self._run_scripts(queues, "tc", "-batch", "-")
        self._filter(interfaces)

    def _start_delay_line(self, group: list[_Interface], delay_s: float, jitter_s: float) -> None:
        descriptors: list[int] = []
        with contextlib.ExitStack() as ours:
            for interface in group:
                name = self._taps[interface, delay_s, jitter_s] = f"delay.{len(self._taps)}"
                with self._network.inside(interface.host):
                    tap = ours.enter_context(syscalls.open_tap(name))
                    outlet = ours.enter_context(socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0))
                    outlet.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, delay_line.MARK)
                    outlet.bind((interface.name, 0))
                outlet.setblocking(False)
                descriptors += [tap.fileno(), outlet.fileno()]
            numbers = map(str, [delay_s, jitter_s, *descriptors])
            argv = [sys.executable, "-IS", delay_line.__file__, *numbers]
            self._network.start(None, argv, name=name, urgent=True, descriptors=descriptors)

    def _filter(self, interfaces: Iterable[_Interface]) -> None:
        # Packets are caught as they leave: the switch reads a port before any ingress filter.
        scripts: dict[str | None, list[str]] = defaultdict(lambda: ["add table netdev brokerlab"])
        for interface in interfaces:
            if (rules := self._rules(interface)) or interface in self._filtered:
                self._filtered.add(interface)
                chain = f"netdev brokerlab {interface.name}"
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
        if tap := self._taps.get((interface, shaping.delay, shaping.jitter)):
            rules.append(f'meta mark != {delay_line.MARK} fwd to "{tap}"')
        if shaping.loss:
            rules.append(f"numgen random mod {_MILLION} < {round(shaping.loss * _MILLION)} drop")
        return rules

    def _run_scripts(self, scripts: dict[str | None, list[str]], *argv: str) -> None:
        for host, lines in scripts.items():
            with self._network.inside(host):
                run_tool(*argv, stdin="\n".join(lines) + "\n")


def _netem(shaping: Shaping) -> str:
    # With a rate, netem keeps packets in order whatever the jitter.
    delay = f"delay {shaping.delay * 1e6:.0f}us {shaping.jitter * 1e6:.0f}us"
    return f"netem limit {delay_line.MAX_FRAMES} {delay} rate {shaping.bandwidth or 1e11:.0f}bit"


def _token_bucket(shaping: Shaping) -> str:
    if not shaping.bandwidth:
        return "noqueue"
    burst_bytes = max(3200, shaping.bandwidth / 8 * 0.005)
    return f"tbf rate {shaping.bandwidth:.0f}bit burst {burst_bytes:.0f} latency 50ms"
