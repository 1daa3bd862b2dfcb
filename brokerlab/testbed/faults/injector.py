"""Applying faults to a running lab and healing them, with each step recorded in its history."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from brokerlab.formats.documents import Misplaced, from_arguments
from brokerlab.formats.errors import BadInput
from brokerlab.formats.events.run import FaultHealed, FaultInjected
from brokerlab.testbed.cluster import Cluster
from brokerlab.testbed.components.component import Component
from brokerlab.testbed.context import Context
from brokerlab.testbed.extension import Extension, Undo
from brokerlab.testbed.faults import cluster_health, kinds, targets
from brokerlab.topologies.topology import Shaping


@dataclass(eq=False, repr=False)
class Fault:
    """A fault that was applied."""

    number: int
    do: str
    target: str
    """The node, link, listener or controller that was hit."""
    t: int
    _on_heal: Callable[["Fault"], None]
    healed: bool = field(default=False, init=False)

    def heal(self) -> None:
        """Undo it. A killed program is started again, with its data, and not waited for."""
        if not self.healed:
            self._on_heal(self)

    @property
    def stops(self) -> list[str]:
        """What it keeps from working, while it is in force."""
        return [] if self.healed or kinds.KINDS[self.do].shapes else self.target.split(",")

    def __repr__(self) -> str:
        return f"{self.do} of {self.target}{', healed' if self.healed else ''}"


class Injector:
    def __init__(self, context: Context, cluster: Cluster, extensions: Sequence[Extension]) -> None:
        self._context = context
        self._cluster = cluster
        self._extensions = extensions
        self._undo: dict[Fault, Undo] = {}
        self.faults: list[Fault] = []

    def inject(self, do: str, target: str, **settings: object) -> Fault:
        context, extensions = self._context, self._extensions
        shaping = from_arguments(Shaping, "inject", **settings)
        try:
            apply = kinds.check(do, target, context.topology, self._cluster, shaping, extensions)
        except Misplaced as error:
            raise BadInput(str(error)) from None
        hit = targets.resolve(target, context, extensions)
        fault = Fault(len(self.faults), do.lower(), hit, time.monotonic_ns(), self._heal)
        self._undo[fault] = apply(context, hit, shaping) if shaping.given else apply(context, hit)
        applied = time.monotonic_ns()
        context.down.update(fault.stops)
        self.faults.append(fault)
        event = FaultInjected(
            fault.number, fault.do, hit, applied, **shaping.model_dump(mode="json")
        )
        context.events.write(event, fault.t)
        return fault

    def _heal(self, fault: Fault) -> None:
        self._context.down.subtract(fault.stops)
        fault.healed = True
        self._context.events.write(FaultHealed(fault.number))
        alike = [each for each in self.faults if (each.do, each.target) == (fault.do, fault.target)]
        if kinds.KINDS[fault.do].stacks or all(each.healed for each in alike):
            self._undo[fault]()
        for component in self._context.components_of(Component):
            component.after_heal()

    def steer_to(self, state: cluster_health.State, target: str) -> bool:
        """Take a step towards the state that a `when:` asks for, and return whether it holds."""
        context = self._context
        if not cluster_health.is_whole(context):
            return False
        try:
            hit = None if state == "whole" else targets.resolve(target, context, self._extensions)
        except targets.NoTarget:
            return False
        return cluster_health.place_leaders(context, state, hit)
