"""Each kind of fault in the simulator. Any may overlap, and be healed in any order."""

from collections import Counter
from collections.abc import Hashable, Iterable
from contextlib import ExitStack
from typing import Any

from brokerlab.scenarios.model.section import Hit
from brokerlab.systems.scheduling.logic.routes import Hop
from brokerlab.systems.scheduling.simulator.hosts import World
from brokerlab.systems.scheduling.simulator.network import Partition
from brokerlab.testbed.faults import targets
from brokerlab.testbed.faults.settings import Settings
from brokerlab.topologies.topology import Topology, hosts_apart, side_of


class Faults:
    def __init__(self, world: World, topology: Topology) -> None:
        self._world, self._network, self._topology = world, world.network, topology
        self._dead: Counter[str] = Counter()
        self._frozen: Counter[str] = Counter()

    def inject(self, do: str, written: str, settings: Settings) -> Hit | None:
        """None if the target, or what it is cut from, matches nothing."""
        target, apart = self._resolve(written), self._resolve(settings.apart or "")
        if target is None or apart is None:
            return None
        network, undo = self._network, ExitStack()
        if do in ("link-down", "blackhole", "power-off"):
            _count(undo, network.cuts, self._hops(target, None))
        if do in ("kill", "restart", "power-off", "freeze"):
            held = self._frozen if do == "freeze" else self._dead
            _count(undo, held if target in self._world.agents else network.stopped, [target])
        elif do in ("drain", "alarm"):
            _count(undo, network.drained if do == "drain" else network.alarmed, [target])
        elif do == "degrade":
            for hop in self._hops(target, settings.direction):
                _append(undo, network.layers[hop], settings)
        elif do == "partition":
            graph, nodes = self._topology.graph, target.split(",")
            sides = hosts_apart(graph, nodes, apart.split(",")) if apart else None
            if sides and not all(sides):
                return None
            partition = (
                Partition(*map(set, sides)) if sides else Partition(side_of(graph, nodes), None)
            )
            _append(undo, network.partitions, partition)
        self._apply(target, is_reset=do == "reset")

        def heal() -> None:
            undo.close()
            self._apply(target)

        link = self._topology.link(target)
        return Hit(link.name if link and not settings.direction else target, heal, apart or None)

    def _resolve(self, written: str) -> str | None:
        """The only selector that the simulator takes is `broker-of:`."""
        names = targets.tidy(written).split(",")
        if not self._network.broker and any(":" in name for name in names):
            return None
        return ",".join(str(self._network.broker) if ":" in name else name for name in names)

    def _hops(self, target: str, direction: str | None) -> list[Hop]:
        """Those of a link or a node. A link is seen from the node that is written first."""
        here, _, there = target.partition("-")
        others = [there] if there else list(self._topology.graph[here])
        inward = [(other, here) for other in others if direction != "from"]
        return inward + [(here, other) for other in others if direction != "to"]

    def _apply(self, target: str, is_reset: bool = False) -> None:
        """Bring a host's program to the state that the faults in force ask for."""
        world = self._world
        if agent := world.agents.get(target):
            if self._dead[target] and agent.is_alive:
                world.kill(target)
            elif not self._dead[target] and not agent.is_alive:
                world.restart(target)
            agent = world.agents[target]
            if self._frozen[target] and agent.is_awake:
                world.freeze(target)
            elif not self._frozen[target] and agent.is_alive and not agent.is_awake:
                world.thaw(target)
        world.update(target if is_reset else None)


def _count(undo: ExitStack, counter: Counter[Any], keys: Iterable[Hashable]) -> None:
    counter.update(keys := list(keys))
    undo.callback(counter.subtract, keys)


def _append(undo: ExitStack, items: list[Any], item: object) -> None:
    items.append(item)
    undo.callback(items.remove, item)
