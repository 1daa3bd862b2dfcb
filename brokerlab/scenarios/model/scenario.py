"""The scenario file: what it may say, and the checks that need more than one of its parts."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SerializeAsAny,
    ValidationInfo,
    create_model,
    field_validator,
    model_validator,
)

from brokerlab.formats import user_code
from brokerlab.formats.channel import ConfigPath
from brokerlab.formats.documents import Document, Misplaced, Place, blaming, one_of
from brokerlab.formats.errors import BadInput, CannotRun
from brokerlab.scenarios.model.expect import ANY, NEEDS, Count, CountOrShare, Expect
from brokerlab.scenarios.model.faults import MAX_FAULTS, Fault
from brokerlab.scenarios.model.originals import read_with_original
from brokerlab.scenarios.model.private_values import places_not_recorded
from brokerlab.scenarios.model.section import Engine, Section
from brokerlab.scenarios.workloads.base import Period, Workload
from brokerlab.scenarios.workloads.command import Command
from brokerlab.scenarios.workloads.kinds import KINDS, AnyWorkload
from brokerlab.scenarios.workloads.messaging import MAX_CONNECTIONS, Clients, Publisher
from brokerlab.testbed.cluster import Cluster, from_word
from brokerlab.testbed.extension import Extension
from brokerlab.testbed.extras import Extras
from brokerlab.testbed.faults import kinds, targets
from brokerlab.testbed.faults.settings import Settings
from brokerlab.testbed.host import cpu_limits
from brokerlab.topologies.kinds import KINDS as PLANS
from brokerlab.topologies.kinds import AnyPlan
from brokerlab.topologies.plans import Plan
from brokerlab.topologies.topology import Shaping, Topology

DEFAULT_DURATION_S = 10
MAX_PROCESSES = 500
MAX_MESSAGES = 100_000_000


def _existing(path: Path) -> Path:
    if not path.exists():
        raise ValueError(f"there is no file or folder {path}")
    return path.absolute()


class Scenario(Extras):
    """A scenario with no system in it. `scenario_model` adds the systems' keys."""

    section_kinds: ClassVar[tuple[type[Section], ...]] = ()
    workload_kinds: ClassVar[dict[str, type[Workload]]] = KINDS
    topology_kinds: ClassVar[dict[str, type[Plan]]] = PLANS

    version: int = 1
    name: str | None = Field(default=None, min_length=1, max_length=200)
    seed: int = Field(default=1, ge=0, lt=2**63)
    topology: AnyPlan
    cluster: Annotated[
        Cluster, BeforeValidator(from_word, json_schema_input_type=Cluster | Literal["none"])
    ] = Field(default_factory=Cluster)
    engine: Engine | None = None
    workloads: tuple[AnyWorkload, ...] = Field(default=(), max_length=MAX_PROCESSES)
    duration: Period | None = None
    overtime: Period | None = None
    """How long a lab may run past `duration`, to recover and to let its commands finish."""
    faults: tuple[Fault, ...] = Field(default=(), max_length=MAX_FAULTS)
    expect: Expect = Field(default_factory=Expect)
    inputs: tuple[Annotated[ConfigPath, AfterValidator(_existing)], ...] = ()
    """Further files and folders that its programs read."""
    original: str | None = Field(default=None, exclude=True)
    """The file that this is a copy of: paths start from its folder, and it has the secrets."""

    @field_validator("version")
    @classmethod
    def _check_version(cls, version: int) -> int:
        if version != 1:
            raise ValueError("this release reads version 1 only")
        return version

    @model_validator(mode="after")
    def _check_parts_together(self) -> Self:
        self.captured(self.network)
        self.check_controllers(self.network, has_virtual_ip=self.cluster.behaviour.has_virtual_ip)
        with blaming("cluster"):
            self.cluster.check(self.network)
        self._check_engine()
        if self.overtime and not self.duration_s:
            raise Misplaced(("overtime",), "it counts from the end of `duration`; set that too")
        self._check_links()
        self._check_names()
        for section in self.sections:
            section.check(self)
        for index, workload in enumerate(self.workloads):
            with blaming("workloads", index):
                workload.check(self.network)
                workload.check_broker(self.cluster.kind)
                needs_none = self.is_simulated and workload.is_simulated
                if not (self.cluster.has_brokers or needs_none or isinstance(workload, Command)):
                    raise Misplaced(("kind",), "with `cluster: none` only a `command` can run")
                workload.check_company(self.cluster, self.workloads)
                self._check_time("start", workload.start_s)
        for index, fault in enumerate(self.faults):
            with blaming("faults", index):
                self._check_time("at", fault.latest_s)
                for do, target in product(fault.do, fault.target):
                    self._check_fault(fault, do, target)
        self._check_bounds()
        self._check_size()
        return self

    @property
    def sections(self) -> list[Section]:
        """Those of the systems that take part in it."""
        return [section for kind in self.section_kinds if (section := getattr(self, kind.key))]

    @property
    def leading_sections(self) -> list[Section]:
        """Those that no other drives. A simulated scenario has one."""
        driven = {key for section in self.sections for key in section.drives}
        return [section for section in self.sections if section.key not in driven]

    @property
    def extensions(self) -> list[Extension]:
        return [kind.extension for kind in self.section_kinds]

    @cached_property
    def network(self) -> Topology:
        """The topology as it runs: with a proxy in `haproxy` mode, and one broker in `single`."""
        plan = self.topology if self.cluster.has_brokers else self.topology.without_cluster()
        with blaming("topology"):
            topology = plan.build(self.seed)
            for section in self.sections:
                section.add_hosts(topology)
        shapings = [*map(topology.shaping_of, topology.links), *self.faults]
        if any(each.queue for each in shapings) and not any(each.bandwidth for each in shapings):
            topology.warnings.append("`queue` has no effect: nothing queues without a `bandwidth`")
        with blaming("cluster"):
            return self.cluster.fit(topology)

    @property
    def warnings(self) -> list[str]:
        """What its cluster and topology say, and a run does not honour."""
        return [*self.cluster.warnings(), *self.network.warnings]

    @property
    def is_simulated(self) -> bool:
        return "simulated" in (self.engine, *(section.chosen_engine for section in self.sections))

    @property
    def duration_s(self) -> float | None:
        """How long the load runs. None for a run that ends when its commands have exited."""
        if self.duration or any(workload.ends_by_itself for workload in self.workloads):
            return self.duration
        return DEFAULT_DURATION_S

    @property
    def measures(self) -> set[str]:
        """The keys of `expect` that this scenario measures."""
        measured = {name for workload in self.workloads for name in workload.measures}
        if any(isinstance(each, Command) for each in self.workloads):
            measured |= Command.watched
        if self.is_simulated:  # Brokers and their clients exist only in a lab.
            measured = set()
        for section in self.sections:
            measured |= section.measures(self)
        return measured if self.faults else measured - {"outage"}

    def resolved(self) -> dict[str, Any]:
        """Plain data with every default filled in, which reads back as the same scenario."""
        data = self.model_dump(mode="json", by_alias=True, exclude_none=True)
        extras = {
            key: value for key in (*Extras.model_fields, "inputs") if (value := data.pop(key, None))
        }
        return data | extras

    def _check_time(self, key: str, at_s: float) -> None:
        if self.duration_s is not None and at_s >= self.duration_s:
            raise Misplaced(
                (key,),
                f"{at_s:g}s is not before the end of the run, at {self.duration_s:g}s; "
                "make it earlier or set a longer `duration`",
            )

    def _check_engine(self) -> None:
        for section in self.sections:
            if self.engine and section.chosen_engine not in (None, self.engine):
                cause = f"says {self.engine}, and `{section.key}.engine` {section.chosen_engine}"
                raise Misplaced(("engine",), f"{cause}; give only one of the two")
        if self.is_simulated and len(self.leading_sections) != 1:
            keys = " or ".join(f"`{kind.key}`" for kind in self.section_kinds)
            cause = f"the simulator has no brokers: it runs one system, given as {keys}"
            raise Misplaced(("engine",), cause)

    def _check_fault(self, fault: Fault, do: str, target: str) -> None:
        self._check_hit(do, target, Settings.model_validate(fault.settings_for(do)))
        if fault.when and self.is_simulated:
            raise Misplaced(("when",), "waiting for brokers needs `engine: emulated`")
        if fault.when in ("leader", "follower"):
            lab = self.network, self.cluster, self.extensions, self._command_targets
            if targets.kind_of(target, *lab) != "broker":
                raise Misplaced(("when",), f"only a broker can be a {fault.when}; try `whole`")

    def _check_hit(self, do: str, target: str, settings: Settings) -> None:
        if self.is_simulated:
            kinds.check_settings(do, settings)
            self.leading_sections[0].check_simulated_fault(do, target, settings, self)
        else:
            commands = self._command_targets
            kinds.check(do, target, self.network, self.cluster, settings, self.extensions, commands)
            for section in self.sections:
                section.check_emulated_fault(do, target, settings, self)

    @property
    def _command_targets(self) -> list[str]:
        commands = (each for each in self.workloads if isinstance(each, Command))
        return [command.target for command in commands if command.target]

    def fault_targets(self) -> dict[str, list[str]]:
        """Every target that a fault could have, with the kinds that hit it. Groups are left out."""
        names = targets.candidates(self.network, self.cluster, self.extensions)
        names += self._command_targets
        names += (name for section in self.sections for name in section.fault_targets(self))
        found: dict[str, list[str]] = {}
        for name, do in product(dict.fromkeys(names), kinds.KINDS):
            if self.allows(do, name, {"loss": 1} if do == "degrade" else {}):
                found.setdefault(name, []).append(do)
        return found

    def allows(self, do: str, target: str, settings: Mapping[str, object]) -> bool:
        """Whether a fault with these further keys could stand in the file."""
        try:
            self._check_hit(do, target, Settings.model_validate(dict(settings)))
        except ValueError:
            return False
        return True

    def _check_names(self) -> None:
        taken = set()
        for index, workload in enumerate(self.workloads):
            if isinstance(workload, Command) and workload.name:
                if workload.name in taken:
                    cause = f"two commands are named {workload.name}"
                    raise Misplaced(("workloads", index, "name"), cause)
                taken.add(workload.name)

    def _check_links(self) -> None:
        network, plan = self.network, self.topology
        places: dict[Place, Shaping] = {("links",): plan.links}
        places |= {("shape", name): shaping for name, shaping in plan.shape.items()}
        for place, shaping in places.items():
            if shaping.burst:
                link = network.link(str(place[-1]).lower())
                with blaming("topology", *place):
                    shaping.check_effect(map(network.shaping_of, [link] if link else network.links))

    def _check_bounds(self) -> None:
        measures = self.measures
        unmeasured = {name: NEEDS[name] for name in self.expect.unmeasured(measures)}
        for kind in self.section_kinds:
            for name, needs in kind.bounds.items():
                if getattr(self.expect, name) not in (None, ANY) and name not in measures:
                    unmeasured[name] = needs
        for name, needs in unmeasured.items():
            raise Misplaced(("expect", name), f"not measured here: it needs {needs}")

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


