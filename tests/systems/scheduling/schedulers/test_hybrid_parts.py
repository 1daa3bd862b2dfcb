"""The hybrid thesis's equations, searches and grouping, on cases worked out by hand."""

import math
from random import Random

import numpy as np
import pytest

from brokerlab.systems.scheduling.model import Stream, Task, Workflow
from brokerlab.systems.scheduling.schedulers.hybrid import estimators, grouping, placements
from brokerlab.systems.scheduling.schedulers.hybrid.demand import Demand, Queueing
from brokerlab.systems.scheduling.schedulers.hybrid.occupancy import Occupancy


def stream(id_, rate, service, window, min_share=0.5):
    kind = Stream(rate, service, window, min_share)
    return Task(id_, rate * service * window, max_cores=64, stream=kind)


def batch(id_, work, limit=None, **keys):
    labels = {"limit": limit} if limit else None
    return Task(id_, work, max_cores=64, labels=labels, **keys)


def demand(tasks, **parents):
    up = {task.id: dict.fromkeys(parents.get(task.id, ""), 0) for task in tasks}
    down = {id_: {child: 0 for child in up if id_ in up[child]} for id_ in up}
    return Demand(Workflow("w", {task.id: task for task in tasks}, up, down), 0, Queueing())


def needs(tasks, **parents):
    whole = demand(tasks, **parents)
    return whole.needs(estimators.untuned(whole.floors))


def chain():
    """The stream offers 8 cores' work for 20 s, and the batch task has 60 core-seconds for 10 s."""
    return demand([stream("s", 4000, 0.002, 20), batch("b", 60, limit=10)], b="s")


def test_a_stream_gets_its_load_over_the_utilisation_and_a_batch_its_load_over_its_limit():
    whole, tuned = chain().needs(np.array([[1, 1.0]])), chain().needs(np.array([[0.8, 0.75]]))
    assert [(need.cores, need.time) for need in whole.values()] == [(10, 20), (6, 10)]
    assert [x for n in tuned.values() for x in (n.cores, n.time, n.share)] == pytest.approx(
        [8, 15, 0.6, 3.6, 10, 0.6]
    )
    values = chain().time_by_cores(np.array([[[1, 1]], [[0.8, 0.75]]]))
    assert values == pytest.approx([30 * 16, 25 * 11.6])


def test_a_bound_on_the_wait_adds_just_the_cores_that_keep_it():
    (cores,) = Queueing(max_wait=0.001).cores(np.array([8.0]), np.array([0.01]))
    utilisation = 8 / cores
    assert cores > 10
    assert utilisation * 2 * 0.01 / (2 * (1 - utilisation) * cores) == pytest.approx(0.001)


def test_without_limits_batch_tasks_share_the_time_that_the_deadline_leaves():
    tasks = [stream("s", 1, 1, 10), batch("a", 40), batch("b", 80, deadline=40), batch("c", 9)]
    found = needs(tasks, a="s", b="a")
    assert [found[id_].limit for id_ in "abc"] == [10, 20, math.inf]
    assert [found[id_].time for id_ in "abc"] == [10, 20, 9]


SEARCHES = {
    "gradient": estimators.gradient_descent,
    "profiled": estimators.profiled_descent,
    "pso": lambda *a: estimators.swarm(*a, 30, 100, np.random.default_rng(1), repair=False),
    "pso-repaired": lambda *a: estimators.swarm(*a, 30, 100, np.random.default_rng(1), repair=True),
}


@pytest.mark.parametrize("name", SEARCHES)
def test_each_search_finds_the_optimum_of_a_chain(name):
    # On the floor r w = 1/2, (20 w + 10)(10 r + 3) is 130 + 60 w + 50 / w: least at w = 0.913.
    setting = SEARCHES[name](chain().time_by_cores, chain().floors)
    least = 130 + 2 * math.sqrt(3000)
    assert chain().time_by_cores(setting[None])[0] == pytest.approx(least, rel=0.005)
    assert setting.prod() >= 0.5 - 1e-9


@pytest.mark.parametrize("name", SEARCHES)
def test_no_search_passes_a_streams_own_floor(name):
    floors = [0.1, 0.5, 0.9, 1]
    many = demand([stream(str(n), 1000, 0.01, 10 + n, floor) for n, floor in enumerate(floors)])
    setting = SEARCHES[name](many.time_by_cores, many.floors)
    assert (setting.prod(axis=1) >= np.array(floors) - 1e-9).all()
    assert setting.max() <= 1
    assert many.time_by_cores(setting[None]) < 0.8 * many.time_by_cores(np.ones((1, 4, 2)))


def test_a_profiles_slope_is_the_mean_of_both_sides_at_the_nearest_point():
    axis = np.array([0.0, 0.5, 1.0])
    profile = np.array([[0, 1, 2], [1, 2, 7], [4, 9, 9]], dtype=float)
    slopes = estimators.profile_slopes(profile, axis, np.array([[0.6, 0.4], [0.9, 0.1]]))
    assert slopes.tolist() == [[(2 + 14) / 2, (2 + 10) / 2], [6, 10]]


def ids(groups):
    return ["".join(need.task.id for need in group.members) for group in groups]


def test_streams_group_apart_and_a_task_never_groups_with_its_parent():
    tasks = [stream("s", 1, 1, 10), stream("t", 1, 1, 5)]
    tasks += [batch("a", 20), batch("b", 4), batch("c", 4), batch("d", 1)]
    found = needs(tasks, a="s", b="t", c="b", d="ac")
    assert ids(grouping.groups_of(found, 0)) == ["st", "ab", "c", "d"]


def test_relaxation_lets_a_task_overhang_its_group():
    tasks = [stream("s", 1, 1, 10), stream("t", 1, 1, 11), batch("a", 20), batch("b", 19.5)]
    found = needs(tasks, a="s", b="t")
    assert ids(grouping.groups_of(found, 0.01)) == ["ts", "a", "b"]
    assert ids(grouping.groups_of(found, 0.05)) == ["ts", "ab"]
    assert grouping.grouped_time_by_cores(found, 0.05) == pytest.approx((11 + 20) * 4.5)


def test_the_streams_are_one_path_and_chains_follow_longest_first():
    tasks = [stream("s", 1, 1, 1), stream("t", 1, 1, 1)]
    tasks += [batch("a", 1), batch("b", 2), batch("c", 9), batch("d", 1)]
    paths = placements.execution_paths(needs(tasks, a="st", b="a", c="a", d="bc"))
    assert ["".join(need.task.id for need in path) for path in paths] == ["st", "acd", "abd"]


def test_occupancy_agrees_with_counting_second_by_second():
    random, occupancy, busy = Random(1), Occupancy(), [0] * 2000
    for now in range(150):
        ready, length, cores = now + random.randrange(20), *random.choices(range(1, 5), k=2)
        start = next(t for t in range(ready, 2000) if max(busy[t : t + length]) + cores <= 6)
        assert occupancy.first_start(ready, length, 6 - cores) == start
        occupancy = occupancy.plus(start, start + length, cores, now)
        busy[start : start + length] = [count + cores for count in busy[start : start + length]]


def test_the_profiled_search_passes_a_ridge_beside_the_untuned_setting():
    def objective(settings):
        kept = settings.prod(axis=2).mean(axis=1)
        return kept + ((kept > 0.6) & (kept < 1))

    assert estimators.profiled_descent(objective, np.array([0.5])).prod() == pytest.approx(0.5)
