"""NHL-BA2C's pools and genetic search, on cases worked out by hand."""

from itertools import pairwise

import numpy as np
import pytest

from brokerlab.systems.scheduling.schedulers.nhl_ba2c import genetic
from brokerlab.systems.scheduling.schedulers.nhl_ba2c.pools import Category, Pools, normalised

CORNERS = {
    Category.SHORT_LOW: (0.0, 0.0),
    Category.SHORT_HIGH: (0.0, 1.0),
    Category.LONG_LOW: (1.0, 0.0),
    Category.LONG_HIGH: (1.0, 1.0),
}


def idle(count, size):
    return Pools(np.zeros((count, 2)), size, np.random.default_rng(1))


def batch(run_times, cores=None, makespans=None):
    workers = len(run_times[0])
    return genetic.Batch(
        np.array(run_times, dtype=float),
        np.array(cores or [1] * workers, dtype=float),
        np.array(makespans or [0] * workers, dtype=float),
        np.zeros(workers),
    )


@pytest.mark.parametrize("seed", range(10))
def test_four_clouds_of_workers_get_their_categories_and_are_cut_into_pools(seed):
    random = np.random.default_rng(seed)
    points = np.repeat(list(CORNERS.values()), 60, axis=0) * [30, 0.5]
    points = normalised(points + random.uniform(0, [3, 0.05], points.shape))
    pools = Pools(points, 50, random)
    found = [(pools.category(pool, points), len(pool), pool[0] // 60 + 1) for pool in pools.pools]
    assert found == [(kind, size, kind) for kind in Category for size in (50, 10)]


def test_an_idle_centre_is_only_cut():
    pools = idle(120, 50)
    assert [len(pool) for pool in pools.pools] == [50, 50, 20]
    assert pools.category(pools.pools[0], np.zeros((120, 2))) == Category.SHORT_LOW


@pytest.mark.parametrize(("drifted", "sizes"), [(9, [30]), (10, [20, 10])])
def test_a_pool_splits_when_a_third_of_it_has_drifted(drifted, sizes):
    pools, points = idle(30, 30), np.zeros((30, 2))
    points[:drifted] = CORNERS[Category.LONG_HIGH]
    assert pools.maintain(points) == (len(sizes) - 1, 0)
    assert [len(pool) for pool in pools.pools] == sizes


def test_small_pools_of_one_category_merge_up_to_one_and_a_half_pools():
    pools, points = idle(145, 50), np.zeros((145, 2))
    edges = [0, 24, 48, 72, 96, 121, 145]
    pools.pools = [list(range(low, high)) for low, high in pairwise(edges)]
    points[121:] = CORNERS[Category.LONG_HIGH]
    assert pools.maintain(points) == (0, 2)
    assert [len(pool) for pool in pools.pools] == [72, 24, 25, 24]


def test_a_makespan_adds_run_times_over_the_cores_and_is_no_less_than_one_task():
    tasks = batch([[4, 2], [6, 3]], cores=[1, 4], makespans=[1, 0])
    after = tasks.makespans_after(np.array([[0, 0], [0, 1], [1, 1]]))
    assert after.tolist() == [[11, 0], [5, 3], [1, 3]]


def test_the_published_fitness_prefers_a_pile_and_the_balanced_one_a_spread():
    tasks, spread_and_pile = batch([[1, 1], [1, 1]]), np.array([[0, 1], [0, 0]])
    # The bound is 2, so CUR is 1/2 for both. CMS is 1 and 1/2 as published, else 1/2 and 1.
    assert tasks.published_fitness(spread_and_pile).tolist() == [0.25, 0.5]
    assert tasks.balanced_fitness(spread_and_pile).tolist() == [0.5, 0.25]


def test_a_generation_keeps_its_size_and_its_best():
    random = np.random.default_rng(1)
    population = random.integers(9, size=(20, 12))
    children = genetic.offspring(population, population.sum(axis=1) * 1.0, 9, random)
    assert children.shape == population.shape
    assert children[0].sum() == population.sum(axis=1).max()
    assert children.sum() > population.sum()


def test_the_search_finds_what_its_first_generation_does_not():
    run_times = 10 - 9 * np.eye(12)  # Each task has one quick worker, of 12 ** 12 choices in all.
    fitness = batch(run_times.tolist()).balanced_fitness
    best = list(range(12))
    assert genetic.search(fitness, 12, 12, 50, 200, np.random.default_rng(1)) == best
    assert genetic.search(fitness, 12, 12, 50, 1, np.random.default_rng(1)) != best


def test_a_small_batch_gets_the_exact_optimum():
    fitness = batch([[3, 1, 9], [3, 2, 9]]).balanced_fitness
    assert genetic.search(fitness, 2, 3, 50, 100, None) == [1, 1]
