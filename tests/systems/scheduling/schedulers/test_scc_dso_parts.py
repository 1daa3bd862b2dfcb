"""SCC-DSO's placement, predictor and choice of source."""

from collections import Counter
from random import Random

import pytest

from brokerlab.systems.scheduling.model import Attempt, Task, Worker
from brokerlab.systems.scheduling.schedulers.scc_dso import placement
from brokerlab.systems.scheduling.schedulers.scc_dso.predictor import MAX_CASES, Case, Predictor
from brokerlab.systems.scheduling.schedulers.scc_dso.queues import Queues
from brokerlab.systems.scheduling.schedulers.scc_dso.scheduler import best_source


def worker(name, rack="a", cores=1):
    return Worker(name, "fog", cores, 1.0, 0.0, rack)


def test_the_papers_example_puts_its_26_blocks_on_five_nodes_in_runs_of_6_6_6_4_4():
    rates = {worker(f"n{n}"): rate for n, rate in enumerate([3, 3, 3, 2, 2], 1)}
    placed = placement.spread([Task(f"m{n}", 1) for n in range(26)], 2, rates, Random(1))
    firsts = [holders[0] for holders in placed.values()]
    assert firsts == ["n1"] * 6 + ["n2"] * 6 + ["n3"] * 6 + ["n4"] * 4 + ["n5"] * 4
    assert all(len(set(holders)) == 2 for holders in placed.values())


def test_whole_blocks_go_where_they_end_soonest_and_not_by_rounding():
    assert placement.quotas(4, [5, 1]) == [4, 0]  # 3.3 and 0.7 would round to 3 and 1.


def test_the_second_copy_shares_the_rack_and_the_third_leaves_it():
    rates = {worker(f"{rack}{n}", rack): n for rack in "abc" for n in (1, 9)}
    placed = placement.spread([Task(str(n), 1) for n in range(300)], 3, rates, Random(1))
    assert all(first[0] == second[0] != third[0] for first, second, third in placed.values())
    thirds = Counter(holders[2][1] for holders in placed.values())
    assert thirds["9"] > 5 * thirds["1"]


def test_the_predictor_learns_each_workers_slowdown_and_carries_a_load_over_to_a_stranger():
    predictor = Predictor()
    quiet, busy, broken = Case("a", 2, 1, 0.0), Case("b", 2, 1, 0.8), Case("c", 2, 1, 0.0)
    assert predictor.slowdowns([busy]) == [1]
    for case, run_time in [(quiet, 2), (busy, 8), (broken, 3)] * 10:
        predictor.record(case, run_time)
    predictor.train()
    assert predictor.slowdowns([quiet, busy, broken]) == pytest.approx([1, 4, 1.5], rel=0.02)
    idle, loaded = predictor.slowdowns([Case("new", 2, 1, 0.0), Case("new", 2, 1, 0.8)])
    assert loaded > 1.5 * idle


def test_the_predictor_learns_that_time_is_not_linear_in_size_and_forgets_old_cases():
    predictor = Predictor()
    for number in range(MAX_CASES):
        predictor.record(Case(f"old{number}", 1, 1, 0), 50)
    for number in range(MAX_CASES // 2):
        predictor.record(Case(f"w{number}", 1, 1, 0), 1)
        predictor.record(Case(f"w{number}", 30, 1, 0), 60)
    predictor.train()
    cases = [Case("w1", 1, 1, 0), Case("w1", 30, 1, 0)]
    assert predictor.slowdowns(cases) == pytest.approx([1, 2], rel=0.02)


def test_a_queues_remaining_time_counts_what_waits_and_the_rest_of_what_runs():
    node = worker("n1")
    queues = Queues([node])
    queues.slowdowns[node] = 2
    for number in range(3):
        queues.add(Task(f"m{number}", 2), node)
    node.attempts = {1: Attempt(1, Task("running", 2), node, 1, assigned=0, start=10)}
    assert queues.remaining(node, now=11) == 3 * 4 + 3


@pytest.mark.parametrize(
    ("connections", "source"),
    [({}, "near"), ({"near": 4, "far": 0}, "far"), ({"near": 4, "far": 3}, "near")],
)
def test_a_prefetch_comes_from_the_nearest_holder_unless_that_is_far_busier(connections, source):
    assert best_source({"near": 1, "far": 2}, Counter(connections), "target") == source
