"""The `footprint:` section of a scenario, and how it must fit the rest of the file."""

import secrets
from typing import ClassVar

from brokerlab.formats.documents import Misplaced
from brokerlab.formats.events.log import EventLog
from brokerlab.scenarios.model.section import ScenarioView, Section, Simulation
from brokerlab.scenarios.workloads.base import Activity, Stage
from brokerlab.systems.election.section import Election
from brokerlab.systems.footprint import placement
from brokerlab.systems.footprint.plan import AUTHORITIES, Plan, tolerated
from brokerlab.systems.footprint.settings import Rules, Trade
from brokerlab.testbed.faults import kinds, targets
from brokerlab.testbed.faults.settings import Settings
from brokerlab.topologies.topology import Topology

MAX_COPIES = 2_000_000
"""Activities times delegates, since every chain is held in memory."""

_REMEDY = "needs `engine: emulated`"


class Footprint(Rules, Section):
    key: ClassVar = "footprint"
    workload_kinds: ClassVar = {"trade": Trade}
    bounds: ClassVar = {
        "unanswered": "a `readings` workload, or a `trade`",
        "repeated": "a workload of tasks, or a `trade`",
        "forks": "a `trade`",
    }
    extension: ClassVar = placement.LedgerExtension()
    drives: ClassVar = (Election.key,)

    def add_hosts(self, topology: Topology) -> None:
        placement.add_hosts(topology, self.names)
        if (faulty := len(self.byzantine)) > tolerated(self.delegates):
            topology.warnings.append(
                f"too few delegates: {self.delegates} tolerate {tolerated(self.delegates)} faulty, "
                f"and the {faulty} under `byzantine` would need {3 * faulty + 1}. "
                "The ledger may fork, lose activities or stop"
            )

    def measures(self, scenario: ScenarioView) -> set[str]:
        return {"lost", "outage", *self.bounds}

    def spare_targets(self, scenario: ScenarioView) -> list[str]:
        return self.names if len(self.byzantine) < tolerated(self.delegates) else list(self.faulty)

    def check(self, scenario: ScenarioView) -> None:
        trades = [(i, w) for i, w in enumerate(scenario.workloads) if isinstance(w, Trade)]
        if len(trades) != 1:
            place = ("workloads", trades[1][0]) if trades else (self.key,)
            raise Misplaced(place, "a ledger takes one workload of `kind: trade`")
        [(index, trade)] = trades
        if (copies := trade.rate * (scenario.duration_s or 0) * self.delegates) > MAX_COPIES:
            cause = f"activities times delegates come to {copies:,.0f}; the limit is {MAX_COPIES:,}"
            raise Misplaced(("workloads", index, "rate"), cause)
        if not scenario.network.clients:
            raise Misplaced(("topology",), "the ledger's users need a client host")
        if election := _election(scenario):
            self._check_field(election, scenario)
        if scenario.is_simulated:
            _check_simulated(scenario)

    def _check_field(self, election: Election, scenario: ScenarioView) -> None:
        if self.delegates > (gateways := len(scenario.network.named("gateway"))):
            cause = f"they are elected among the field's gateways, and it has {gateways}"
            raise Misplaced((self.key, "delegates"), cause)
        if election.start is not None:
            cause = "the ledger's delegates are elected before time zero; leave this out"
            raise Misplaced((election.key, "start"), cause)

    def check_simulated_fault(
        self, do: str, target: str, settings: Settings, scenario: ScenarioView
    ) -> None:
        """The simulator has the parties' hosts and their links, and a field's nodes."""
        network, election = scenario.network, _election(scenario)
        extensions = [section.extension for section in scenario.sections]
        kinds.check(do, target, network, scenario.cluster, settings, extensions)
        for key in settings.stated.keys() & {"bandwidth", "queue"}:
            raise Misplaced((key,), f"`{key}` {_REMEDY}")
        ours = {placement.SPEAKER, network.clients[0], *self.names, *network.named("server")}
        for key, group in ("target", target), ("from", settings.apart):
            for name in targets.tidy(group).split(",") if group else ():
                if (link.near.node if (link := network.link(name)) else name) in ours:
                    continue
                if not election or key == "from":
                    cause = f"{name} runs no party of the ledger, so a fault on it {_REMEDY}"
                    raise Misplaced((key,), cause)
                election.check_simulated_fault(do, name, settings, scenario)

    def check_emulated_fault(
        self, do: str, target: str, settings: Settings, scenario: ScenarioView
    ) -> None:
        if not settings.apart:
            return
        network = scenario.network
        sides = [targets.hosts_named(group, network) for group in (target, settings.apart)]
        parties = {placement.SPEAKER, network.clients[0], *AUTHORITIES, *self.names}
        if all(side & parties for side in sides) and not targets.has_broker(sides, network):
            raise Misplaced(
                ("from",),
                f"in a lab the ledger's parties talk through the brokers, so cutting {target} from "
                f"{settings.apart} would stop no message; leave `from` out, name brokers in it, "
                "or use `engine: simulated`",
            )

    # The engines' parts are imported late: checking a file needs neither.

    def emulate(self, scenario: ScenarioView, stage: Stage) -> Activity:
        from brokerlab.systems.footprint.emulated import EmulatedLedger

        return EmulatedLedger(self._plan(scenario, secrets.token_hex()), stage)

    def simulate(self, scenario: ScenarioView, events: EventLog) -> Simulation:
        from brokerlab.systems.footprint.simulated import SimulatedLedger

        field = election.simulate(scenario, events) if (election := _election(scenario)) else None
        return SimulatedLedger(self._plan(scenario, str(scenario.seed)), scenario, events, field)

    def _plan(self, scenario: ScenarioView, secret: str) -> Plan:
        trade = next(each for each in scenario.workloads if isinstance(each, Trade))
        return self.plan_for(trade.market, scenario.seed, secret)


def _election(scenario: ScenarioView) -> Election | None:
    return next((each for each in scenario.sections if isinstance(each, Election)), None)


def _check_simulated(scenario: ScenarioView) -> None:
    for key in scenario.topology.links.given.keys() & {"bandwidth", "burst"}:
        raise Misplaced(("topology", "links", key), f"`{key}` on every link {_REMEDY}")
    if scenario.topology.shape:
        raise Misplaced(("topology", "shape"), f"shaping single links {_REMEDY}")
    for index, workload in enumerate(scenario.workloads):
        if not isinstance(workload, Trade) and not _election(scenario):
            raise Misplaced(("workloads", index), f"a `{workload.kind}` {_REMEDY}")
