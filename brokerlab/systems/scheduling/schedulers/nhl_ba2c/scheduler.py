"""`nhl-ba2c`: cluster the workers, dispatch batches to pools, search in each, and unload."""

from collections import defaultdict, deque
from typing import Annotated

import numpy as np
from pydantic import Field

from brokerlab.nodes.node import Duration
from brokerlab.systems.scheduling.model import Attempt, Task, Worker
from brokerlab.systems.scheduling.scheduler import Scheduler
from brokerlab.systems.scheduling.schedulers.choices import Fitness
from brokerlab.systems.scheduling.schedulers.nhl_ba2c import genetic
from brokerlab.systems.scheduling.schedulers.nhl_ba2c.monitor import Monitor
from brokerlab.systems.scheduling.schedulers.nhl_ba2c.pools import (
    Category,
    Points,
    Pool,
    Pools,
    normalised,
)

DISPATCH_ORDER = (Category.SHORT_LOW, Category.LONG_LOW, Category.SHORT_HIGH, Category.LONG_HIGH)
UNLOAD_ORDER = (Category.LONG_HIGH, Category.LONG_LOW)
GENERATIONS_PER_TASK = 5
"""A small batch settles early, and a full search for each would outlast its tasks."""


class NhlBa2c(Scheduler):
    pool_size: Annotated[int, Field(ge=1, le=1000)] = 50
    population: Annotated[int, Field(ge=2, le=1000)] = 50
    generations: Annotated[int, Field(ge=1, le=1000)] = 100
    period: Duration = 0.05
    """How long a task may wait for others to fill its batch."""
    fitness: Fitness = "balanced"
    unload: bool = True

    def start(self) -> None:
        self._rows = list(self.workers.values())
        self._monitor = Monitor(self._rows)
        self._generator = np.random.default_rng(self.random.getrandbits(64))
        self.pools = Pools(np.zeros((len(self._rows), 2)), self.pool_size, self._generator)
        self._is_clustered = False
        self._served = np.zeros(len(self._rows))
        """The number of the batch that last went to each worker's pool."""
        self._waiting: defaultdict[int, deque[Task]] = defaultdict(deque)
        """By the cores that they need."""
        self._moved: set[str] = set()

    def on_ready(self, task: Task) -> None:
        if not self._waiting:
            self.after(self.period, self._dispatch)
        self._waiting[task.cores].append(task)
        if len(self._waiting[task.cores]) == self.pool_size:
            self.after(0, self._dispatch)

    def on_done(self, attempt: Attempt) -> None:
        self._monitor.remove(attempt, self.now)
        self._moved.discard(attempt.task.id)

    def on_cancelled(self, attempt: Attempt) -> None:
        self._monitor.remove(attempt, self.now)

    def on_lost(self, attempt: Attempt) -> None:
        self._monitor.remove(attempt, self.now)
        super().on_lost(attempt)

    def on_returned(self, attempt: Attempt) -> None:
        self._monitor.remove(attempt, self.now)
        self.count("migrations")
        super().on_returned(attempt)

    def _dispatch(self) -> None:
        """Algorithm 10: rounds of the best category, which is chosen anew after each."""
        waiting, self._waiting = self._waiting, defaultdict(deque)
        for cores, tasks in waiting.items():
            while tasks:
                points = self._survey()
                pools = self._first_category(DISPATCH_ORDER, points, cores)
                if not pools:
                    self.postpone(tasks.popleft())
                for pool in sorted(pools, key=lambda pool: self._served[pool].max()):
                    if batch := [tasks.popleft() for _ in range(min(len(pool), len(tasks)))]:
                        self._assign(batch, pool, points)
        if waiting and self.unload:
            points = self._survey()
            for pool in self._first_category(UNLOAD_ORDER, points, 1):
                mean_makespan = points[pool, 0].mean()
                for row in pool:
                    self._unload(self._rows[row], points[row, 0], mean_makespan)

    def _survey(self) -> Points:
        """The workers' makespans and loads, with the pools brought up to date."""
        points = self._monitor.points(self.now)
        scaled = normalised(points)
        if self._is_clustered:
            splits, merges = self.pools.maintain(scaled)
            self.count("splits", splits)
            self.count("merges", merges)
        elif scaled.any():
            self.pools = Pools(scaled, self.pool_size, self._generator)
            self._is_clustered = True
        return points

    def _first_category(
        self, order: tuple[Category, ...], points: Points, cores: int
    ) -> list[Pool]:
        """Algorithms 8 and 16. Of each pool, only the live workers with so many cores."""
        scaled, found = normalised(points), defaultdict(list)
        for pool in self.pools.pools:
            fitting = [row for row in pool if self._rows[row].up and self._rows[row].cores >= cores]
            if fitting:
                found[self.pools.category(pool, scaled)].append(fitting)
        return next((found[category] for category in order if category in found), [])

    def _assign(self, tasks: list[Task], pool: Pool, points: Points) -> None:
        workers = [self._rows[row] for row in pool]
        batch = genetic.Batch(
            run_times=np.array([[task.time_on(worker) for worker in workers] for task in tasks]),
            cores=np.array([worker.cores // tasks[0].cores for worker in workers], dtype=float),
            makespans=points[pool, 0],
            loads=points[pool, 1],
        )
        fitness = batch.balanced_fitness if self.fitness == "balanced" else batch.published_fitness
        generations = min(self.generations, GENERATIONS_PER_TASK * len(tasks))
        genes = genetic.search(
            fitness, len(tasks), len(workers), self.population, generations, self._generator
        )
        for task, gene in zip(tasks, genes, strict=True):
            self._monitor.add(self.assign(task, workers[gene]), self.now)
        self._served[pool] = self._served.max() + 1

    def _unload(self, worker: Worker, makespan: float, mean_makespan: float) -> None:
        """Algorithm 18: recall what is planned to start after the pool's mean makespan."""
        planned, queued, late = makespan, -worker.free, []
        for attempt in reversed(worker.attempts.values()):
            planned -= attempt.task.time_on(worker) * attempt.cores / worker.cores
            if queued <= 0 or planned <= mean_makespan:
                break
            queued -= attempt.cores
            if attempt.task.id not in self._moved:
                late.append(attempt)
        for attempt in late:
            self._moved.add(attempt.task.id)
            self.recall(attempt)
