"""Applying faults to a running lab and healing them, with each step recorded in its history."""

import threading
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
from brokerlab.testbed.faults import cluster_health, kinds, power, targets
from brokerlab.testbed.faults.settings import Settings

STOP_GRACE_S = 30
"""How long a program has to stop in order, before it is killed."""
_POLL_S = 0.005


@dataclass(eq=False, repr=False)
class Fault:
    """A fault that was applied."""

    number: int
    do: str
    target: str
    """The node, link, listener, controller or command that was hit."""
    t: int
    _stopped: list[str]
    _on_heal: Callable[["Fault"], None]
    healed: bool = field(default=False, init=False)

    def heal(self) -> None:
        """Undo it. A program is started again, with its data, and not waited for.

        A `restart` is healed only once its program has stopped.
        """
        self._on_heal(self)

    @property
    def stops(self) -> list[str]:
        """What it keeps from working, while it is in force."""
        return [] if self.healed else self._stopped

    def __repr__(self) -> str:
        return f"{self.do} of {self.target}{', healed' if self.healed else ''}"


class Injector:
    """Any thread may use it."""

    def __init__(self, context: Context, cluster: Cluster, extensions: Sequence[Extension]) -> None:
        self._context = context
        self._cluster = cluster
        self._extensions = extensions
        self._undo: dict[Fault, Undo] = {}
        """For each fault in force."""
        self._stopping: dict[Fault, threading.Thread] = {}
        """The restarts whose programs have yet to exit."""
        self._overdue: set[Fault] = set()
        """Those of them that are to be healed as soon as they have."""
        self._lock = threading.RLock()
        self._closing = threading.Event()
        self.faults: list[Fault] = []

    def inject(self, do: str, target: str, /, *, hold: bool = False, **arguments: object) -> Fault:
        """Without `hold`, a `restart` returns when its program has been started again."""
        context, do = self._context, do.lower()
        keys = {key.removesuffix("_"): value for key, value in arguments.items()}  # `from_`
        settings = from_arguments(Settings, "inject", **keys)
        lab = context.topology, self._cluster
        try:
            apply = kinds.check(do, target, *lab, settings, self._extensions, context.commands)
        except Misplaced as error:
            raise BadInput(str(error)) from None
        with self._lock:
            fault = self._apply(do, apply, *self._resolve(target, settings))
            stopping = self._stopping.get(fault)
        if do == "reset" or (kinds.KINDS[do].is_brief and not hold):
            fault.heal()
            if stopping:
                stopping.join()
        return fault

    def _resolve(self, target: str, settings: Settings) -> tuple[str, Settings]:
        context, changes = self._context, {}
        hit = targets.resolve(target, context, self._extensions)
        if settings.apart:
            changes["apart"] = targets.resolve(settings.apart, context, self._extensions)
        if settings.direction and context.topology.link(hit) and hit != targets.tidy(target):
            # A link is seen from the node that is written first, and this was written backwards.
            changes["direction"] = "to" if settings.direction == "from" else "from"
        return hit, settings.model_copy(update=changes)

    def _apply(self, do: str, apply: kinds.Apply, hit: str, settings: Settings) -> Fault:
        context, stopped = self._context, self._stopped_by(do, hit, settings)
        fault = Fault(len(self.faults), do, hit, time.monotonic_ns(), stopped, self._heal)
        self._undo[fault] = apply(context, hit, settings)
        applied = time.monotonic_ns()
        context.down.update(stopped)
        self.faults.append(fault)
        host = context.commands.get(hit)
        details = settings.model_dump(mode="json", exclude_none=True)
        event = FaultInjected(fault.number, do, hit, applied, host=host, **details)
        context.events.write(event, fault.t)
        if kinds.KINDS[do].ends_programs:
            # A freeze ends with the program that it froze.
            for freeze in [f for f in self._undo if f.do == "freeze" and f.target in stopped]:
                self._heal(freeze)
        if do == "restart":
            thread = threading.Thread(target=self._see_stopped, args=[fault], daemon=True)
            self._stopping[fault] = thread
            thread.start()
        return fault

    def _stopped_by(self, do: str, hit: str, settings: Settings) -> list[str]:
        context = self._context
        if not kinds.KINDS[do].stops or settings.apart:
            return []
        if do != "power-off":
            return hit.split(",")
        programs = set(power.programs_of(context, hit))
        names = [name for name, own in context.processes.items() if programs.intersection(own)]
        return list(dict.fromkeys([hit, *names]))

    def _see_stopped(self, fault: Fault) -> None:
        """Wait for a restart's programs to exit, kill any that do not, and heal it if it is due."""
        context, deadline = self._context, time.monotonic() + STOP_GRACE_S
        programs = [p for p in context.processes[fault.target] if context.supervisor.holds(p)]
        while not all(each.is_gone for each in programs) and time.monotonic() < deadline:
            if self._closing.wait(_POLL_S):
                return
        with self._lock:
            for program in programs:
                if not program.is_gone:
                    cause = f"had not stopped {STOP_GRACE_S} s after SIGTERM, and was killed"
                    context.events.warn(f"{program.name} {cause}")
                    program.kill()
            del self._stopping[fault]
            if fault in self._overdue:
                self._heal(fault)
                self._overdue.remove(fault)

    def _heal(self, fault: Fault) -> None:
        context = self._context
        with self._lock:
            if fault in self._stopping:
                self._overdue.add(fault)
            elif undo := self._undo.pop(fault, None):
                context.events.write(FaultHealed(fault.number))
                undo()
                context.down.subtract(fault.stops)
                fault.healed = True
                for component in context.components_of(Component):
                    component.after_heal()

    @property
    def is_healing(self) -> bool:
        """Whether a restart that was healed still waits for its program to stop."""
        return bool(self._overdue)

    def close(self) -> None:
        self._closing.set()
        with self._lock:
            threads = list(self._stopping.values())
        for thread in threads:
            thread.join()
        for toggle in self._context.toggles.values():
            toggle.close()

    def steer_to(self, state: cluster_health.State, target: str) -> bool:
        """Take a step towards the state that a `when:` asks for, and return whether it holds."""
        context = self._context
        if self._stopping or self.is_healing or not cluster_health.is_whole(context):
            return False
        try:
            hit = None if state == "whole" else targets.resolve(target, context, self._extensions)
        except targets.NoTarget:
            return False
        return cluster_health.place_leaders(context, state, hit)
