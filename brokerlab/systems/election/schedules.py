"""Random schedules of loss, delay, crashes, pauses and moves, each judged against the contract.

A schedule is a storm and then a calm. In the storm the medium is bad and faults come at random,
from the first message of the election on. The contract is about a quiet network, so the verdict
comes at the end of the calm, with the faults that were never healed still in place.
"""

from collections.abc import Callable
from functools import partial
from random import Random

from brokerlab.nodes.simulator import Medium
from brokerlab.systems.election.algorithms.base import Algorithm
from brokerlab.systems.election.algorithms.coverage.gateway import CoverageGateway
from brokerlab.systems.election.algorithms.coverage.profile import Coverage
from brokerlab.systems.election.algorithms.thesis import Thesis
from brokerlab.systems.election.field_simulator import FieldSimulator
from brokerlab.topologies.radio import Radio, Site, scatter

FAULTS = ("kill", "freeze", "blackhole", "link-down", "drain")
STORM_S = 6
CALM_S = 25
"""Long enough for the record of a dead sensor to expire, at the default timers."""
STILL_S = 3
"""No leader may change, and no gateway wake or sleep, this close to the end."""
PROFILES = {"coverage": Coverage(tidy=10), "thesis": Thesis()}
"""At their default timers, but that leaders made spare by a takeover retire within the calm."""


def judge(profile: str, seed: int) -> list[str]:
    """The breaches of the contract in one schedule."""
    return breaches(run_schedule(PROFILES[profile], seed), covering=profile == "coverage")


def run_schedule(algorithm: Algorithm, seed: int) -> FieldSimulator:
    random = Random(seed)
    area = (random.uniform(100, 400), random.uniform(100, 300))
    sites = scatter(random.randint(5, 60), random.randint(2, 12), area, seed)
    if random.random() < 0.2:  # a coarse grid, for ties and for nodes exactly at the range
        sites = [site._replace(x=site.x // 100 * 100, y=site.y // 100 * 100) for site in sites]
    storm = Medium(
        delay=random.choice([0, 0.002, 0.02]),
        jitter=random.choice([0, 0.005, 0.1, 0.6]),
        loss=random.choice([0, 0.01, 0.1, 0.3, 0.6]),
        repeat=random.choice([0, 0.2]),
    )
    simulation = FieldSimulator(algorithm, Radio(sites, 100), seed=seed, medium=storm)
    steps: list[tuple[float, Callable[[], None]]] = []
    gateways = [site for site in sites if site.kind == "gateway"]
    for number in range(random.choice([0, 1, 3, 8])):
        at = random.uniform(0, random.choice([1.6, STORM_S]))
        site = random.choice(gateways if random.random() < 0.8 else sites)
        fault = random.choice([*FAULTS, "move", "join"])
        if fault in FAULTS:
            steps.append((at, partial(simulation.inject, fault, site.name)))
            if random.random() < 0.6:
                until = min(at + random.expovariate(0.7), STORM_S)
                steps.append((until, partial(simulation.heal, fault, site.name)))
        else:
            name = site.name if fault == "move" else f"{site.name[0]}{100 + number}"
            x, y = (random.uniform(0, side) for side in area)
            steps.append((at, partial(simulation.place, Site(name, site.kind, x, y))))
    for at, step in sorted(steps, key=lambda step: step[0]):
        simulation.run(at)
        step()
    simulation.run(STORM_S)
    simulation.medium = Medium()
    simulation.run(STORM_S + CALM_S)
    return simulation


def breaches(simulation: FieldSimulator, *, covering: bool) -> list[str]:
    """What any algorithm owes, and if it is `covering`, what `coverage` promises besides."""
    census = simulation.census()
    found = [f"{sensor} follows a gateway that cannot lead it" for sensor in census.misled]
    if (last := simulation.trace.changes[-1]).t > simulation.now - STILL_S:
        found.append(f"{last.node} was still changing at {last.t:.1f} s")
    terms: dict[str, int] = {}
    for _, node, state in simulation.trace.changes:
        if "term" in state:  # Term 0 is a restart.
            if 0 < state["term"] <= terms.get(node, 0):
                found.append(f"{node} had two leaders in term {state['term']}")
            terms[node] = state["term"]
    if covering:
        found += [f"{sensor} is an orphan" for sensor in census.orphans]
        found += [f"{gateway} is awake and spare" for gateway in census.spare]
        found += _without_successor(simulation)
    return found


def _without_successor(simulation: FieldSimulator) -> list[str]:
    """Sensors with a second gateway in range, whose leader has not named one as successor."""
    found, dead = [], simulation.trace.dead()
    for sensor, state in simulation.trace.states().items():
        if sensor in dead or not (leader := state.get("leader")):
            continue
        others = set(simulation.radio.around(sensor, "gateway")) - dead - {leader}
        node = simulation.hosts[leader].node
        successors = node.successors if isinstance(node, CoverageGateway) else {}
        if others and not any(successors.get(g, {}).get(sensor) == state["term"] for g in others):
            found.append(f"{sensor} has no successor")
    return found
