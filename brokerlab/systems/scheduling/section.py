"""The `scheduling:` section of a scenario, and how it must fit the rest of the file."""

from typing import ClassVar

from brokerlab.formats.documents import Misplaced, blaming
from brokerlab.formats.events.log import EventLog
from brokerlab.scenarios.model import private_values, user_options
from brokerlab.scenarios.model.section import ScenarioView, Section, Simulation
from brokerlab.scenarios.workloads.base import Activity, Stage, check_host
from brokerlab.systems.scheduling.inputs.base import TaskWorkload
from brokerlab.systems.scheduling.inputs.load import KINDS
from brokerlab.systems.scheduling.inputs.tasks import Blocks
from brokerlab.systems.scheduling.model import CENTRE
from brokerlab.systems.scheduling.schedulers import choices
from brokerlab.systems.scheduling.settings import Experiment, SchedulingSettings
from brokerlab.systems.scheduling.tiers import Tiers
from brokerlab.testbed.faults import kinds, targets
from brokerlab.testbed.faults.settings import Settings
from brokerlab.topologies.plans import Plan
from brokerlab.topologies.topology import Topology

MAX_EMULATED = 100
_NEEDS = "a workload of tasks"
_REMEDY = "needs `engine: emulated`"

private_values.declare_words("scheduling", choices.WORDS)


class Scheduling(SchedulingSettings, Section):
    key: ClassVar = "scheduling"
    topology_kinds: ClassVar = {"tiers": Tiers}
    workload_kinds: ClassVar = KINDS
    bounds: ClassVar = {"late": _NEEDS, "dropped": _NEEDS, "repeated": _NEEDS}
    share_bounds: ClassVar = ("late", "dropped")
    timing_bounds: ClassVar = ("late", "dropped")

    @classmethod
    def is_implied_by(cls, topology: Plan) -> bool:
        return isinstance(topology, Tiers)

    def add_hosts(self, topology: Topology) -> None:
        """The workers become servers, and the scheduler gets a host beside the first broker."""
        for name in self.workers.keys() & topology.clients:
            topology.graph.nodes[name]["role"] = "server"
        if CENTRE not in topology.graph:
            beside = topology.uplink((topology.brokers or topology.hosts)[0]).far.node
            topology.add_host(CENTRE, "server", beside)
        elif topology.role(CENTRE) in ("client", "server"):
            topology.graph.nodes[CENTRE]["role"] = "server"
        else:
            raise ValueError(f"`{CENTRE}` names the scheduler's host; rename this node")

    def measures(self, scenario: ScenarioView) -> set[str]:
        return {"lost", *self.bounds}

    def check(self, scenario: ScenarioView) -> None:
        network, experiment = scenario.network, Experiment(self, scenario)
        hosts = [host for host in network.named("client", "server") if host != CENTRE]
        for name in self.workers.keys() - set(hosts):
            check_host(("scheduling", "workers", name), name, hosts, network)
        if not (names := {worker.name for worker in experiment.setup.workers}):
            example = "`workers: {h1: {tier: fog, cores: 2}}`"
            raise Misplaced(("scheduling",), f"name the workers, like {example}")
        for name in names:
            if experiment.routes.path(CENTRE, name) is None:
                raise Misplaced(
                    ("topology",), f"no path of switches leads from the scheduler to {name}"
                )
        experiment.load.check(scenario.duration_s)
        with blaming("scheduling"), user_options.blamed("scheduler", self.user_file):
            scheduler = experiment.unstarted_scheduler()
            scheduler.check()
            for site in set(scheduler.sites()) - names:
                raise Misplaced(("scheduler",), f"its `sites` has {site!r}, which is no worker")
        if not scenario.is_simulated:
            self._check_emulated(scenario, len(names))
            return
        for index, workload in enumerate(scenario.workloads):
            if not isinstance(workload, TaskWorkload):
                raise Misplaced(("workloads", index), f"a `{workload.kind}` {_REMEDY}")

    def _check_emulated(self, scenario: ScenarioView, workers: int) -> None:
        if workers > MAX_EMULATED:
            cause = f"{workers:,} workers, and a lab takes {MAX_EMULATED}"
            raise Misplaced(("topology",), f"{cause}; use `engine: simulated`")
        if not self.share_links:
            raise Misplaced(("scheduling", "share_links"), "real links are always shared")
        if not scenario.cluster.has_brokers:
            raise Misplaced(("cluster",), "a lab dispatches tasks through brokers, and has none")
        if scenario.cluster.has_separate_queues and len(scenario.network.brokers) > 1:
            cause = "the scheduler and its workers could reach brokers with separate queues"
            raise Misplaced(("cluster",), f"{cause}; use `policy: primary`, or a quorum")

    def check_simulated_fault(
        self, do: str, target: str, settings: Settings, scenario: ScenarioView
    ) -> None:
        """It takes what a lab takes, but has no controllers and no listeners."""
        network, cluster = scenario.network, scenario.cluster
        kinds.check(do, target, network, cluster, settings)
        kind = targets.kind_of(target, network, cluster)
        if kind in ("controller", "listener", "proxy", "plain-switch"):
            raise Misplaced(("target",), f"a fault of a {kind} {_REMEDY}")
        if (link := network.link(targets.tidy(target))) and link.number > 1:
            raise Misplaced(("target",), f"a fault of one of several parallel links {_REMEDY}")
        if settings.queue:
            raise Misplaced(("queue",), f"the simulator has no packets: this {_REMEDY}")

    def spare_targets(self, scenario: ScenarioView) -> list[str]:
        """Every worker that another can stand in for, unless a block has one copy only."""
        if any(isinstance(each, Blocks) and each.copies == 1 for each in scenario.workloads):
            return []
        workers = sorted(self.setup(scenario).workers, key=lambda worker: worker.cores)
        most = workers[-2].cores if len(workers) > 1 else 0
        return [worker.name for worker in workers if worker.cores <= most]

    # The engines' parts are imported late: checking a file needs neither.

    def emulate(self, scenario: ScenarioView, stage: Stage) -> Activity:
        from brokerlab.systems.scheduling.lab.activity import EmulatedTasks

        return EmulatedTasks(Experiment(self, scenario), stage)

    def simulate(self, scenario: ScenarioView, events: EventLog) -> Simulation:
        from brokerlab.systems.scheduling.simulator.simulation import SimulatedTasks

        return SimulatedTasks(Experiment(self, scenario), events)