@cache
def scenario_model(*sections: type[Section]) -> type[Scenario]:
    """`Scenario` with these systems' sections, workloads and bounds."""
    if not sections:
        return Scenario
    workloads = dict(KINDS) | {
        name: kind for s in sections for name, kind in s.workload_kinds.items()
    }
    bounds: dict[str, Any] = {name: (Count | None, None) for s in sections for name in s.bounds}
    bounds |= {name: (CountOrShare | None, None) for s in sections for name in s.share_bounds}
    expect = create_model("Expect", __base__=Expect, __doc__=Expect.__doc__, **bounds)
    any_workload = Annotated[SerializeAsAny[Workload], one_of(workloads)]
    plans = dict(PLANS) | {name: kind for s in sections for name, kind in s.topology_kinds.items()}
    fields: dict[str, Any] = {
        "topology": (Annotated[SerializeAsAny[Plan], one_of(plans, default="star")], ...),
        "workloads": (tuple[any_workload, ...], Field(default=(), max_length=MAX_PROCESSES)),
        "expect": (expect, Field(default_factory=expect)),
        **{kind.key: (Annotated[kind | None, _if_implied(kind)], None) for kind in sections},
    }
    model: type[Scenario] = create_model("Scenario", __base__=Scenario, **fields)
    model.section_kinds, model.workload_kinds, model.topology_kinds = sections, workloads, plans
    return model


