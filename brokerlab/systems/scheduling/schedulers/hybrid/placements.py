"""The thesis's three placements, and its random one. Each books every task of a plan."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import islice, product

from brokerlab.systems.scheduling.model import CENTRE, Worker
from brokerlab.systems.scheduling.schedulers.hybrid.demand import Need
from brokerlab.systems.scheduling.schedulers.hybrid.grouping import Group
from brokerlab.systems.scheduling.schedulers.hybrid.plan import Plan, Slot

PATHS_COMPARED = 8
CLOUDS_COMPARED = 4
_PROBE_BYTES = 1e6

Workers = Sequence[Worker]


def by_groups(plan: Plan, groups: Sequence[Group], workers: Workers) -> None:
    """HWRPO, Algorithm 5: each group on the type of cloud worker that suits it best."""
    clouds = [worker for worker in workers if worker.tier == "cloud"] or workers
    types = _split(clouds, lambda worker: (worker.cores, worker.speed, worker.price))
    for group in groups:
        plan.adopt_best(_packed(plan, group.members, each, workers, _soonest) for each in types)


def by_paths(plan: Plan, workers: Workers) -> None:
    """C-HWPS, Algorithms 6 and 7: the best path goes wholly to the edge or to the cloud."""
    layers = _split(workers, lambda worker: worker.tier == "cloud")

    def unplaced(paths: Iterable[list[Need]]) -> Iterator[list[Need]]:
        rests = ([need for need in path if need.task.id not in plan.slots] for path in paths)
        return filter(None, rests)

    waiting = unplaced(execution_paths(plan.needs))
    compared = list(islice(waiting, PATHS_COMPARED))
    while compared:
        trials = product(compared, layers)
        plan.adopt_best(_packed(plan, path, layer, workers, _soonest) for path, layer in trials)
        compared = list(unplaced(compared))
        compared += islice(waiting, PATHS_COMPARED - len(compared))


def execution_paths(needs: Mapping[str, Need]) -> list[list[Need]]:
    """The streams, and then the longest chain through each batch task, longest first."""

    def batch(ids: Iterable[str]) -> list[Need]:
        return [needs[id_] for id_ in ids if not needs[id_].task.stream]

    streams = [need for need in needs.values() if need.task.stream]
    paths = [streams] if streams else []
    covered: set[str] = set()
    for need in sorted(batch(needs), key=lambda n: n.latest_finish - n.earliest_start - n.time):
        if need.task.id in covered:
            continue
        path = [need]
        while earlier := batch(path[-1].parents):
            path.append(max(earlier, key=lambda each: each.earliest_start + each.time))
        path.reverse()
        while later := batch(path[-1].children):
            path.append(min(later, key=lambda each: each.latest_finish - each.time))
        covered.update(each.task.id for each in path)
        paths.append(path)
    return paths


def cooperatively(plan: Plan, groups: Sequence[Group], workers: Workers, centres: int) -> None:
    """CC-HWPS, Algorithms 9 and 10: all groups on the best of the strategies."""
    needs = [need for group in groups for need in group.members]
    tried = strategies(plan, workers, centres)
    plan.adopt_best(_packed(plan, needs, each, workers, _first_fit) for each in tried)


def strategies(plan: Plan, workers: Workers, most_centres: int) -> Iterator[Workers]:
    """The devices or none, the nearest few edge centres, and one cloud; each weakest first."""
    inputs = [data for need in plan.needs.values() for data in need.task.inputs]
    sources = sorted({holder for data in inputs for holder in data.holders}) or [CENTRE]
    transfer_time = plan.scheduler.network.transfer_time

    def distance(site: Workers) -> float:
        return sum(transfer_time(_PROBE_BYTES, source, site[0].name) for source in sources)

    def sites(tier: str) -> list[list[Worker]]:
        return _split((each for each in workers if each.tier == tier), lambda each: each.rack)

    devices = [worker for worker in workers if worker.tier == "mist"]
    centres = sorted(sites("fog"), key=distance)[:most_centres]
    clouds = sorted(sites("cloud"), key=lambda site: site[0].price)[:CLOUDS_COMPARED]
    for count, cloud in product(range(1, max(len(centres), 1) + 1), clouds or [[]]):
        stationary = [worker for site in [*centres[:count], cloud] for worker in site]
        for nodes in ([*devices, *stationary], stationary if devices else []):
            if nodes:
                yield sorted(
                    nodes, key=lambda each: (each.tier == "cloud", each.cores * each.speed)
                )


def at_random(plan: Plan, workers: Workers) -> None:
    for id_, need in plan.needs.items():
        fitting = [worker for worker in workers if worker.cores >= need.task.cores]
        (slot,) = plan.offers(need, [plan.scheduler.random.choice(fitting)])
        plan.book(id_, slot)


def _packed(
    plan: Plan,
    needs: Iterable[Need],
    chosen: Workers,
    workers: Workers,
    pick: Callable[[Plan, Need, Workers], Slot],
) -> Plan:
    """A branch with these tasks on the chosen workers. One that fits none of them may take any."""
    branch, widest = plan.branch(), max(worker.cores for worker in chosen)
    for need in needs:
        among = chosen if need.task.cores <= widest else workers
        branch.book(need.task.id, pick(branch, need, among))
    return branch


def _preference(slot: Slot) -> tuple[bool, float, float]:
    return slot.overruns, slot.delivered, slot.cost


def _soonest(plan: Plan, need: Need, workers: Workers) -> Slot:
    return min(plan.offers(need, workers), key=_preference)


def _first_fit(plan: Plan, need: Need, workers: Workers) -> Slot:
    """The first worker with the cores free, its origin before all. Failing that, the soonest."""
    origin_first = sorted(workers, key=lambda worker: worker.name != need.task.origin)
    refused = []
    for slot in plan.offers(need, origin_first):
        if slot.start == slot.ready and not slot.overruns:
            return slot
        refused.append(slot)
    return min(refused, key=_preference)


def _split(workers: Iterable[Worker], key: Callable[[Worker], Hashable]) -> list[list[Worker]]:
    parts = defaultdict(list)
    for worker in workers:
        parts[key(worker)].append(worker)
    return list(parts.values())
