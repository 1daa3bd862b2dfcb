"""The scenario file: what it may say, and the checks that need more than one of its parts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from brokerlab.formats import documents
from brokerlab.formats.documents import Document, Misplaced, blaming
from brokerlab.formats.errors import CannotRun
from brokerlab.scenarios.election import Election, check_simulated_fault
from brokerlab.scenarios.model.expect import NEEDS, Expect
from brokerlab.scenarios.model.faults import MAX_FAULTS, Fault
from brokerlab.scenarios.workloads.base import Period
from brokerlab.scenarios.workloads.command import Command
from brokerlab.scenarios.workloads.kinds import AnyWorkload
from brokerlab.scenarios.workloads.messaging import MAX_CONNECTIONS, Clients, Publisher
from brokerlab.testbed.cluster import Cluster, from_word
from brokerlab.testbed.extras import Extras
from brokerlab.testbed.faults import kinds, targets
from brokerlab.testbed.field_extension import FieldExtension
from brokerlab.topologies.kinds import AnyPlan
from brokerlab.topologies.sensor_field import SensorField
from brokerlab.topologies.topology import Topology

DEFAULT_DURATION_S = 10
MAX_PROCESSES = 500
MAX_MESSAGES = 100_000_000


class Scenario(Extras):
    version: int = 1
    name: str | None = Field(default=None, min_length=1, max_length=200)
    seed: int = Field(default=1, ge=0, lt=2**63)
    topology: AnyPlan
    cluster: Annotated[
        Cluster, BeforeValidator(from_word, json_schema_input_type=Cluster | Literal["none"])
    ] = Field(default_factory=Cluster)
    election: Election | None = None
    workloads: tuple[AnyWorkload, ...] = Field(default=(), max_length=MAX_PROCESSES)
    duration: Period | None = None
    faults: tuple[Fault, ...] = Field(default=(), max_length=MAX_FAULTS)
    expect: Expect = Field(default_factory=Expect)

    @field_validator("election")
    @classmethod
    def _implied(cls, election: Election | None, info: ValidationInfo) -> Election | None:
        is_field = isinstance(info.data.get("topology"), SensorField)
        return election or (Election() if is_field else None)

    @field_validator("version")
    @classmethod
    def _readable(cls, version: int) -> int:
        if version != 1:
            raise ValueError("this release reads version 1 only")
        return version

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        self.captured(self.network)
        with blaming("cluster"):
            self.cluster.check(self.network)
        if self.election:
            self.election.check(self)
        for index, workload in enumerate(self.workloads):
            with blaming("workloads", index):
                workload.check(self.network)
                workload.check_broker(self.cluster.kind)
                if not self.cluster.has_brokers and not isinstance(workload, Command):
                    raise Misplaced(("kind",), "with `cluster: none` only a `command` can run")
                self._check_time("start", workload.start_s)
        for index, fault in enumerate(self.faults):
            with blaming("faults", index):
                self._check_time("at", fault.latest_s)
                for do, target in product(fault.do, fault.target):
                    shaping = fault.shaping_for(do)
                    if self.is_simulated:
                        check_simulated_fault(do, target, shaping, self)
                    else:
                        kinds.check(
                            do, target, self.network, self.cluster, shaping, [FieldExtension()]
                        )
                    self._check_leadership(fault, target)
        for name in self.expect.unmeasured(self.measures):
            raise Misplaced(("expect", name), f"not measured here: it needs {NEEDS[name]}")
        if self.expect.orphans is not None and not self.election:
            raise Misplaced(("expect", "orphans"), "not measured here: it needs a sensor field")
        self._check_size()
        return self

    @cached_property
    def network(self) -> Topology:
        """As it runs: with a proxy in `haproxy` mode, and one broker in `single`."""
        with blaming("topology"):
            topology = self.topology.build(self.seed)
        with blaming("cluster"):
            return self.cluster.fit(topology)

    @property
    def is_simulated(self) -> bool:
        return bool(self.election and self.election.is_simulated)

    @property
    def is_watched(self) -> bool:
        """Whether its commands' messages are read off the wire."""
        return self.cluster.has_brokers and self.cluster.kind.protocol == "amqp"

    @property
    def duration_s(self) -> float | None:
        """None for a run that ends when its commands have exited."""
        if self.duration or any(workload.ends_by_itself for workload in self.workloads):
            return self.duration
        return DEFAULT_DURATION_S

    @property
    def measures(self) -> set[str]:
        """The keys of `expect` that this scenario measures."""
        measured = {name for workload in self.workloads for name in workload.measures}
        if self.is_watched and any(isinstance(each, Command) for each in self.workloads):
            measured |= Command.watched
        if self.election:
            measured = {"orphans"} if self.is_simulated else {"orphans", *measured}
        return measured if self.faults else measured - {"outage"}

    def resolved(self) -> dict[str, Any]:
        """Plain data with every default filled in, which reads back as the same scenario."""
        data = self.model_dump(mode="json", by_alias=True, exclude_none=True)
        extras = {key: value for key in Extras.model_fields if (value := data.pop(key))}
        return data | extras

    def _check_time(self, key: str, at_s: float) -> None:
        if self.duration_s is not None and at_s >= self.duration_s:
            raise Misplaced(
                (key,),
                f"{at_s:g}s is not before the end of the run, at {self.duration_s:g}s; "
                "make it earlier or set a longer `duration`",
            )

    def _check_leadership(self, fault: Fault, target: str) -> None:
        if fault.when not in ("leader", "follower"):
            return
        if targets.kind_of(target, self.network, self.cluster, [FieldExtension()]) != "broker":
            raise Misplaced(("when",), f"only a broker can be a {fault.when}; try `whole`")

    def _check_size(self) -> None:
        clients = [workload for workload in self.workloads if isinstance(workload, Clients)]
        rate = sum(
            float(workload.rate) * workload.count
            for workload in clients
            if isinstance(workload, Publisher) and workload.rate != "max"
        )
        processes = len(self.workloads) + sum(len(workload.host_names) - 1 for workload in clients)
        for key, what, amount, limit in (
            ("workloads", "connections", sum(w.count for w in clients), MAX_CONNECTIONS),
            ("workloads", "processes", processes, MAX_PROCESSES),
            ("workloads", "messages", rate * (self.duration_s or 0), MAX_MESSAGES),
            ("faults", "faults", sum(fault.repeat for fault in self.faults), MAX_FAULTS),
        ):
            if amount > limit:
                raise Misplaced((key,), f"comes to {amount:,.0f} {what}; the limit is {limit:,}")


@dataclass(frozen=True)
class ScenarioFile:
    """A checked scenario, and where it came from."""

    scenario: Scenario
    path: Path
    overrides: tuple[str, ...]
    document: Document

    @classmethod
    def load(cls, path: Path, overrides: Sequence[str] = ()) -> Self:
        document = documents.read(path)
        for assignment in overrides:
            document.assign(assignment)
        return cls(document.validate(Scenario), path, tuple(overrides), document)

    @property
    def name(self) -> str:
        return self.scenario.name or self.path.stem

    @property
    def folder(self) -> Path:
        return self.path.absolute().parent

    def missing_here(self) -> list[str]:
        """What the scenario names and this machine lacks, each with its place in the file."""
        found = []
        for index, workload in enumerate(self.scenario.workloads):
            try:
                workload.check_machine(self.folder)
            except Misplaced as error:
                found.append(self.document.blame(("workloads", index, *error.place), str(error)))
        try:
            self.scenario.cluster.check_installed()
        except Misplaced as error:
            found.append(self.document.blame(("cluster", *error.place), str(error)))
        except CannotRun:
            pass  # No RabbitMQ here: the machine's lack, not the file's.
        return found
