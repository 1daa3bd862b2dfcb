"""A field's agents in a running lab: start them, hold an election, and follow what they do."""

import signal
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import msgspec

from brokerlab.controller_apps.handover.events import SensorBound
from brokerlab.formats.documents import from_arguments, suggestion
from brokerlab.formats.errors import BadInput
from brokerlab.formats.events.clients import ClientStarted
from brokerlab.formats.events.log import Event
from brokerlab.nodes.orders import NEW_ORDERS
from brokerlab.nodes.records import AgentReady
from brokerlab.systems.election import power
from brokerlab.systems.election.agents import addresses
from brokerlab.systems.election.agents.batteries import BatteryFile
from brokerlab.systems.election.agents.orders import FieldOrders
from brokerlab.systems.election.agents.readings import WINDOW
from brokerlab.systems.election.census import Census
from brokerlab.systems.election.events import (
    ElectionStarted,
    FieldSettled,
    FieldStopped,
    NodesMoved,
    ReadingsAwaited,
    ReadingsFinished,
    UplinkReady,
)
from brokerlab.systems.election.field_log import NS, FieldLog, laid_out
from brokerlab.systems.election.lab.radio_rules import FieldRadio
from brokerlab.systems.election.lab.vrrp import Vrrp
from brokerlab.systems.election.settings import Choice, ReadingPlan
from brokerlab.testbed.context import START_TIMEOUT_S
from brokerlab.testbed.host.processes import Process
from brokerlab.testbed.lab import Lab
from brokerlab.topologies.radio import Site
from brokerlab.topologies.sensor_field import layout_of

NOTICE_S = 0.1, 0.001
"""How far ahead an election is set, and more for each host, so that all start it together."""
FINISH_S = 10
MIN_PATIENCE_S = 1.0
"""A gateway waits this long for its brokers at least, which outlasts two of TCP's retries."""


