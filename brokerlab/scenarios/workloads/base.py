"""What every kind of workload offers the runner, and what the runner offers it."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import AfterValidator, Field

from brokerlab.brokers.kinds import Kind
from brokerlab.formats.documents import Misplaced, Model, Place, suggestion
from brokerlab.formats.errors import BrokerlabError
from brokerlab.formats.events.log import EventLog
from brokerlab.formats.units import Seconds
from brokerlab.testbed.cluster import Cluster
from brokerlab.testbed.lab import Lab
from brokerlab.topologies.topology import Topology

MAX_DURATION_S = 24 * 3600
_MAX_WORD_BYTES = 100_000  # under the kernel's limit for one argument


def _word(text: str) -> str:
    if "\0" in text or len(text.encode()) > _MAX_WORD_BYTES:
        raise ValueError(f"a program takes no NUL character, and at most {_MAX_WORD_BYTES:,} bytes")
    return text


Offset = Annotated[Seconds, Field(le=MAX_DURATION_S)]
Period = Annotated[Seconds, Field(gt=0, le=MAX_DURATION_S)]
NodeName = Annotated[str, AfterValidator(str.lower)]
Word = Annotated[str, AfterValidator(_word)]


class Failed(BrokerlabError):
    """Ends a run early with a failing verdict."""

    exit_code = 1


@dataclass
class Stage:
    """A lab that is ready, just before time zero."""

    lab: Lab
    topology: Topology
    events: EventLog
    scenario_folder: Path
    run_folder: Path
    seed: int
    duration_s: float | None
    shared_queues: bool
    """Whether the brokers form one cluster, so that a queue declared on one exists on all."""
    workloads: "Sequence[Workload]" = ()
    queues: set[str] = field(default_factory=set)
    """Those to drain at the end."""
    subscribers: dict[int, tuple[str, int]] = field(default_factory=dict)
    """The queue and QoS of each built-in client that consumes, by its number."""
    ops_files: dict[str, tuple[str, str]] = field(default_factory=dict)
    """The host of each command and the path of its $BROKERLAB_OPS, by its name."""
    _clients: int = 0
    _names: dict[str, int] = field(default_factory=dict)

    @property
    def call_queues(self) -> list[str]:
        """Those of a factory's remote calls, which are no part of the account."""
        return sorted({queue for queue, _ in self.subscribers.values()} - self.queues)

    def client_numbers(self, count: int) -> range:
        self._clients += count
        return range(self._clients - count, self._clients)

    def process_name(self, kind: str, host: str) -> str:
        """`command-h1`, then `command-h1-2`, and so on. It names the log."""
        name = f"{kind}-{host}"
        count = self._names[name] = self._names.get(name, 0) + 1
        return name if count == 1 else f"{name}-{count}"


class Activity:
    """A workload in a run. Each hook is called on all activities before the next is on any."""

    def wait_ready(self) -> None:
        """Block until it could start at once."""

    def begin(self) -> None:
        """It is time zero."""

    def poll(self, elapsed_s: float) -> None:
        """Called many times a second while the load runs."""

    @property
    def holds_run_open(self) -> bool:
        """Whether a run without a `duration` must go on for its sake."""
        return False

    @property
    def is_stalled(self) -> bool:
        """Whether it waits for a server that the lab cannot ask, so that `overtime` must go on."""
        return False

    def stop_sending(self) -> None:
        """The load is over. Must not block."""

    def finish_sending(self) -> None:
        """Wait, for a bounded time, for the answers to what was sent."""

    def after_load(self) -> None:
        """Read back what was sent, in a bounded time."""

    def stop(self) -> None:
        """Stop receiving too, and end. The drain comes next."""


class Workload(Model):
    """One entry under `workloads:`."""

    kind: str
    measures: ClassVar[frozenset[str]] = frozenset()
    """The keys of `expect` that it can measure."""
    is_simulated: ClassVar[bool] = False
    """Whether its system runs it in the simulator too."""

    @property
    def start_s(self) -> float:
        """When the last of its clients starts."""
        return 0

    @property
    def ends_by_itself(self) -> bool:
        """Whether its end ends a run that has no `duration`."""
        return False

    def check(self, topology: Topology) -> None:
        """Raise Misplaced if it does not fit the topology."""

    def check_broker(self, kind: Kind) -> None:
        """Raise Misplaced if it asks for what this kind of broker lacks."""
        if cause := kind.objection(getattr(self, "queue", "")):
            raise Misplaced(("queue",), cause)

    def check_company(self, cluster: Cluster, workloads: "Sequence[Workload]") -> None:
        """Raise Misplaced if it does not go with the cluster's settings or the other workloads."""

    def check_machine(self, scenario_folder: Path) -> None:
        """Raise Misplaced if it needs something that this machine lacks."""

    @abstractmethod
    def prepare(self, stage: Stage) -> Activity: ...


def check_host(place: Place, host: str, hosts: list[str], topology: Topology) -> None:
    if host in hosts:
        return
    problem = f"no host is named {host!r}"
    if host in topology.graph:
        problem = f"{host} is a {topology.role(host)}, which cannot run this workload"
    offer = suggestion(host, hosts) if hosts else "the topology has no client"
    raise Misplaced(place, f"{problem}; {offer}")
