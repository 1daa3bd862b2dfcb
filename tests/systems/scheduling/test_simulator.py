"""The simulator against results that are known from elsewhere."""

import random

import pytest

from brokerlab.benchmarks.task_engines import queueing_wait_s
from brokerlab.systems.scheduling.simulator.kernel import Kernel
from brokerlab.systems.scheduling.simulator.sharing import SharedLinks
from brokerlab.systems.scheduling.trial import simulate
from tests.systems.scheduling.runs import brief, own, run, step, tasks, workflow


@pytest.mark.parametrize(("nodes", "cores", "rate"), [(1, 1, 5), (2, 2, 28)])
def test_waits_are_those_of_queueing_theory(nodes, cores, rate):
    scenario = {
        "topology": {"kind": "tiers", "tiers": {"fog": {"nodes": nodes, "cores": cores}}},
        "workloads": [tasks(30_000, {"exponential": "100ms"}, rate=rate)],
    }
    expected_ms = 1000 * (queueing_wait_s(rate, 0.1, nodes * cores) + 0.1)
    assert simulate(scenario).result["turnaround_ms"]["mean"] == pytest.approx(expected_ms, 0.05)


def test_erlangs_formula_gives_the_textbook_values():
    assert queueing_wait_s(5, 0.1, 1) == pytest.approx(0.1)
    assert queueing_wait_s(1, 1, 2) == pytest.approx(1 / 3)


def _ends_by_small_steps(flows, capacities):
    """Max-min sharing, worked out afresh for every single flow at every change."""
    now, left, ends = 0.0, {}, {}
    while len(ends) < len(flows):
        left |= {n: f[1] for n, f in enumerate(flows) if f[0] <= now and n not in {*left, *ends}}
        rates, room = {}, dict(capacities)
        while rising := [n for n in left if n not in rates]:
            users = {link: [n for n in rising if link in flows[n][2]] for link in room}
            level, full = min((room[k] / len(users[k]), k) for k in room if users[k])
            for n in users[full]:
                rates[n] = level
                for link in flows[n][2]:
                    room[link] -= level
        starts = [flow[0] for flow in flows if flow[0] > now]
        then = min([*starts, *(now + left[n] / rates[n] for n in left)])
        left = {n: size - rates[n] * (then - now) for n, size in left.items()}
        now = then
        ends |= {n: now for n, size in left.items() if size < 1e-7}
        left = {n: size for n, size in left.items() if n not in ends}
    return ends


@pytest.mark.parametrize("seed", range(20))
def test_links_are_shared_max_min_fairly(seed):
    rng, kernel, ends = random.Random(seed), Kernel(), {}
    capacities = {link: rng.choice([10, 20, 75]) for link in "abcdefg"}
    flows = [
        (rng.randrange(12), rng.uniform(1, 60), sorted(rng.sample("abcdefg", rng.randint(1, 3))))
        for _ in range(25)
    ]
    links = SharedLinks(kernel, lambda flow: ends.setdefault(flow, kernel.now))
    for n, (start, size, path) in enumerate(flows):
        arguments = n, size, {link: capacities[link] for link in path}, float("inf")
        kernel.at(start, lambda each: links.add(*each), arguments)
    assert kernel.run(1e6, 100_000)
    assert ends == pytest.approx(_ends_by_small_steps(flows, capacities))


def test_a_task_pays_for_its_message_its_fetch_and_its_workers_speed():
    fog = {"cores": 2, "speed": 4, "price": 3600, "link": {"delay": "10ms", "bandwidth": "8Mbit"}}
    trial = run(tasks(2, "2s", input="1MB"), tiers={"fog": fog})
    assert brief(trial) == [(f"tasks-{n}", "fog1", 2030, 2530, "finished") for n in (1, 2)]
    assert (trial.result["cost"], trial.result["local_share"]) == (1, 0)