class Agents:
    """A field's agents, as a context manager. Once entered, they run and wait for `elect`."""

    def __init__(self, lab: Lab, choice: Choice, plan: ReadingPlan | None, seed: int) -> None:
        layout = layout_of(lab.topology)
        assert layout
        self._lab, self._layout, self._choice = lab, layout, choice
        battery_file = str(lab.private / "batteries") if layout.energy else None
        self._batteries = BatteryFile(battery_file, layout.radio.sites) if battery_file else None
        self._orders = FieldOrders(
            history=str(lab.history),
            seed=seed,
            user_file=choice.user_file,
            profile=choice.profile,
            options=choice.arguments,
            places=self._places(),
            reach=layout.radio.reach,
            radio_model=power.radio_model(layout.energy) if layout.energy else None,
            batteries=battery_file,
            vrrp=choice.is_vrrp,
            gateways=len(layout.named("gateway")),
            patience_s=max(choice.pace.still_s, MIN_PATIENCE_S),
            rate=plan.rate if plan else None,
            queue=plan.queue if plan else "",
            size=plan.size if plan else 0,
        )
        self._orders_file = lab.private / "orders.json"
        self._agents: dict[str, Process] = {}
        self._log = FieldLog(lab.journal)

    def __enter__(self) -> Self:
        lab = self._lab
        lab.progress("starting the agents")
        self._give_orders()
        vrrp = Vrrp(lab, self._orders_file) if self._choice.is_vrrp else None
        since = lab.events.write(laid_out(self._layout.radio, self._layout.hosts))
        for host, nodes in self._layout.hosts.items():
            module = f"brokerlab.systems.election.agents.{lab.topology.role(host)}"
            argv: list[str | Path] = [sys.executable, "-Pm", module, self._orders_file, *nodes]
            self._agents[host] = lab.start(host, argv, name=host, essential=True)
            lab.context.processes[host] = [self._agents[host]]
        if vrrp:
            vrrp.start(self._choice.arguments["heartbeat"])
        self._wait_for_all(AgentReady, set(self._agents), since)
        if self._orders.rate:
            self._wait_for_all(UplinkReady, set(self._layout.named("gateway")), since)
        return self

    def __exit__(self, *failure: object) -> None:
        lab = self._lab
        self.hold_batteries()
        lab.events.write(FieldStopped())
        for agent in self._agents.values():
            agent.signal(signal.SIGTERM)
        for host in self._agents:
            for process in lab.context.processes.pop(host):
                process.stop(FINISH_S)

    def elect(self, *, after_s: float = 0) -> None:
        """Have every node start afresh, and return at once. Call it again to re-elect."""
        at = time.monotonic() + max(after_s, NOTICE_S[0] + NOTICE_S[1] * len(self._agents))
        self._lab.events.write(ElectionStarted(self._choice.pace.still_s), t=int(at * NS))
        if self._batteries and self._layout.energy:
            full_j = power.capacities(self._layout.energy, self._layout.radio)
            self._batteries.fill(full_j)
            self._lab.events.write(power.levels(full_j), t=int(at * NS))
        self._give_orders(start_at=at, mapped=bool(self._orders.read_from))

    def settle(self, timeout_s: float | None = None) -> bool:
        """Wait until the field is quiet, and return whether it became so in time."""
        pace = self._choice.pace

        def is_quiet() -> bool:
            return self._log.trace().is_quiet(self._layout.radio, time.monotonic(), pace)

        quiet = self._wait(is_quiet, timeout_s or pace.longest_s)
        self._lab.events.write(FieldSettled(quiet))
        if not (self._orders.mapped or self._orders.vrrp):
            self._give_orders(mapped=True)
            self._wait(self._is_mapped, FINISH_S)
        return quiet

    def _is_mapped(self) -> bool:
        """Whether the switch leads each live sensor to its leader, so that readings can start."""
        bindings = self._lab.journal.events(SensorBound)
        mapped = {addresses.name_at(event.sensor): event.leader for event in bindings}
        trace = self._log.trace()
        dead = trace.dead()
        return all(mapped.get(n) == g for n, g in trace.leaders().items() if g and n not in dead)

    def move(self, positions: Mapping[str, tuple[float, float]]) -> None:
        """Put nodes at new positions, in metres."""
        sites = self._layout.radio.sites
        for name in positions.keys() - sites.keys():
            raise BadInput(f"the field has no node {name!r}; {suggestion(name, sites)}")
        moved = [Site(name, sites[name].kind, *at) for name, at in positions.items()]
        self._lab.events.write(NodesMoved(moved))
        self._lab.component(FieldRadio).move(moved)
        self._give_orders(places=self._places())

    def _places(self) -> dict[str, tuple[float, float]]:
        return {name: (x, y) for name, _, x, y in self._layout.radio.sites.values()}

    def hold_batteries(self) -> None:
        """Record what each battery has left, and draw on none until the next election."""
        if self._batteries and self._batteries.is_drawn_on:
            self._lab.events.write(power.levels(self._batteries.hold()))

    def leaders(self) -> dict[str, str | None]:
        """Whom each sensor follows now."""
        return self._log.trace().leaders()

    def census(self) -> Census:
        """The lists `awake`, `orphans`, `unreachable`, `misled` and `spare`, as of now."""
        return self._log.trace().census(self._layout.radio)

    def start_readings(self, first_client: int = 0) -> None:
        """Every sensor takes readings from now on. n1 is the history's client `first_client`."""
        if not self._orders.rate:
            raise BadInput("start_readings(): give Field() its `readings`, like {'rate': 1}")
        for number, sensor in enumerate(self._layout.named("sensor"), first_client):
            queue, rate = self._orders.queue, self._orders.rate
            started = ClientStarted(number, "publisher", sensor, queue, window=WINDOW, rate=rate)
            self._lab.events.write(started)
        self._give_orders(first_client=first_client, read_from=time.monotonic(), mapped=True)

    def stop_readings(self) -> None:
        """Sensors take no more readings, and go on sending those that they have."""
        self.hold_batteries()
        if self._orders.read_from:
            self._give_orders(read_until=time.monotonic())

    def finish_readings(self) -> None:
        """Wait, for a bounded time, until each reachable sensor has nothing left."""

        def finished() -> bool:
            events = self._lab.journal.events(ReadingsFinished)
            done = {event.node for event in events if event.t >= stopped}
            trace = self._log.trace()
            excused = {*trace.census(self._layout.radio).unreachable, *trace.dead()}
            return done | excused >= set(self._layout.named("sensor"))

        if self._orders.read_until:
            stopped = int(self._orders.read_until * NS)
            self._wait(finished, max(FINISH_S, self._choice.pace.longest_s))
            self._lab.events.write(ReadingsAwaited())

    def _wait_for_all(self, kind: type[Event], hosts: set[str], since: int) -> None:
        def all_wrote() -> bool:
            return hosts <= {e.by for e in self._lab.journal.events(kind) if e.t > since}

        self._lab.wait_until(all_wrote, f"every agent's {kind.tag()}", START_TIMEOUT_S)

    def _wait(self, condition: Callable[[], bool], timeout_s: float) -> bool:
        deadline = time.monotonic() + timeout_s
        while not condition():
            self._lab.check()
            if time.monotonic() > deadline:
                return False
            time.sleep(0.1)
        return True

    def _give_orders(self, **changes: Any) -> None:
        self._orders = msgspec.structs.replace(self._orders, **changes)
        draft = self._orders_file.with_suffix(".new")
        draft.write_bytes(msgspec.json.encode(self._orders))
        draft.replace(self._orders_file)
        for agent in self._agents.values():
            agent.signal(NEW_ORDERS)


class Field(Agents):
    """The sensors and gateways of a lab on a `sensor_field`, for scripts.

    `profile` and `options` are as under a scenario's `election:`, and `readings` has the keys of
    that workload.
    """

    def __init__(
        self,
        lab: Lab,
        *,
        profile: str = "coverage",
        options: Mapping[str, object] | None = None,
        readings: Mapping[str, object] | None = None,
        seed: int = 1,
    ) -> None:
        choice = from_arguments(Choice, "Field", profile=profile, options=options or {})
        plan = None if readings is None else from_arguments(ReadingPlan, "Field", **readings)
        if not (layout := layout_of(lab.topology)):
            raise BadInput("Field(): the lab's topology is not a sensor field")
        try:
            choice.check_emulated(layout, has_readings=bool(plan))
        except ValueError as error:
            raise BadInput(f"Field(): {error}") from None
        super().__init__(lab, choice, plan, seed)
