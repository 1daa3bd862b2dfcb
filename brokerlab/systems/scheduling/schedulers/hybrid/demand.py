"""The cores and the time that a workflow's tasks need, for any setting of its streams."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from brokerlab.systems.scheduling.model import Task, Worker, Workflow

Floats = NDArray[np.float64]

_INSTANT = 1e-9


@dataclass(frozen=True)
class Queueing:
    """How a stream's M/G/c queue is sized."""

    utilisation: float = 0.8
    max_wait: float = math.inf
    variation: float = 1.0
    """The squared coefficient of variation of an item's service time."""

    def cores(self, offered: Floats, service: Floats) -> Floats:
        """Equation 3.5, or more if an item's wait by Equation 3.3 would pass `max_wait`."""
        spread = 2 * offered * (1 + self.variation) * service / self.max_wait
        return np.maximum(offered / self.utilisation, (offered + np.sqrt(offered**2 + spread)) / 2)


@dataclass(frozen=True)
class Need:
    """One task under one setting. Times are on cores of speed 1, from the workflow's release."""

    task: Task
    parents: dict[str, int]
    children: dict[str, int]
    cores: float
    """As many as keep it within `limit`, which may be more than it can use."""
    limit: float
    """The longest that it should run. For a stream that is its window, which it always lasts."""
    share: float
    """Of its data: a stream's own choice, or the mean of a batch task's parents."""
    earliest_start: float
    time: float
    latest_finish: float

    def cores_on(self, worker: Worker) -> int:
        task = self.task
        wanted = math.ceil(self.cores / worker.speed - 1e-6)
        return max(task.cores, min(wanted, task.max_cores, worker.cores))

    def time_on(self, worker: Worker, cores: int) -> float:
        task = self.task
        alone = (task.times or {}).get(worker.name, task.estimate / worker.speed)
        return max(alone * self.share * task.cores / cores, self.limit if task.stream else 0)


class _Level(NamedTuple):
    """Tasks at one depth, with all their parents in one array."""

    tasks: list[int]
    parents: NDArray[np.intp]
    offsets: NDArray[np.intp]
    counts: NDArray[np.intp]


class _Sizes(NamedTuple):
    """A row for each setting, and a column for each task."""

    shares: Floats
    limits: Floats
    wanted_cores: Floats
    cores: Floats
    times: Floats


class Demand:
    """Algorithms 2 and 3. Cores stay fractional, so that the objective has slopes."""

    def __init__(self, workflow: Workflow, now: float, queueing: Queueing) -> None:
        self._workflow, self._queueing = workflow, queueing
        self._tasks = tasks = list(workflow.tasks.values())
        self._index = {task.id: at for at, task in enumerate(tasks)}
        self._levels = self._find_levels()
        streams = {at: task.stream for at, task in enumerate(tasks) if task.stream}
        self._streams = list(streams)
        self.floors = np.array([max(each.min_share, 1e-6) for each in streams.values()])
        self._windows = np.array([each.window for each in streams.values()])
        self._services = np.array([each.service for each in streams.values()])
        self._work = np.array([task.estimate * task.cores for task in tasks])
        self._least_cores = np.array([task.cores for task in tasks])
        self._most_cores = np.array([max(task.cores, task.max_cores) for task in tasks])
        self._limits = self._batch_limits(now)

    def _find_levels(self) -> list[_Level]:
        """All but the first, whose tasks have no parents."""
        parents_of = self._workflow.parents
        depths: dict[str, int] = {}
        by_depth: dict[int, list[str]] = {}
        for id_ in self._index:
            depths[id_] = 1 + max((depths[parent] for parent in parents_of[id_]), default=-1)
            by_depth.setdefault(depths[id_], []).append(id_)
        levels = []
        for ids in (by_depth[depth] for depth in range(1, len(by_depth))):
            counts = np.array([len(parents_of[id_]) for id_ in ids])
            parents = np.array([self._index[each] for id_ in ids for each in parents_of[id_]])
            tasks = [self._index[id_] for id_ in ids]
            levels.append(_Level(tasks, parents, counts.cumsum() - counts, counts))
        return levels

    def _batch_limits(self, now: float) -> Floats:
        """The label `limit`, or else each task's part of the time that the deadlines leave."""
        windows, lengths = np.zeros(len(self._tasks)), self._work / self._least_cores
        windows[self._streams], lengths[self._streams] = self._windows, 0
        waited, worked = self._finishes(np.stack([windows, lengths]))
        left = np.array([task.deadline for task in self._tasks]) - now - waited
        stretches = left / np.maximum(worked, _INSTANT)
        for id_, at in reversed(self._index.items()):
            later = [self._index[child] for child in self._workflow.children[id_]]
            stretches[at] = stretches[[at, *later]].min()
        derived = stretches * np.maximum(lengths, _INSTANT)
        given = [(task.labels or {}).get("limit", math.nan) for task in self._tasks]
        return np.maximum(np.where(np.isnan(given), derived, given), _INSTANT)

    def _finishes(self, times: Floats) -> Floats:
        finishes = times.copy()
        for level in self._levels:
            ends = finishes[:, level.parents]
            finishes[:, level.tasks] += np.maximum.reduceat(ends, level.offsets, axis=1)
        return finishes

    def _sizes(self, settings: Floats) -> _Sizes:
        streams = self._streams
        shares = np.ones((len(settings), len(self._tasks)))
        shares[:, streams] = kept = settings.prod(axis=2)
        for level in self._levels:
            sums = np.add.reduceat(shares[:, level.parents], level.offsets, axis=1)
            shares[:, level.tasks] = sums / level.counts
            shares[:, streams] = kept
        limits = np.tile(self._limits, (len(settings), 1))
        limits[:, streams] = windows = self._windows * settings[:, :, 1]
        loads = self._work * shares
        wanted = loads / limits
        wanted[:, streams] = self._queueing.cores(wanted[:, streams], self._services)
        cores = np.clip(wanted, self._least_cores, self._most_cores)
        times = loads / cores
        times[:, streams] = np.maximum(times[:, streams], windows)
        return _Sizes(shares, limits, wanted, cores, times)

    def time_by_cores(self, settings: Floats) -> Floats:
        """Equation 3.9 for each setting: the critical path, times the sum of the cores."""
        sizes = self._sizes(settings)
        values: Floats = self._finishes(sizes.times).max(axis=1) * sizes.cores.sum(axis=1)
        return values

    def needs(self, setting: Floats) -> dict[str, Need]:
        """By id, parents first."""
        sizes = self._sizes(setting[None])
        shares, limits, wanted, _, times = (rows[0].tolist() for rows in sizes)
        finishes = self._finishes(sizes.times)[0].tolist()
        parents, children, index = self._workflow.parents, self._workflow.children, self._index
        latest = [max(finishes)] * len(finishes)
        for id_, at in reversed(index.items()):
            for child in map(index.__getitem__, children[id_]):
                latest[at] = min(latest[at], latest[child] - times[child])
        return {
            task.id: Need(
                task,
                parents[task.id],
                children[task.id],
                cores=wanted[at],
                limit=limits[at],
                share=shares[at],
                earliest_start=finishes[at] - times[at],
                time=times[at],
                latest_finish=latest[at],
            )
            for at, task in enumerate(self._tasks)
        }
