"""A workflow's tasks on workers, with their time and cost (Equations 5.10 to 5.15)."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import NamedTuple

from brokerlab.systems.scheduling.model import Worker
from brokerlab.systems.scheduling.scheduler import Scheduler
from brokerlab.systems.scheduling.schedulers.hybrid.demand import Need
from brokerlab.systems.scheduling.schedulers.hybrid.occupancy import Occupancy

_Transfer = tuple[float, tuple[str, ...]]
"""Bytes, and the hosts that may be at its far end."""


class Slot(NamedTuple):
    """One task's place."""

    worker: Worker
    cores: int
    released: float
    """When its parents end."""
    ready: float
    """When it has their outputs."""
    start: float
    end: float
    delivered: float
    """When those of its children that are placed have its output."""
    cost: float
    overruns: bool
    """Whether it runs longer than its limit, or ends after its deadline."""


class Plan:
    """Some of a workflow's tasks. A branch tries more of them, and is adopted or let go."""

    def __init__(
        self,
        scheduler: Scheduler,
        needs: Mapping[str, Need],
        occupancy: MutableMapping[Worker, Occupancy],
        slots: MutableMapping[str, Slot] | None = None,
    ) -> None:
        self.scheduler, self.needs, self._occupancy = scheduler, needs, occupancy
        self.slots = {} if slots is None else slots
        self._added: dict[str, Slot] = {}

    def branch(self) -> "Plan":
        occupancy, slots = ChainMap({}, self._occupancy), ChainMap({}, self.slots)
        return Plan(self.scheduler, self.needs, occupancy, slots)

    def adopt_best(self, branches: Iterable["Plan"]) -> None:
        for id_, slot in min(branches, key=Plan.score)._added.items():
            self.book(id_, slot)

    def book(self, id_: str, slot: Slot) -> None:
        self.slots[id_] = self._added[id_] = slot
        before = self._occupancy[slot.worker]
        now = self.scheduler.now
        self._occupancy[slot.worker] = before.plus(slot.start, slot.end, slot.cores, now)

    def score(self) -> tuple[int, float, float]:
        """Less is better: broken limits, then time x cost, then time, for workers that are free."""
        slots = self._added.values()
        time = max(slot.delivered for slot in slots) - min(slot.released for slot in slots)
        return sum(slot.overruns for slot in slots), time * sum(slot.cost for slot in slots), time

    def offers(self, need: Need, workers: Iterable[Worker]) -> Iterator[Slot]:
        """The task's earliest slot on each of the workers that have enough cores."""
        task, now = need.task, self.scheduler.now
        released = now
        inputs: list[_Transfer] = [(data.size, data.holders) for data in task.inputs]
        for id_, size in need.parents.items():
            parent, slot = self.needs[id_], self.slots.get(id_)
            released = max(
                released, slot.end if slot else now + parent.earliest_start + parent.time
            )
            if slot:
                inputs.append((size * parent.share, (slot.worker.name,)))
        outputs = [
            (size * need.share, (self.slots[id_].worker.name,))
            for id_, size in need.children.items()
            if id_ in self.slots
        ]
        for worker in workers:
            if worker.cores < task.cores:
                continue
            fetching, fetch_cost = self._transfers(inputs, worker)
            sending, send_cost = self._transfers(outputs, worker)
            cores = need.cores_on(worker)
            time, ready = need.time_on(worker, cores), released + fetching
            start = self._occupancy[worker].first_start(ready, time, worker.cores - cores)
            end = start + time
            cost = time * cores * worker.price / 3600 + fetch_cost + send_cost
            overruns = end > task.deadline or time > need.limit * (1 + 1e-5)
            yield Slot(worker, cores, released, ready, start, end, end + sending, cost, overruns)

    def _transfers(self, transfers: Sequence[_Transfer], worker: Worker) -> tuple[float, float]:
        """The time of the slowest and the cost of all, each with the nearest of its far ends."""
        workers, transfer_time = self.scheduler.workers, self.scheduler.network.transfer_time
        slowest = cost = 0.0
        for size, ends in transfers:
            if size and worker.name not in ends:
                time, end = min([(transfer_time(size, end, worker.name), end) for end in ends])
                far_price = workers[end].transfer_price if end in workers else 0
                slowest = max(slowest, time)
                cost += size / 1e9 * (worker.transfer_price + far_price)
        return slowest, cost
