"""The parties on a simulated clock. They reach each other directly, with no broker between."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import repeat
from random import Random
from typing import Any

import msgspec

from brokerlab.formats.events.log import E, Event
from brokerlab.nodes.simulator import Delivery, Medium, Simulator
from brokerlab.systems.footprint import chain_files
from brokerlab.systems.footprint.events import LedgerFounded
from brokerlab.systems.footprint.journal import Record
from brokerlab.systems.footprint.parties.party import Party
from brokerlab.systems.footprint.parties.table import machine_of
from brokerlab.systems.footprint.plan import Plan
from brokerlab.testbed.faults.settings import Settings
from brokerlab.testbed.network.delay_line import losses

STEP_S = 0.25
_ON_LINKS = ("link-down", "blackhole", "partition", "degrade")


@dataclass(eq=False)
class _Impairment:
    """What a fault does to the messages that go one way between two sets of parties."""

    senders: Collection[str]
    receivers: Collection[str]
    is_lost: Iterator[bool]
    settings: Settings


class LedgerSimulator(Simulator):
    """Keeps each party's journal across its crashes, and all their events in `log`."""

    def __init__(
        self, plan: Plan, medium: Medium, hosts: dict[str, str] | None = None, start: float = 0
    ) -> None:
        receivers = plan.charter.receivers
        super().__init__(
            plan.parties, self.make_party, receivers, seed=plan.seed, medium=medium, start=start
        )
        self.plan = plan
        self.journals: dict[str, list[Record]] = {name: [] for name in plan.parties}
        founded = LedgerFounded(plan.charter, plan.byzantine, hosts or {}, t=round(start * 1e9))
        self.log: list[Event] = [founded]
        self._by_kind: defaultdict[type, list[Any]] = defaultdict(list)
        self._sorted = 0
        self._impairments: list[_Impairment] = []

    def make_party(self, name: str, random: Random) -> Party:
        return machine_of(name, self.plan)(name, random, self.plan, self.journals[name], self.log)

    def events(self, *kinds: type[E]) -> list[E]:
        for event in self.log[self._sorted :]:
            self._by_kind[type(event)].append(event)
        self._sorted = len(self.log)
        return [event for kind in kinds for event in self._by_kind[kind]]

    def chains(self) -> dict[str, bytes]:
        return {
            name: chain_files.encode(self.journals[name]) for name in self.plan.charter.delegates
        }

    def trade(self, duration_s: float) -> None:
        """Have the users trade from now on."""
        self.plan = msgspec.structs.replace(self.plan, start=self.now, stop=self.now + duration_s)
        for name, host in self.hosts.items():
            if isinstance(host.node, Party):
                host.node.plan = self.plan
                self.call(name, "follow_plan")

    def run(self, until: float) -> None:
        super().run(until)
        self.sent.clear()

    def wait(self, condition: Callable[[], bool], timeout_s: float) -> bool:
        deadline = self.now + timeout_s
        while not condition():
            if self.now >= deadline:
                return False
            self.run(self.now + STEP_S)
        return True

    def strike(
        self, do: str, parties: list[str], settings: Settings, apart: list[str] | None = None
    ) -> Callable[[], None]:
        """Apply a fault, and return what heals it. A partition cuts them from `apart`, or all."""
        undo = contextlib.ExitStack()
        if do in _ON_LINKS:
            others = [n for n in (self.hosts if apart is None else apart) if n not in parties]
            for direction, senders, receivers in ("from", parties, others), ("to", others, parties):
                if settings.direction in (None, direction):
                    is_lost = self._losses(settings) if do == "degrade" else repeat(True)
                    self._impairments.append(_Impairment(senders, receivers, is_lost, settings))
                    undo.callback(self._impairments.remove, self._impairments[-1])
        elif do == "reset":
            self.drop_in_flight(parties)
        else:
            for party in parties:
                self.inject(do, party)
                undo.callback(self.heal, do, party)
        return undo.close

    def _losses(self, settings: Settings) -> Iterator[bool]:
        if settings.burst and settings.loss < 1:
            return losses(settings.loss, settings.burst, self._random)
        return (self._random.random() < settings.loss for _ in repeat(None))

    def transmit(self, receivers: Iterable[str], delivery: Delivery) -> None:
        for receiver in receivers:
            path = self.medium
            for each in self._impairments:
                if delivery.sender in each.senders and receiver in each.receivers:
                    if next(each.is_lost):
                        break
                    delay, jitter = each.settings.delay, each.settings.jitter
                    least = max(0, delay - jitter)
                    spread = delay + jitter - least
                    path = replace(path, delay=path.delay + least, jitter=path.jitter + spread)
            else:
                self.carry([receiver], delivery, path)