@pytest.mark.parametrize(
    ("link", "size", "waits_ms"),
    [
        ({}, 14_480, 0),
        ({}, 100_000, 2 * 80),  # Windows of 10, 20 and 40 segments.
        ({"bandwidth": "2896kbit"}, 362_000, 40 + 1000),  # The second window fills the link.
    ],
)
def test_slow_start_costs_a_handshake_once_and_the_idle_part_of_each_window(link, size, waits_ms):
    fog = {"link": {"delay": "40ms", **link}}
    trial = run(tasks(2, "1s", input=size), tiers={"fog": fog}, settings={"slow_start": True})
    first, second = brief(trial)
    assert first[2] == 40 + 2 * 80 + waits_ms
    assert second[2] - first[3] == 80 + 80 + waits_ms


def test_a_racks_nodes_share_its_uplink():
    fog = {"nodes": 4, "racks": 2, "uplink": {"bandwidth": "8Mbit"}}
    assert run(tasks(4, 0, input="1MB"), tiers={"fog": fog}).result["makespan_ms"] == 2000


def test_any_topology_can_have_workers():
    trial = run(
        tasks(3, "1s"),
        topology={"kind": "ring", "clients": 3, "links": {"delay": "1ms"}},
        settings={"workers": {"h1": {"tier": "fog", "cores": 2}, "H3": {"speed": 2}}},
    )
    assert [(r.worker, r.end_ms) for r in trial.attempts] == [
        ("h1", 1006),
        ("h1", 1006),
        ("h3", 506),
    ]


def test_a_scheduler_sees_an_estimate_and_never_the_true_time(tmp_path):
    scheduler = own(
        tmp_path,
        "  def on_ready(self, task):\n"
        "    self.count('exact', task.estimate == 0.1)\n"
        "    self.assign(task, self.workers['fog1'])\n",
    )
    trial = run(tasks(20, {"exponential": "100ms"}), scheduler)
    assert trial.result["counts"] == {"exact": 20}
    assert len({round(row.end_ms - row.start_ms, 3) for row in trial.attempts}) == 20


def test_deciding_can_be_charged(tmp_path):
    scheduler = own(
        tmp_path,
        "  def on_ready(self, task):\n"
        "    sum(range(300_000))\n"
        "    self.assign(task, self.workers['fog1'])\n",
    )
    assert run(tasks(1, 0), scheduler).result["wait_ms"]["mean"] == 0
    result = run(tasks(1, 0), scheduler, settings={"charge_deciding": True}).result
    assert 0 < result["wait_ms"]["mean"] <= result["deciding_ms"] + 0.001


def test_a_stream_makes_a_task_for_each_window_and_children_inherit_its_share(tmp_path):
    shape = {"rate": 100, "service": "40ms", "window": "1s", "min_share": "50%"}
    windows = run({"kind": "stream", "windows": 2, "deadline": "2s", **shape})
    assert [(r.start_ms, r.end_ms, r.outcome) for r in windows.attempts] == [
        (0, 4000, "late"),
        (1000, 5000, "late"),
    ]
    scheduler = own(
        tmp_path,
        "  def on_ready(self, task):\n"
        "    tuned = dict(cores=4, share=0.5, window=0.75) if task.stream else {}\n"
        "    self.assign(task, self.workers['fog1'], **tuned)\n",
    )
    steps = {"id": "s", "stream": shape, "max_cores": 4}, step("b", "2s", "s")
    tuned = run(workflow(*steps), scheduler, tiers={"fog": {"cores": 4}})
    assert [row.end_ms for row in tuned.attempts] == [750, 1750]
    assert tuned.result["processed_share"] == 0.5


def test_hours_of_work_take_few_steps_and_are_not_taken_for_a_stall():
    trial = run(workflow(step("a", "900h"), step("b", "900h", "a")))
    assert (trial.result["finished"], trial.result["makespan_ms"]) == (2, 1800 * 3.6e6)


def test_a_duration_ends_the_releases_and_lets_the_tasks_finish():
    result = run({"kind": "tasks", "rate": 10, "work": "1s"}, duration="2s").result
    assert 5 < result["released"] == result["finished"] < 40
