"""The ledger's part in the `simulated` engine: its simulator, writing the usual history."""

import contextlib

from brokerlab.formats.events.journal import Journal
from brokerlab.formats.events.log import EventLog
from brokerlab.scenarios.model.section import Hit, ScenarioView, Simulation
from brokerlab.scenarios.workloads.base import Failed
from brokerlab.systems.election.simulated import medium_of
from brokerlab.systems.election.trace import OUTAGES
from brokerlab.systems.footprint import chain_files, placement
from brokerlab.systems.footprint.events import LedgerFounded, UsersReady
from brokerlab.systems.footprint.plan import Plan
from brokerlab.systems.footprint.progress import Progress
from brokerlab.systems.footprint.simulator import LedgerSimulator
from brokerlab.testbed.faults import targets
from brokerlab.testbed.faults.settings import Settings

REGISTRATION_S = 300


class SimulatedLedger(Simulation):
    """Time zero waits for a `field` to elect the delegates, and then for the users to register."""

    def __init__(
        self, plan: Plan, scenario: ScenarioView, events: EventLog, field: Simulation | None
    ) -> None:
        assert events.path
        self._plan, self._scenario, self._events, self._field = plan, scenario, events, field
        self._history = events.path
        self._founded: LedgerSimulator | None = None
        self._now_s = 0.0
        self._written = 0

    @property
    def now_s(self) -> float:
        return self._now_s

    @property
    def _simulator(self) -> LedgerSimulator:
        assert self._founded
        return self._founded

    def is_ready(self) -> bool:
        if not self._founded:
            if self._field and not self._field.is_ready():
                return False
            hosts = placement.hosts(self._scenario.network, Journal(self._history))
            medium = medium_of(self._scenario.topology.links)
            self._founded = LedgerSimulator(self._plan, medium, hosts, self._now_s)
        if self._founded.events(UsersReady):
            self._founded.trade(self._scenario.duration_s or 0)
            return True
        if self._now_s > self._founded.log[0].t / 1e9 + REGISTRATION_S:
            raise Failed(
                f"the users could not register in {REGISTRATION_S} s; see `topology.links`"
            )
        return False

    def run_until(self, at_s: float) -> None:
        if self._field:
            self._field.run_until(at_s)
        if self._founded:
            self._founded.run(at_s)
            self._record()
        self._now_s = at_s

    def inject(self, do: str, target: str, settings: Settings) -> Hit | None:
        undo, target = contextlib.ExitStack(), targets.tidy(target)
        link = self._scenario.network.link(target)
        if link and settings.direction and not target.startswith(f"{link.near.node}-"):
            opposite = "to" if settings.direction == "from" else "from"
            settings = settings.model_copy(update={"direction": opposite})
        hosts = [link.near.node] if link else self._hosts(target)
        for index, host in enumerate(hosts):
            if self._field and do in OUTAGES and not settings.apart and self._is_in_field(host):
                if not (hit := self._field.inject(do, host, settings)):
                    undo.close()
                    return None
                hosts[index] = hit.target
                undo.callback(hit.heal)
        apart = self._hosts(settings.apart) if settings.apart else None
        if apart and set(apart) <= set(hosts):
            return None
        others = self._parties(apart) if apart else None
        undo.callback(self._simulator.strike(do, self._parties(hosts), settings, others))
        name = ",".join(hosts)
        if link:
            name = target if settings.direction else link.name
        return Hit(name, undo.close, ",".join(apart) if apart else None)

    def finish(self) -> None:
        if self._field:
            self._field.finish()
        Progress(self._simulator).wind_down(self._simulator.wait)
        self._record()
        saved = chain_files.save(self._history.parent, self._simulator.chains())
        self._events.write(saved, round(self._simulator.now * 1e9))

    def _hosts(self, group: str) -> list[str]:
        return [placement.host_of(name, self._simulator) for name in targets.tidy(group).split(",")]

    def _parties(self, hosts: list[str]) -> list[str]:
        [founded] = self._simulator.events(LedgerFounded)
        return [party for party, host in founded.hosts.items() if host in hosts]

    def _is_in_field(self, name: str) -> bool:
        return name not in self._scenario.network.named("client", "server")

    def _record(self) -> None:
        for event in self._simulator.log[self._written :]:
            self._events.write(event, event.t)
        self._written = len(self._simulator.log)
