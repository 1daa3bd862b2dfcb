"""What can be done to links: cutting, silencing and shaping them, and undoing each."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from brokerlab.formats.errors import CannotRun
from brokerlab.testbed import kernel
from brokerlab.testbed.processes import run_tool
from brokerlab.topologies.topology import End, Link, Shaping

if TYPE_CHECKING:
    from brokerlab.testbed.network import Network

_MILLION = 1_000_000


@dataclass(frozen=True)
class _Interface:
    host: str | None
    name: str


_Cable = tuple[_Interface, _Interface]


class Wires:
    """Faults overlap, so each link counts the cuts and silences that hold it."""

    def __init__(self, network: "Network") -> None:
        self._network = network
        self._topology = network.topology
        self._cuts: Counter[_Interface] = Counter()
        self._silences: Counter[_Interface] = Counter()
        self._losses: dict[_Interface, float] = {}

    def cables(self, target: str) -> list[_Cable]:
        """One link, or all of a node's with its management link last."""
        if link := self._topology.link(target):
            return [self._cable(link)]
        cables = [self._cable(link) for link in self._topology.links_of(target)]
        if ours := self._network.management_interface(target):
            cables.append((_Interface(target, "mgmt"), _Interface(None, ours)))
        return cables

    def cut(self, cables: Iterable[_Cable], change: int) -> None:
        """Add a cut (1) or remove one (-1). As when a plug is pulled, a host loses only carrier."""
        with self._network.inside(None):
            for _, far in cables:
                self._cuts[far] += change
                kernel.set_interface(far.name, up=not self._cuts[far])

    def silence(self, cables: Iterable[_Cable], change: int) -> None:
        """Add a reason to drop every packet (1), or remove one (-1)."""
        interfaces = [interface for cable in cables for interface in cable]
        for interface in interfaces:
            self._silences[interface] += change
        self._filter(interfaces)

    def shape_all(self) -> None:
        if self._topology.shaping != Shaping():
            self.shape([self._cable(link) for link in self._topology.links], self._topology.shaping)

    def shape(self, cables: Iterable[_Cable], shaping: Shaping) -> None:
        interfaces = [interface for cable in cables for interface in cable]
        for interface in interfaces:
            self._queue(interface, shaping)
        changed = [each for each in interfaces if self._losses.get(each, 0) != shaping.loss]
        self._losses |= dict.fromkeys(changed, shaping.loss)
        self._filter(changed)

    def _queue(self, interface: _Interface, shaping: Shaping) -> None:
        root = ("tc", "qdisc", "replace", "dev", interface.name, "root")
        with self._network.inside(interface.host):
            if shaping.delay or shaping.jitter:
                delay = ["delay", f"{shaping.delay * 1e6:.0f}us", f"{shaping.jitter * 1e6:.0f}us"]
                rate = ["rate", f"{shaping.bandwidth or 1e11:.0f}bit"]
                try:
                    run_tool(*root, "netem", "limit", "100000", *delay, *rate)
                except CannotRun as error:
                    raise CannotRun(
                        f"`delay` and `jitter` need the kernel's netem module, sch_netem: {error}"
                    ) from None
            elif shaping.bandwidth:
                burst_bytes = max(3200, shaping.bandwidth / 8 * 0.005)
                rate = ["rate", f"{shaping.bandwidth:.0f}bit", "burst", f"{burst_bytes:.0f}"]
                run_tool(*root, "tbf", *rate, "latency", "50ms")
            else:
                run_tool(*root, "noqueue")

    def _filter(self, interfaces: Iterable[_Interface]) -> None:
        # Packets are dropped as they leave: the switch reads a port before any ingress filter.
        scripts: dict[str | None, list[str]] = defaultdict(list)
        for interface in interfaces:
            chain = f"netdev brokerlab {interface.name}"
            hook = f'type filter hook egress device "{interface.name}" priority 0;'
            lines = scripts[interface.host]
            lines += [f"add chain {chain} {{ {hook} }}", f"flush chain {chain}"]
            loss = 1 if self._silences[interface] else self._losses.get(interface, 0)
            if loss == 1:
                lines.append(f"add rule {chain} drop")
            elif loss:
                draw = f"numgen random mod {_MILLION} < {round(loss * _MILLION)}"
                lines.append(f"add rule {chain} {draw} drop")
        for host, lines in scripts.items():
            with self._network.inside(host):
                run_tool("nft", "-f", "-", stdin="\n".join(["add table netdev brokerlab", *lines]))

    def _cable(self, link: Link) -> _Cable:
        def interface(end: End) -> _Interface:
            return _Interface(end.node if end.address else None, end.interface)

        return interface(link.near), interface(link.far)
