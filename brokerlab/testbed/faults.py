"""The kinds of fault: what each can hit, how it is applied, and how it is undone."""

import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from brokerlab.formats.documents import Misplaced, suggestion
from brokerlab.testbed import targets
from brokerlab.testbed.cluster import Cluster
from brokerlab.testbed.controller import Controllers
from brokerlab.topologies.topology import Topology

if TYPE_CHECKING:
    from brokerlab.testbed.lab import Lab

Undo = Callable[[], None]

_WIRED = ("broker", "client", "gateway", "sensor", "proxy", "switch", "plain-switch", "link")
_PROGRAMS = ("broker", "gateway", "sensor", "proxy", "listener", "controller")


@dataclass(frozen=True)
class Kind:
    hits: tuple[str, ...]
    apply: Callable[["Lab", str], Undo]
    modes: tuple[str, ...] = ("sdc", "haproxy", "single")


def _link_down(lab: "Lab", target: str) -> Undo:
    wires = lab.network.wires
    wires.cut(wires.cables(target), 1)
    return lambda: wires.cut(wires.cables(target), -1)


def _blackhole(lab: "Lab", target: str) -> Undo:
    wires = lab.network.wires
    wires.silence(wires.cables(target), 1)
    return lambda: wires.silence(wires.cables(target), -1)


def _kill(lab: "Lab", target: str) -> Undo:
    if target in lab.topology.switches:
        lab.network.ovs.remove_bridge(target)
        return lambda: lab.network.ovs.add_bridges([target])
    for process in lab.victims[target]:
        process.signal(signal.SIGKILL)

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
    lab.part(Controllers).command("drain", target)
    return lambda: lab.part(Controllers).command("add", target)


KINDS = {
    "link-down": Kind(_WIRED, _link_down),
    "blackhole": Kind(_WIRED, _blackhole),
    "kill": Kind((*_PROGRAMS, "switch"), _kill),
    "freeze": Kind(_PROGRAMS, _freeze),
    "drain": Kind(("broker",), _drain, modes=("sdc",)),
}


def check(do: str, target: str, topology: Topology, cluster: Cluster) -> None:
    """Raise Misplaced, at `do` or `target`, unless this fault can be applied in such a lab."""
    if not (kind := KINDS.get(do.lower())):
        raise Misplaced(("do",), f"unknown fault {do!r}; {suggestion(do, KINDS)}")
    if cluster.mode not in kind.modes:
        raise Misplaced(("do",), f"`{do}` needs `mode: {kind.modes[0]}`")
    try:
        nature = targets.nature(target, cluster.fit(topology), cluster)
    except ValueError as error:
        raise Misplaced(("target",), str(error)) from None
    if nature not in kind.hits:
        able = ", ".join(kind.hits)
        raise Misplaced(("target",), f"{target} is a {nature}, and `{do}` hits one of: {able}")


class Fault:
    """A fault in force. Making one applies it; both that and `heal` go into the history."""

    def __init__(self, lab: "Lab", number: int, do: str, target: str) -> None:
        self.number = number
        self.do = do.lower()
        self.target = targets.resolve(target, lab)
        """The node, link, listener or controller that was hit."""
        self.healed = False
        self._lab = lab
        self.t = time.monotonic_ns()
        self._undo = KINDS[self.do].apply(lab, self.target)
        lab.events.emit(
            "fault",
            t=self.t,
            applied=time.monotonic_ns(),
            number=number,
            do=self.do,
            target=self.target,
        )

    def heal(self) -> None:
        """Undo it. A killed program is started again, with its data, and not waited for."""
        if self.healed:
            return
        self.healed = True
        self._lab.events.emit("heal", number=self.number)
        alike = [f for f in self._lab.faults if (f.do, f.target) == (self.do, self.target)]
        # Links count their faults. A program has one state, which the last to heal restores.
        if "link" in KINDS[self.do].hits or all(fault.healed for fault in alike):
            self._undo()

    def __repr__(self) -> str:
        return f"{self.do} of {self.target}" + ", healed" * self.healed