def _if_implied(kind: type[Section]) -> AfterValidator:
    """Gives a section its defaults, if the file leaves it out and the topology needs it."""

    def fill_in(section: Section | None, info: ValidationInfo) -> Section | None:
        topology = info.data.get("topology")
        if section is None and topology and kind.is_implied_by(topology):
            return kind()
        return section

    return AfterValidator(fill_in)


@dataclass(frozen=True)
class ScenarioFile:
    """A checked scenario, and where it came from."""

    scenario: Scenario
    path: Path
    overrides: tuple[str, ...]
    document: Document

    @classmethod
    def load(
        cls, path: Path, overrides: Sequence[str] = (), sections: Sequence[type[Section]] = ()
    ) -> Self:
        """Read and check a file, which may have these systems' `sections`."""
        document = read_with_original(path)
        for assignment in overrides:
            document.assign(assignment)
        for place in places_not_recorded(document.data):
            cause = "a run does not record this value; run the original file, or fill it in"
            raise BadInput(document.blame(place, cause))
        user_code.forget()
        scenario = document.validate(scenario_model(*sections))
        try:
            scenario.check_programs()
        except Misplaced as error:
            raise BadInput(document.blame(error.place, str(error))) from None
        try:
            scenario.cluster.check_installed()
        except Misplaced as error:
            raise BadInput(document.blame(("cluster", *error.place), str(error))) from None
        except CannotRun:
            pass  # No broker is installed here, which is no fault of the file.
        return cls(scenario, path, tuple(overrides), document)

    @property
    def name(self) -> str:
        return self.scenario.name or self.path.stem

    @property
    def original(self) -> Path:
        """The file itself, unless it names another as its `original`."""
        return self.document.original or self.path

    @property
    def folder(self) -> Path:
        """Where its paths start, and its commands run."""
        return Path(os.path.normpath(self.original.absolute().parent))

    def missing_here(self) -> list[str]:
        """What the scenario names and this machine lacks, each with its place in the file."""
        found = []
        if cause := cpu_limits.objection(self.scenario.network.cpu_limits):
            found.append(self.document.blame(("topology",), cause))
        for index, workload in enumerate(self.scenario.workloads):
            try:
                workload.check_machine(self.folder)
            except Misplaced as error:
                found.append(self.document.blame(("workloads", index, *error.place), str(error)))
        return found
