"""The kinds of fault: what each can hit, how it is applied, and how it is undone."""

import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from brokerlab.election.agents.orders import RESIGN
from brokerlab.formats.documents import Misplaced, suggestion
from brokerlab.testbed.components.controllers import Controllers
from brokerlab.testbed.components.settings import Cluster
from brokerlab.testbed.faults import targets
from brokerlab.topologies.topology import Shaping, Topology, crossing, side_of

if TYPE_CHECKING:
    from brokerlab.testbed.lab import Lab

Undo = Callable[[], None]

_NODES = ("broker", "client", "gateway", "sensor", "proxy", "switch", "plain-switch")
_WIRED = (*_NODES, "link")
_PROGRAMS = ("broker", "gateway", "sensor", "proxy", "listener", "controller")


@dataclass(frozen=True)
class Kind:
    hits: tuple[str, ...]
    apply: Callable[..., Undo]
    """Takes the lab and the target, and a Shaping too if it `shapes`."""
    modes: tuple[str, ...] = ("sdc", "haproxy", "single", "none")
    shapes: bool = False
    stacks: bool = False
    """Whether each is undone by itself. A program has one state, which the last heal restores."""


def _link_down(lab: "Lab", target: str) -> Undo:
    wires = lab.network.wires
    wires.cut(wires.cables(target), 1)
    return lambda: wires.cut(wires.cables(target), -1)


def _blackhole(lab: "Lab", target: str) -> Undo:
    wires = lab.network.wires
    wires.silence(wires.cables(target), 1)
    return lambda: wires.silence(wires.cables(target), -1)


def _degrade(lab: "Lab", target: str, shaping: Shaping) -> Undo:
    return lab.network.wires.shape(lab.topology.links_in(target), shaping)


def _partition(lab: "Lab", target: str) -> Undo:
    topology, group = lab.topology, target.split(",")
    links = [topology.graph.edges[edge]["link"] for edge in crossing(topology.graph, group)]
    hosts = side_of(topology.graph, group) & set(topology.hosts)
    return lab.network.wires.fence(links, [a for host in hosts for a in topology.addresses(host)])


def _kill(lab: "Lab", target: str) -> Undo:
    if target in lab.topology.switches:
        return lab.network.stop_switch(target)
    return _end(lab, target, signal.SIGKILL)


def _end(lab: "Lab", target: str, number: int) -> Undo:
    for process in lab.victims[target]:
        process.signal(number)

    def restart() -> None:
        for process in lab.victims[target]:
            process.kill()
            process.start()

    return restart


def _freeze(lab: "Lab", target: str) -> Undo:
    def send(number: int) -> None:
        for process in lab.victims[target]:
            process.signal(number)

    send(signal.SIGSTOP)
    return lambda: send(signal.SIGCONT)


def _drain(lab: "Lab", target: str) -> Undo:
    if lab.topology.role(target) == "gateway":
        return _end(lab, target, RESIGN)
    lab.part(Controllers).command("drain", target)
    return lambda: lab.part(Controllers).command("add", target)


KINDS = {
    "link-down": Kind(_WIRED, _link_down, stacks=True),
    "blackhole": Kind(_WIRED, _blackhole, stacks=True),
    "degrade": Kind(_WIRED, _degrade, shapes=True, stacks=True),
    "partition": Kind((*_NODES, "group"), _partition, stacks=True),
    "kill": Kind((*_PROGRAMS, "switch"), _kill),
    "freeze": Kind(_PROGRAMS, _freeze),
    "drain": Kind(("broker", "gateway"), _drain, modes=("sdc",)),
}


def check(
    do: str, target: str, topology: Topology, cluster: Cluster, shaping: Shaping | None = None
) -> None:
    """Raise Misplaced, at `do` or `target`, unless this fault can be applied in such a lab."""
    if not (kind := KINDS.get(do.lower())):
        raise Misplaced(("do",), f"unknown fault {do!r}; {suggestion(do, KINDS)}")
    given = shaping.given if shaping else {}
    if kind.shapes and not given:
        raise Misplaced(("do",), f"say what changes, with any of {', '.join(Shaping.model_fields)}")
    if given and not kind.shapes:
        raise Misplaced((next(iter(given)),), f"`{do}` takes no settings; only `degrade` does")
    try:
        nature = targets.nature(target, cluster.fit(topology), cluster)
    except ValueError as error:
        raise Misplaced(("target",), str(error)) from None
    if cluster.mode not in kind.modes and nature != "gateway":
        raise Misplaced(("do",), f"`{do}` needs `mode: {kind.modes[0]}`")
    if nature == "shared-sensor":
        cause = f"{target} shares another sensor's host; a fault hits a host with all its sensors"
        raise Misplaced(("target",), cause)
    if nature not in kind.hits:
        able = ", ".join(kind.hits)
        raise Misplaced(("target",), f"{target} is a {nature}, and `{do}` hits one of: {able}")
    if cluster.mode == "none" and nature == "broker" and not kind.stacks:
        raise Misplaced(("target",), f"with `cluster: none`, {target} runs nothing to {do}")


class Fault:
    """A fault in force. Making one applies it; both that and `heal` go into the history."""

    def __init__(self, lab: "Lab", number: int, do: str, target: str, shaping: Shaping) -> None:
        self.number = number
        self.do = do.lower()
        self.target = targets.resolve(target, lab)
        """The node, link, listener or controller that was hit."""
        self.healed = False
        self._lab = lab
        self._kind = KINDS[self.do]
        self.t = time.monotonic_ns()
        self._undo = self._kind.apply(lab, self.target, *[shaping] * self._kind.shapes)
        lab.events.emit(
            "fault",
            t=self.t,
            applied=time.monotonic_ns(),
            number=number,
            do=self.do,
            target=self.target,
            **shaping.model_dump(mode="json"),
        )

    def heal(self) -> None:
        """Undo it. A killed program is started again, with its data, and not waited for."""
        if self.healed:
            return
        self.healed = True
        self._lab.events.emit("heal", number=self.number)
        alike = [f for f in self._lab.faults if (f.do, f.target) == (self.do, self.target)]
        if self._kind.stacks or all(fault.healed for fault in alike):
            self._undo()

    @property
    def stops(self) -> list[str]:
        """What it keeps from working, while it is in force."""
        return [] if self.healed or self._kind.shapes else self.target.split(",")

    def __repr__(self) -> str:
        return f"{self.do} of {self.target}" + ", healed" * self.healed
