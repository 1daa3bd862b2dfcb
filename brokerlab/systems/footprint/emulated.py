"""The ledger's part in the `emulated` engine: an agent for each party, on the party's host."""

import math
import signal
import sys
import time
from collections.abc import Callable
from typing import Any

import msgspec

from brokerlab.nodes.orders import NEW_ORDERS
from brokerlab.scenarios.workloads.base import Activity, Stage
from brokerlab.systems.footprint import agent, chain_files, journal, placement
from brokerlab.systems.footprint.events import LedgerFounded, PartyConnected, UsersReady
from brokerlab.systems.footprint.plan import Plan
from brokerlab.systems.footprint.progress import Progress
from brokerlab.testbed.context import START_TIMEOUT_S
from brokerlab.testbed.host.processes import Process

_POLL_S = 0.1


class EmulatedLedger(Activity):
    """Time zero waits until every party is connected, and every user has registered."""

    def __init__(self, plan: Plan, stage: Stage) -> None:
        self._plan, self._stage, self._lab = plan, stage, stage.lab
        self._plan_file = stage.lab.private / "footprint.json"
        self._agents: list[Process] = []

    def wait_ready(self) -> None:
        lab, plan = self._lab, self._plan
        lab.progress("starting the ledger")
        hosts = placement.hosts(lab.topology, lab.journal)
        lab.events.write(LedgerFounded(plan.charter, plan.byzantine, hosts))
        self._replan()
        for party, host in hosts.items():
            argv = [sys.executable, "-Pm", agent.__name__, str(self._plan_file), party]
            self._agents.append(lab.start(host, argv, name=party, essential=True))
            lab.context.processes[host].append(self._agents[-1])

        def is_ready() -> bool:
            connected = {event.party for event in lab.journal.events(PartyConnected)}
            return connected == hosts.keys() and bool(lab.journal.events(UsersReady))

        lab.wait_until(is_ready, "the ledger's users to register", START_TIMEOUT_S)

    def begin(self) -> None:
        now, duration_s = time.monotonic(), self._stage.duration_s
        self._replan(start=now, stop=now + duration_s if duration_s else None)

    def stop_sending(self) -> None:
        self._replan(stop=min(time.monotonic(), self._plan.stop or math.inf))

    def finish_sending(self) -> None:
        self._lab.progress("waiting for the last activities")
        Progress(self._lab.journal).wind_down(self._wait)

    def stop(self) -> None:
        for process in self._agents:
            process.check()
            process.signal(signal.SIGTERM)
        for process in self._agents:
            process.stop()
        chains = {
            name: chain_files.encode(journal.recover(agent.journal_of(self._plan_file, name)))
            for name in self._plan.charter.delegates
        }
        self._lab.events.write(chain_files.save(self._stage.run_folder, chains))

    def _wait(self, condition: Callable[[], bool], timeout_s: float) -> bool:
        deadline = time.monotonic() + timeout_s
        while not condition():
            self._lab.check()
            if time.monotonic() > deadline:
                return False
            time.sleep(_POLL_S)
        return True

    def _replan(self, **changes: Any) -> None:
        self._plan = msgspec.structs.replace(self._plan, **changes)
        draft = self._plan_file.with_suffix(".new")
        draft.write_bytes(msgspec.json.encode(self._plan))
        draft.replace(self._plan_file)
        for process in self._agents:
            process.signal(NEW_ORDERS)
