"""A system's section of a scenario file: what it adds to the file, and to each engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import ClassVar, Literal, NamedTuple, Protocol

from brokerlab.formats.documents import Model
from brokerlab.formats.events.log import EventLog
from brokerlab.scenarios.workloads.base import Activity, Stage, Workload
from brokerlab.testbed.cluster import Cluster
from brokerlab.testbed.extension import Extension
from brokerlab.testbed.faults.settings import Settings
from brokerlab.topologies.plans import Plan
from brokerlab.topologies.topology import Topology

Engine = Literal["emulated", "simulated"]


class ScenarioView(Protocol):
    """What a section may read of the rest of its scenario."""

    @property
    def seed(self) -> int: ...
    @property
    def topology(self) -> Plan: ...
    @property
    def network(self) -> Topology: ...
    @property
    def cluster(self) -> Cluster: ...
    @property
    def workloads(self) -> tuple[Workload, ...]: ...
    @property
    def duration_s(self) -> float | None: ...
    @property
    def is_simulated(self) -> bool: ...
    @property
    def sections(self) -> list["Section"]: ...


class Hit(NamedTuple):
    """A fault in force in a simulation."""

    target: str
    heal: Callable[[], None]
    apart: str | None = None
    """The nodes that its `from` matched."""


class Simulation(ABC):
    """A system on a simulated clock, which the engine moves. It writes its own events."""

    @property
    @abstractmethod
    def now_s(self) -> float: ...

    def is_ready(self) -> bool:
        """Whether time zero can come. The clock moves on until it can."""
        return True

    @abstractmethod
    def run_until(self, at_s: float) -> None: ...

    @abstractmethod
    def inject(self, do: str, target: str, settings: Settings) -> Hit | None:
        """Apply a fault now. None if its target matches nothing."""

    @property
    def step_s(self) -> float:
        """How far the clock may move before the engine looks at it again."""
        return 0.25

    @property
    def holds_run_open(self) -> bool:
        """Whether a run without a `duration` must go on for its sake."""
        return False

    def finish(self) -> None:
        """The load is over. Run on, for a bounded time, until what was begun has ended."""
        return


class Section(Model):
    """The base of every system's section. Each check raises Misplaced."""

    key: ClassVar[str]
    """Its name at the top level of the file."""
    topology_kinds: ClassVar[Mapping[str, type[Plan]]] = {}
    workload_kinds: ClassVar[Mapping[str, type[Workload]]] = {}
    bounds: ClassVar[Mapping[str, str]] = {}
    """The counts that it adds to `expect`, each with what a scenario needs to measure it."""
    share_bounds: ClassVar[tuple[str, ...]] = ()
    """Those of them that may be written as a share, like `1%`."""
    lasting_bounds: ClassVar[tuple[str, ...]] = ()
    """Those of them that have no default, and that a hunt holds to 0 once its faults are over."""
    timing_bounds: ClassVar[tuple[str, ...]] = ()
    """Those that any fault breaks if it lasts long enough, and that a hunt leaves out."""
    extension: ClassVar[Extension] = Extension()
    """What it adds to a lab, its fault targets included."""
    drives: ClassVar[tuple[str, ...]] = ()
    """The keys of other sections that its simulation runs too, if the file has them."""

    @classmethod
    def is_implied_by(cls, topology: Plan) -> bool:
        """Whether a file with this topology has the section even if it leaves it out."""
        return False

    @property
    def chosen_engine(self) -> Engine | None:
        """For a section that has an `engine` key of its own."""
        return None

    def add_hosts(self, topology: Topology) -> None:
        """Add its own hosts to a topology that was just built."""

    def measures(self, scenario: ScenarioView) -> set[str]:
        """The keys of `expect` that it measures, besides those of the workloads."""
        return set()

    def check(self, scenario: ScenarioView) -> None:
        """Check that the scenario can hold it. An error's place starts at the top of the file."""

    @abstractmethod
    def check_simulated_fault(
        self, do: str, target: str, settings: Settings, scenario: ScenarioView
    ) -> None:
        """Check that its simulation can apply a fault. An error's place is a key of the fault."""

    def check_emulated_fault(
        self, do: str, target: str, settings: Settings, scenario: ScenarioView
    ) -> None:
        """Refuse a fault that a lab can apply, and that would not do what it seems to."""

    def fault_targets(self, scenario: ScenarioView) -> list[str]:
        """Its own names for targets, besides the topology's and its extension's selectors."""
        return []

    def spare_targets(self, scenario: ScenarioView) -> list[str]:
        """The targets of which any one may be gone for good, with the verdict still owed."""
        return []

    @abstractmethod
    def emulate(self, scenario: ScenarioView, stage: Stage) -> Activity: ...

    @abstractmethod
    def simulate(self, scenario: ScenarioView, events: EventLog) -> Simulation: ...
