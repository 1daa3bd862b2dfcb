"""Random schedules of loss, partitions, crashes and faulty delegates, each drawn from a seed."""

from collections.abc import Callable
from random import Random
from typing import NamedTuple, get_args

from brokerlab.nodes.simulator import Medium
from brokerlab.systems.footprint import chain_files, events
from brokerlab.systems.footprint.audit import Audit
from brokerlab.systems.footprint.plan import Behaviour, Market, delegate_names, tolerated
from brokerlab.systems.footprint.progress import Progress
from brokerlab.systems.footprint.settings import Rules
from brokerlab.systems.footprint.simulator import LedgerSimulator
from brokerlab.testbed.faults.settings import Settings

STORM_S = 8
CALM_S = 2
"""The users trade for this long after the last heal."""

_FAULTS = ("kill", "kill", "freeze", "partition", "partition", "blackhole", "degrade", "reset")


class Outcome(NamedTuple):
    breaches: list[str]
    has_forked: bool
    blocks: int
    view_changes: int
    recovery_s: float
    """From the last heal until all that was reported before it had been answered."""


def judge(seed: int, equivocators: bool = False) -> Outcome:
    """One schedule. With `equivocators`, a third of the delegates or more do that."""
    random = Random(seed)
    simulator = LedgerSimulator(
        _rules(random, equivocators).plan_for(Market(2, 3, 4, 0.2, 1, 1), seed, "schedules"),
        Medium(),
    )
    simulator.wait(lambda: bool(simulator.events(events.UsersReady)), 1)
    simulator.trade(STORM_S + CALM_S)
    _storm(simulator, random)
    healed_s, progress = simulator.now, Progress(simulator)
    waiting = progress.unanswered()
    simulator.wait(lambda: waiting.isdisjoint(progress.unanswered()), 60)
    recovery_s = simulator.now - healed_s
    progress.wind_down(simulator.wait)

    chains = simulator.chains()
    simulator.log.append(chain_files.describe(chains))
    audit = Audit(simulator, chains)
    breaches = [finding.text for finding in audit.findings()]
    if stuck := progress.unanswered():
        breaches.append(f"unanswered: {len(stuck)} activities, after every fault had healed")
    elif len(set(progress.heights().values())) > 1:
        breaches.append(f"a delegate never caught up: {progress.heights()}")
    views = {(event.height, event.view) for event in simulator.events(events.ViewChanged)}
    return Outcome(breaches, bool(audit.forks), len(audit.ledger), len(views), recovery_s)


def _rules(random: Random, equivocators: bool) -> Rules:
    count = random.choice((3, 4, 6, 7) if equivocators else (4, 4, 4, 4, 5, 7))
    names, most = delegate_names(count), tolerated(count)
    byzantine: dict[str, Behaviour] = {
        name: random.choice(get_args(Behaviour))
        for name in random.sample(names, random.choice((0, most, most)))
    }
    if equivocators:
        byzantine = dict.fromkeys(random.sample(names, -(-count // 3)), "equivocate")
    return Rules(delegates=count, block=random.choice((2, 5, 1000)), byzantine=byzantine)


def _storm(simulator: LedgerSimulator, random: Random) -> None:
    """Faults come at random times, or just as a delegate appends a block, and then all heal."""
    calm, end_s = simulator.medium, simulator.now + STORM_S
    loss = random.choice((0, 0.05, 0.2, 0.35))
    simulator.medium = Medium(jitter=random.choice((0.002, 0.05, 0.3)), loss=loss, repeat=0.05)
    in_force: list[tuple[float, Callable[[], None]]] = []
    while simulator.now < end_s:
        appended = len(simulator.events(events.BlockAppended))
        simulator.run(simulator.now + 0.02)
        for fault in [fault for fault in in_force if fault[0] <= simulator.now]:
            in_force.remove(fault)
            fault[1]()
        ahead = [event.delegate for event in simulator.events(events.BlockAppended)[appended:]]
        if random.random() < (0.1 if ahead else 0.015):
            lasts_s = random.choice((0.05, 0.5, 2, 4)) * random.uniform(0.5, 1.5)
            in_force.append((simulator.now + lasts_s, _strike(simulator, random, ahead[:1])))
    for _, heal in in_force:
        heal()
    simulator.medium = calm


def _strike(simulator: LedgerSimulator, random: Random, ahead: list[str]) -> Callable[[], None]:
    do, plan = random.choice(_FAULTS), simulator.plan
    among = random.choice((plan.parties, plan.charter.delegates))
    parties = ahead or random.sample(among, random.choice((1, 1, 2, 3)))
    settings, apart = Settings(), None
    if do == "partition" and random.random() < 0.5:
        apart = random.sample(plan.charter.delegates, 2)
    elif do == "blackhole":
        settings = Settings(direction=random.choice(("to", "from")))
    elif do == "degrade":
        settings = Settings.model_validate({"loss": "40%", "burst": 4, "delay": "400ms"})
    return simulator.strike(do, parties, settings, apart)
