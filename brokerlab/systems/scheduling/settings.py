"""The keys under `scheduling:`, and the run that they make of a scenario."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Self

import msgspec
from pydantic import Field, ValidationInfo, field_serializer, field_validator, model_validator

from brokerlab.formats.documents import Misplaced, Model, Text, blaming
from brokerlab.scenarios.model import user_options
from brokerlab.scenarios.model.section import ScenarioView
from brokerlab.scenarios.workloads.base import NodeName, Period
from brokerlab.systems.scheduling.events import WorkersNamed
from brokerlab.systems.scheduling.inputs.base import Cores
from brokerlab.systems.scheduling.inputs.load import Load
from brokerlab.systems.scheduling.logic.dispatcher import make_scheduler
from brokerlab.systems.scheduling.logic.host import Setup
from brokerlab.systems.scheduling.logic.routes import Cable, Routes
from brokerlab.systems.scheduling.model import CENTRE, Tier, Worker
from brokerlab.systems.scheduling.scheduler import Scheduler
from brokerlab.systems.scheduling.schedulers import table
from brokerlab.systems.scheduling.tiers import Price, Speed, Tiers
from brokerlab.topologies.topology import Topology


class WorkerSettings(Model):
    """One entry under `scheduling.workers`. On `tiers`, a key that is left out is the tier's."""

    tier: Tier | None = None
    cores: Cores | None = None
    speed: Speed | None = None
    true_speed: Speed | None = None
    price: Price | None = None
    transfer_price: Price | None = None
    rack: Text | None = None
    labels: dict[str, float] | None = None


_DEFAULTS: dict[str, Any] = {"tier": "fog", "cores": 1, "speed": 1.0, "price": 0.0}


class SchedulingSettings(Model):
    scheduler: str = "fifo"
    """A built-in one, or `file.py:Class`."""
    options: dict[str, Any] = Field(default_factory=dict)
    workers: dict[NodeName, WorkerSettings] = Field(default_factory=dict)
    report: Annotated[Period, Field(ge=0.01)] = 1
    """How often a busy worker reports."""
    timeout: Annotated[Period, Field(ge=0.1)] = 2
    """The silence after which a worker is down, or a fetch has failed."""
    patience: Period = 15
    """How long nothing may run before the tasks that are left are lost."""
    share_links: bool = True
    """Without this, each simulated fetch has its links to itself, as planners like HEFT assume."""
    slow_start: bool = False
    """Whether a simulated fetch pays for TCP's handshake and slow start, as a lab's does."""
    charge_deciding: bool = False
    """Whether the simulator delays a scheduler's actions by the time that it really took."""

    @field_validator("scheduler")
    @classmethod
    def _located(cls, text: str, info: ValidationInfo) -> str:
        return user_options.locate(text, table.BUILT_IN, "scheduler", info)

    @model_validator(mode="after")
    def _usable(self) -> Self:
        with blaming("scheduler"):
            if self.kind.on_ready is Scheduler.on_ready:
                raise ValueError(f"{self.kind.__name__} has no method `on_ready`")
        with user_options.blamed("scheduler", self.user_file):
            msgspec.msgpack.encode(dict(self._options))  # as they travel to the agents
        if self.patience < 2 * self.timeout:
            raise Misplaced(("patience",), "this must be at least twice `timeout`")
        return self

    @field_serializer("options")
    def _with_defaults(self, _: object) -> dict[str, Any]:
        return self._options.model_dump(mode="json")

    @cached_property
    def kind(self) -> type[Scheduler]:
        return table.find(self.scheduler)

    @cached_property
    def _options(self) -> Model:
        return user_options.checked(self.kind, self.options)

    @property
    def user_file(self) -> str | None:
        return self.scheduler.rpartition(":")[0] or None

    def setup(self, scenario: ScenarioView) -> Setup:
        plan, network = scenario.topology, scenario.network
        described = dict(plan.workers()) if isinstance(plan, Tiers) else {}
        for name, own in self.workers.items():
            described[name] = described.get(name, {}) | own.model_dump(exclude_none=True)
        workers, true_speeds = [], {}
        for name, keys in described.items():
            keys = _DEFAULTS | {"rack": network.uplink(name).far.node} | keys
            true_speeds[name] = keys.pop("true_speed", keys["speed"])
            workers.append(Worker(name, **keys))
        return Setup(
            scenario.seed,
            workers,
            true_speeds,
            self.scheduler,
            dict(self._options),
            self.report,
            self.timeout,
        )


@dataclass(frozen=True)
class Experiment:
    """What either engine runs."""

    settings: SchedulingSettings
    scenario: ScenarioView

    @cached_property
    def setup(self) -> Setup:
        return self.settings.setup(self.scenario)

    @cached_property
    def load(self) -> Load:
        return Load(self.scenario.workloads, self.setup.workers)

    @cached_property
    def cables(self) -> list[Cable]:
        return cables_of(self.scenario.network)

    @cached_property
    def routes(self) -> Routes:
        return Routes(self.cables, self.scenario.network.switches)

    @cached_property
    def sites(self) -> list[str]:
        """Where an instance of the scheduler runs."""
        return list(dict.fromkeys([CENTRE, *self.unstarted_scheduler().sites()]))

    def unstarted_scheduler(self) -> Scheduler:
        return make_scheduler(self.settings.kind, self.setup, self.routes, CENTRE, None)

    def workers_named(self) -> WorkersNamed:
        keys = "name", "tier", "cores", "price", "transfer_price"
        return WorkersNamed(*([getattr(each, key) for each in self.setup.workers] for key in keys))


def cables_of(network: Topology) -> list[Cable]:
    """Of parallel links, the first."""
    cables = []
    for link in (each for each in network.links if each.number == 1):
        shaping = network.shaping_of(link)
        bandwidth = shaping.bandwidth / 8 if shaping.bandwidth else math.inf
        cables.append(Cable(link.near.node, link.far.node, shaping.delay, bandwidth))
    return cables
