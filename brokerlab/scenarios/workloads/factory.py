"""The `factory` workload: six cameras, an arm and two vehicles assemble kits.

Every device streams telemetry, which goes through the message checker, and takes remote calls
from a supervisor. Motion is scripted, so what a run measures is the time between motions.
"""

from collections import defaultdict
from itertools import cycle
from typing import Any, ClassVar, Literal

from pydantic import Field

from brokerlab.formats.events.clients import KitFinished
from brokerlab.formats.events.run import Problem
from brokerlab.scenarios.clients.plan import ClientPlan, Plan, Role
from brokerlab.scenarios.workloads.base import (
    Activity,
    NodeName,
    Offset,
    Stage,
    Workload,
    check_host,
)
from brokerlab.scenarios.workloads.workers import Workers
from brokerlab.topologies.topology import Topology

_CAMERAS = [f"camera{number}" for number in range(1, 7)]
# Device -> its telemetry: messages a second, and their bytes.
_DEVICES = {
    "arm": (50, 256),
    "vehicle1": (10, 128),
    "vehicle2": (10, 128),
    **dict.fromkeys(_CAMERAS, (10, 4096)),
}
_LOOK = [(camera, 0.0) for camera in _CAMERAS]
_PLACE_PART = [*_LOOK, ("arm", 4.0), ("arm", 0.5), ("arm", 4.0), ("arm", 0.5), ("camera6", 0.0)]
_KIT = [("vehicle1", 2.0), *_PLACE_PART, *_PLACE_PART, ("vehicle2", 5.0)]
"""The calls that make one kit of two parts, each with its seconds of motion: 25 in all."""

_SPARE_S = 120
_WINDOW = 100


class Factory(Workload):
    kind: Literal["factory"]
    hosts: list[NodeName] | None = Field(default=None, min_length=1)
    """The supervisor takes the first and the devices the rest, in turn. By default, all clients."""
    kits: int = Field(default=1, ge=1, le=1000)
    speed: float = Field(default=1, ge=0.5, le=1000)
    """How many times faster than scripted the devices move."""
    start: Offset = 0

    measures: ClassVar = frozenset({"lost", "unexpected", "duplicated", "reordered", "outage"})

    @property
    def start_s(self) -> float:
        return self.start

    @property
    def ends_by_itself(self) -> bool:
        return True

    def check(self, topology: Topology) -> None:
        for index, host in enumerate(self.hosts or ["h1"]):
            check_host(("hosts", index), host, topology.clients, topology)

    def prepare(self, stage: Stage) -> Activity:
        hosts = cycle(self.hosts or stage.topology.clients)
        office = next(hosts)
        prefix = stage.process_name("line", office)
        telemetry, replies = f"{prefix}.telemetry", f"{prefix}.supervisor"
        stage.queues.add(telemetry)

        def plan(role: Role, host: str, queue: str, rate: int | None = None, **more: Any) -> Plan:
            (number,) = stage.client_numbers(1)
            client = ClientPlan(number, self.start, rate=rate, phase=number % 10 / 10)
            return Plan(
                role, host, queue, [client], _WINDOW, redeclare=not stage.shared_queues, **more
            )

        script = [(f"{prefix}.{device}", motion_s / self.speed) for device, motion_s in _KIT]
        supervisor = plan("supervisor", office, replies, script=script, kits=self.kits)
        plans = defaultdict(list, {office: [supervisor]})
        for (device, (rate, size)), host in zip(_DEVICES.items(), hosts, strict=False):
            plans[host].append(plan("device", host, f"{prefix}.{device}", script=[(replies, 0)]))
            plans[host].append(plan("publisher", host, telemetry, rate, size=size))
        line = _Line(stage, supervisor)
        line.launch("consumer", [plan("consumer", office, telemetry)])
        for own in plans.values():
            line.launch("factory", own)
        return line


class _Line(Workers):
    def __init__(self, stage: Stage, supervisor: Plan) -> None:
        super().__init__(stage)
        self._supervisor = supervisor
        self._kit_s = sum(motion_s for _, motion_s in supervisor.script)
        self._done, self._done_at_s, self._stuck = 0, supervisor.clients[0].start_s, False

    def poll(self, elapsed_s: float) -> None:
        if (done := self._kits_done()) > self._done:
            self._done, self._done_at_s = done, elapsed_s
        self._stuck = elapsed_s - self._done_at_s > self._kit_s + _SPARE_S

    @property
    def holds_run_open(self) -> bool:
        return self._done < self._supervisor.kits and not self._stuck

    def stop_sending(self) -> None:
        if (done := self._kits_done()) < self._supervisor.kits:
            text = f"the factory finished {done} of its {self._supervisor.kits} kits"
            self.stage.events.write(Problem(text))
        super().stop_sending()

    def _kits_done(self) -> int:
        number = self._supervisor.clients[0].number
        return sum(kit.client == number for kit in self.stage.lab.journal.events(KitFinished))
