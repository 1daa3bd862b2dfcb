"""One lab under a schedule of overlapping faults, and what its clients lost or got twice.

One queue is consumed all the time. The other is read only after every few rounds, so that its
messages have to outlive failovers and rejoins.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from brokerlab.benchmarks.overlapping import schedule
from brokerlab.benchmarks.overlapping.clients import Consumer, Publisher
from brokerlab.benchmarks.overlapping.schedule import Planned
from brokerlab.benchmarks.overlapping.tally import Tally
from brokerlab.benchmarks.shipped import say
from brokerlab.formats.errors import CannotRun
from brokerlab.formats.events.controller import BrokerEvicted, BrokerJoining
from brokerlab.testbed.components.controllers import VirtualIp
from brokerlab.testbed.faults.injector import Fault
from brokerlab.testbed.host.processes import Died
from brokerlab.testbed.lab import Lab
from brokerlab.topologies.kinds import star

RATE = 100
ROUNDS_PER_READING = 4
RECOVERY_S = 90.0
REJOIN_WAIT_S = 20.0
DELIVERY_S = 15.0
UNSAVED_S = 3.0
"""What a broker did this long before it was killed may not be on its disk."""
QUICK_RETURN = {"rise": "100ms", "max_rise": "400ms"}


@dataclass
class Outcome:
    faults: int = 0
    confirmed: int = 0
    lost: int = 0
    wrong_repeats: int = 0
    in_flight_repeats: int = 0
    unsaved: int = 0
    """Lost or repeated, as by a lone broker, when one was killed with no other left well."""
    slowest_recovery_s: float = 0.0
    problems: list[str] = field(default_factory=list)


def run(broker: str, brokers: int, seed: int, faults: int, folder: Path) -> Outcome:
    """Takes over its process, as any lab does."""
    settings = {"broker": broker, "controllers": schedule.CONTROLLERS, "probes": QUICK_RETURN}
    with Lab(star(brokers=brokers), folder=folder, **settings) as lab:  # type: ignore[arg-type]
        return _Trial(lab).run(schedule.rounds(seed, brokers, faults))


class _Trial:
    def __init__(self, lab: Lab) -> None:
        self._lab, self._controllers = lab, lab.component(VirtualIp)
        self._tallies = {"live": Tally(), "kept": Tally()}
        self._publishers = [Publisher(lab, "h1", *each, RATE) for each in self._tallies.items()]
        self._live, self._kept = (Consumer(lab, "h2", *each) for each in self._tallies.items())
        self._outcome = Outcome()
        self._round_starts: list[float] = []
        self._lone_kills: list[float] = []
        self._missed: set[tuple[str, int]] = set()
        self._read_until = 0.0

    def run(self, rounds: Iterable[list[Planned]]) -> Outcome:
        self._live.start()
        self._kept.start()
        self._lab.wait_until(lambda: self._live.answered_at * self._kept.answered_at, "consumers")
        self._kept.pause()
        for publisher in self._publishers:
            publisher.start()
        try:
            self._recover()
            for number, planned in enumerate(rounds, 1):
                say(f"round {number}: {'; '.join(map(str, planned))}")
                self._round(planned)
                if number % ROUNDS_PER_READING == 0:
                    self._read_all()
            self._read_all()
        except CannotRun as error:
            self._problem(f"after round {len(self._round_starts)}: {error}")
        self._count()
        return self._outcome

    def _problem(self, text: str) -> None:
        say(f"PROBLEM {text}")
        self._outcome.problems.append(text)

    def _within(self, seconds: float, condition: Callable[[], object]) -> None:
        try:
            self._lab.wait_until(condition, "", seconds)
        except Died:
            raise
        except CannotRun:
            return

    def _round(self, planned: Sequence[Planned]) -> None:
        lab, started = self._lab, time.monotonic()
        self._round_starts.append(started)
        primary, master = self._controllers.broker_of("h1"), self._controllers.active()
        brokers = sorted(lab.topology.brokers, key=lambda name: name != primary)
        targets = {
            "broker": brokers,
            "link": [lab.topology.uplink(name).name for name in brokers],
            "listener": [f"listener-of:{name}" for name in brokers],
            "controller": sorted(self._controllers.names, key=lambda name: name != master),
            "switch": lab.topology.switches,
        }
        applied = self._strike([fault for fault in planned if not fault.in_rejoin], targets)
        if late := [fault for fault in planned if fault.in_rejoin]:
            joins = len(lab.journal.events(BrokerJoining))
            self._within(
                REJOIN_WAIT_S,
                lambda: (
                    len(lab.journal.events(BrokerJoining)) > joins
                    or lab.serving() == lab.topology.brokers
                ),
            )
            applied |= self._strike(late, targets)
        try:
            self._recover()
        finally:
            self._note_lone_kills(applied, brokers, started)

    def _strike(
        self, planned: Sequence[Planned], targets: dict[str, list[str]]
    ) -> dict[Planned, Fault]:
        applied: dict[Planned, Fault] = {}
        steps = [(at_s, each) for each in planned for at_s in (each.at_s, each.at_s + each.for_s)]
        start = time.monotonic()
        for at_s, each in sorted(steps, key=lambda step: step[0]):
            time.sleep(max(0, start + at_s - time.monotonic()))
            if each in applied:
                applied[each].heal()
            else:
                change: dict[str, Any] = dict([each.change]) if each.change else {}
                applied[each] = self._lab.inject(each.do, targets[each.part][each.rank], **change)
                self._outcome.faults += 1
        return applied

    def _note_lone_kills(
        self, applied: dict[Planned, Fault], brokers: list[str], started: float
    ) -> None:
        """If every broker was killed or evicted, a killed one may have had the only whole copy."""
        kills = {each: fault for each, fault in applied.items() if each.do == "kill"}
        unwell = {brokers[each.rank] for each in kills if each.part in ("broker", "listener")}
        unwell |= {e.broker for e in self._lab.journal.events(BrokerEvicted) if e.t / 1e9 > started}
        if unwell == set(brokers):
            self._lone_kills += (f.t / 1e9 for each, f in kills.items() if each.part == "broker")

    def _recover(self) -> None:
        lab, healed = self._lab, time.monotonic()
        clients = (*self._publishers, self._live)

        def unmet() -> list[str]:
            found = [f"{name} is out" for name in lab.topology.brokers if name not in lab.serving()]
            if not self._controllers.active():
                found.append("no controller is master")
            if any(client.answered_at < healed for client in clients):
                found.append("a client is not served")
            return found

        self._within(RECOVERY_S, lambda: not unmet())
        if found := unmet():
            raise CannotRun(f"{RECOVERY_S:g} s after the last fault ended, {' and '.join(found)}")
        outcome = self._outcome
        outcome.slowest_recovery_s = max(outcome.slowest_recovery_s, time.monotonic() - healed)

    def _read_all(self) -> None:
        now = time.monotonic()

        def missing() -> set[tuple[str, int]]:
            tallies = self._tallies.items()
            return {
                (queue, n) for queue, tally in tallies for n in tally.missing(now)
            } - self._missed

        self._kept.start()
        self._within(DELIVERY_S, lambda: not missing())
        self._kept.pause()
        self._read_until = now
        if newly := missing():
            say(f"{len(newly)} confirmed messages have not arrived")
            self._missed |= newly

    def _is_unsaved(self, at: float) -> bool:
        return any(-0.1 < killed - at < UNSAVED_S for killed in self._lone_kills)

    def _blame(self, what: str, times: list[float]) -> None:
        if times:
            numbers = sorted({sum(start < at for start in self._round_starts) for at in times})
            self._problem(f"{len(times)} {what} in rounds {', '.join(map(str, numbers))}")

    def _count(self) -> None:
        outcome = self._outcome
        # RabbitMQ syncs a persistent message before it confirms, but not an acknowledgement.
        saves_late = self._lab.cluster.broker == "mosquitto"
        for queue, tally in self._tallies.items():
            missing = list(tally.missing(self._read_until).values())
            repeats = [repeat.settled_at for repeat in tally.wrong_repeats]
            lost = [at for at in missing if not (saves_late and self._is_unsaved(at))]
            wrong = [at for at in repeats if not self._is_unsaved(at)]
            outcome.confirmed += len(tally.confirmed)
            outcome.lost += len(lost)
            outcome.wrong_repeats += len(wrong)
            outcome.in_flight_repeats += tally.in_flight_repeats
            outcome.unsaved += len(missing) - len(lost) + len(repeats) - len(wrong)
            self._blame(f"messages of `{queue}` are lost, confirmed", lost)
            self._blame(f"messages of `{queue}` came again, settled", wrong)
