"""The genetic search that gives each task of a batch a worker of one pool."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Population = NDArray[np.intp]
"""A row for each individual and a gene for each task: the index of its worker."""
Fitness = Callable[[Population], Floats]

TOURNAMENT = 3


@dataclass(frozen=True)
class Batch:
    """Tasks to be assigned, and the pool's workers as they are now."""

    run_times: Floats
    """A row for each task, a column for each worker."""
    cores: Floats
    makespans: Floats
    loads: Floats

    def makespans_after(self, population: Population) -> Floats:
        """A row for each individual. Cores share the added work, but cannot share one task."""
        count, workers = len(population), len(self.cores)
        times = self.run_times[np.arange(population.shape[1]), population].ravel()
        cells = (population + workers * np.arange(count)[:, None]).ravel()
        added = np.bincount(cells, times, count * workers).reshape(count, workers)
        longest = np.zeros(count * workers)
        np.maximum.at(longest, cells, times)
        after: Floats = np.maximum(
            self.makespans + added / self.cores, longest.reshape(count, workers)
        )
        return after

    def balanced_fitness(self, population: Population) -> Floats:
        """The thesis's fitness, with the longest makespan over a fixed bound as its CMS."""
        makespans = self.makespans_after(population)
        bound = self._bound()
        longest: Floats = makespans.max(axis=1) / bound
        return 1 - (self._utilisation(makespans, bound) + longest) / 2

    def published_fitness(self, population: Population) -> Floats:
        """Equations 3.15 and 3.16 as printed. They score an even spread worst."""
        makespans = self.makespans_after(population)
        evenness = makespans.mean(axis=1) / np.maximum(makespans.max(axis=1), 1e-9)
        fitness: Floats = 1 - (self._utilisation(makespans, self._bound()) + evenness) / 2
        return fitness

    def _bound(self) -> float:
        """A makespan that no individual exceeds."""
        return max(float((self.makespans + self.run_times.sum(axis=0)).max()), 1e-9)

    def _utilisation(self, makespans: Floats, bound: float) -> Floats:
        """CUR: until the bound, a worker is full while it has tasks, and else has its load."""
        mean: Floats = (self.loads + (1 - self.loads) * makespans / bound).mean(axis=1)
        return mean


def search(
    fitness: Fitness,
    tasks: int,
    workers: int,
    size: int,
    generations: int,
    random: np.random.Generator,
) -> list[int]:
    """Algorithm 15: the fittest individual. A space no larger than the search is tried whole."""
    if workers**tasks <= size * generations:
        population = np.arange(workers**tasks)[:, None] // workers ** np.arange(tasks) % workers
    else:
        population = random.integers(workers, size=(size, tasks), dtype=np.intp)
        for _ in range(generations):
            population = offspring(population, fitness(population), workers, random)
    best: list[int] = population[fitness(population).argmax()].tolist()
    return best


def offspring(
    population: Population, scores: Floats, workers: int, random: np.random.Generator
) -> Population:
    """The next generation: tournaments, uniform crossover, mutation, and the best one unchanged."""
    size, genes = population.shape
    entrants = random.integers(size, size=(2 * size, TOURNAMENT))
    parents = population[entrants[np.arange(2 * size), scores[entrants].argmax(axis=1)]]
    from_first = random.random((size, genes)) < 0.5
    children: Population = np.where(from_first, parents[:size], parents[size:])
    mutated = random.random((size, genes)) < 1 / genes
    children[mutated] = random.integers(workers, size=mutated.sum())
    children[0] = population[scores.argmax()]
    return children
