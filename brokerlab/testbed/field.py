"""A field's agents in a running lab: start them, hold an election, and follow what they do."""

import json
import signal
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

from brokerlab.election import wire
from brokerlab.election.agents.orders import NEW_ORDERS, Orders
from brokerlab.election.contract import Census
from brokerlab.election.radio import Site
from brokerlab.election.readings import WINDOW
from brokerlab.formats.documents import from_arguments, suggestion
from brokerlab.formats.errors import BadInput
from brokerlab.formats.operations import Recorder
from brokerlab.testbed.components.component import START_TIMEOUT_S
from brokerlab.testbed.field_choice import Choice, ReadingPlan
from brokerlab.testbed.field_log import NS, FieldLog, announce
from brokerlab.testbed.field_radio import FieldRadio
from brokerlab.testbed.field_vrrp import Vrrp
from brokerlab.testbed.host.processes import Process
from brokerlab.testbed.lab import Lab
from brokerlab.topologies.sensor_field import layout_of

NOTICE_S = 0.1, 0.001
"""How far ahead an election is set, and more for each host, so that all start it together."""
FINISH_S = 10


class Agents:
    """A context manager. Once entered, every agent runs and waits for `elect`."""

    def __init__(self, lab: Lab, choice: Choice, plan: ReadingPlan | None, seed: int) -> None:
        layout = layout_of(lab.topology)
        assert layout
        self._lab, self._layout, self._choice = lab, layout, choice
        self._orders = Orders(
            str(lab.history), seed, choice.profile, choice.arguments, vrrp=choice.is_vrrp
        )
        if plan:
            self._orders = self._orders._replace(rate=plan.rate, queue=plan.queue, size=plan.size)
        self._orders_file = lab.private / "orders.json"
        self._agents: dict[str, Process] = {}
        self._log = FieldLog(lab.journal.seen)

    def __enter__(self) -> Self:
        lab = self._lab
        lab.progress("starting the agents")
        self._give_orders()
        vrrp = Vrrp(lab, self._orders_file) if self._choice.is_vrrp else None
        since = announce(lab.events, self._layout.radio, self._layout.hosts)
        for host, nodes in self._layout.hosts.items():
            module = f"brokerlab.election.agents.{lab.topology.role(host)}"
            argv: list[str | Path] = [sys.executable, "-Pm", module, self._orders_file, *nodes]
            self._agents[host] = lab.start(host, argv, name=host, essential=True)
            lab.context.processes[host] = [self._agents[host]]
        if vrrp:
            vrrp.start(self._choice.arguments["heartbeat"])
        self._wait_for_all("agent-ready", set(self._agents), since)
        if self._orders.rate:
            self._wait_for_all("uplink-ready", set(self._layout.named("gateway")), since)
        return self

    def __exit__(self, *failure: object) -> None:
        lab = self._lab
        lab.events.emit("field-stopped")
        for agent in self._agents.values():
            agent.signal(signal.SIGTERM)
        for host in self._agents:
            for process in lab.context.processes.pop(host):
                process.stop(FINISH_S)

    def elect(self, *, after_s: float = 0) -> None:
        """Have every node start afresh, and return at once. Call it again to re-elect."""
        at = time.monotonic() + max(after_s, NOTICE_S[0] + NOTICE_S[1] * len(self._agents))
        self._lab.events.emit("election", t=int(at * NS))
        self._give_orders(elect_at=at, mapped=bool(self._orders.read_from))

    def settle(self, timeout_s: float | None = None) -> bool:
        """Wait until the field is quiet, and return whether it became so in time."""
        pace = self._choice.pace

        def is_quiet() -> bool:
            return self._log.trace().is_quiet(self._layout.radio, time.monotonic(), pace)

        quiet = self._wait(is_quiet, timeout_s or pace.longest_s)
        self._lab.events.emit("field-settled", quiet=quiet)
        if not (self._orders.mapped or self._orders.vrrp):
            self._give_orders(mapped=True)
            self._wait(self._is_mapped, FINISH_S)
        return quiet

    def _is_mapped(self) -> bool:
        """Whether the switch leads each live sensor to its leader, so that readings can start."""
        bindings = self._lab.journal.seen("sensor-bound")
        mapped = {wire.name_at(event["sensor"]): event["leader"] for event in bindings}
        trace = self._log.trace()
        dead = trace.dead()
        return all(mapped.get(n) == g for n, g in trace.leaders().items() if g and n not in dead)

    def move(self, positions: Mapping[str, tuple[float, float]]) -> None:
        """Put nodes at new positions, in metres."""
        sites = self._layout.radio.sites
        for name in positions.keys() - sites.keys():
            raise BadInput(f"the field has no node {name!r}; {suggestion(name, sites)}")
        moved = [Site(name, sites[name].kind, *at) for name, at in positions.items()]
        self._lab.events.emit("moved", sites=moved)
        self._lab.component(FieldRadio).move(moved)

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
        recorder = Recorder(self._lab.events)
        for number, sensor in enumerate(self._layout.named("sensor"), first_client):
            recorder.introduce(number, "publisher", sensor, self._orders.queue, window=WINDOW)
        self._give_orders(first_client=first_client, read_from=time.monotonic(), mapped=True)

    def stop_readings(self) -> None:
        """Sensors take no more readings, and go on sending those that they have."""
        if self._orders.read_from:
            self._give_orders(read_until=time.monotonic())

    def finish_readings(self) -> None:
        """Wait, for a bounded time, until each sensor that has a leader has nothing left."""

        def finished() -> bool:
            done = {event["node"] for event in self._lab.journal.seen("readings-finished")}
            census, dead = self.census(), self._log.trace().dead()
            excused = {*census.unreachable, *census.orphans, *dead}
            return done | excused >= set(self._layout.named("sensor"))

        if self._orders.read_until:
            self._wait(finished, FINISH_S)

    def _wait_for_all(self, event: str, hosts: set[str], since: int) -> None:
        def all_said() -> bool:
            return hosts <= {e["by"] for e in self._lab.journal.seen(event) if e["t"] > since}

        self._lab.wait_until(all_said, f"every agent's {event}", START_TIMEOUT_S)

    def _wait(self, condition: Callable[[], bool], timeout_s: float) -> bool:
        deadline = time.monotonic() + timeout_s
        while not condition():
            self._lab.check()
            if time.monotonic() > deadline:
                return False
            time.sleep(0.1)
        return True

    def _give_orders(self, **changes: Any) -> None:
        self._orders = self._orders._replace(**changes)
        draft = self._orders_file.with_suffix(".new")
        draft.write_text(json.dumps(self._orders._asdict()))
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
            choice.check_real(layout)
        except ValueError as error:
            raise BadInput(f"Field(): {error}") from None
        super().__init__(lab, choice, plan, seed)
