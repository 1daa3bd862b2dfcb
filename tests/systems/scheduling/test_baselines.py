"""What sets each baseline apart."""

from brokerlab.systems.scheduling.logic.dispatcher import make_scheduler
from brokerlab.systems.scheduling.logic.host import Setup
from brokerlab.systems.scheduling.model import CENTRE, Task, Worker, Workflow
from brokerlab.systems.scheduling.schedulers.heft import Heft, upward_ranks
from tests.systems.scheduling.runs import run, step, tasks, workflow

# The example of Topcuoglu, Hariri and Wu (2002), figure 3.
COSTS = [
    *[(14, 16, 9), (13, 19, 18), (11, 13, 19), (13, 8, 17), (12, 13, 10)],
    *[(13, 16, 9), (7, 15, 11), (5, 11, 14), (18, 12, 20), (21, 7, 16)],
]
EDGES = {
    1: {},
    2: {1: 18},
    3: {1: 12},
    4: {1: 9},
    5: {1: 11},
    6: {1: 14},
    7: {3: 23},
    8: {2: 19, 4: 27, 6: 15},
    9: {2: 16, 4: 23, 5: 13},
    10: {7: 17, 8: 11, 9: 13},
}
NAMES = ["fog1", "fog2", "fog3"]
PARENTS = {f"n{n}": {f"n{p}": size for p, size in EDGES[n].items()} for n in EDGES}
TIMES = {f"n{n}": dict(zip(NAMES, costs, strict=True)) for n, costs in enumerate(COSTS, 1)}


class ByteASecond:
    def transfer_time(self, size, source, to):
        return 0 if source == to else size

    def bandwidth(self, source, to):
        return 1


def test_heft_plans_its_papers_example_as_the_paper_does():
    workers = [Worker(name, "fog", 1, 1, 0, "s1") for name in NAMES]
    children = {p: {c: PARENTS[c][p] for c in PARENTS if p in PARENTS[c]} for p in PARENTS}
    graph = Workflow("w", {id_: Task(id_, 1, times=TIMES[id_]) for id_ in TIMES}, PARENTS, children)
    ranks = upward_ranks(graph, workers, ByteASecond())
    assert [round(ranks[f"n{n}"], 1) for n in (1, 2, 5, 8, 10)] == [108, 77, 69, 35.7, 14.7]
    heft = make_scheduler(Heft, Setup(1, workers, {}, "", {}, 1, 1), ByteASecond(), CENTRE, None)
    heft.start()
    heft.on_workflow(graph)
    assert [heft.plan[id_].worker[-1] for id_ in TIMES] == list("3132323122")
    assert heft.plan["n10"].end == 80


def test_heft_runs_its_papers_example_as_planned():
    steps = [
        {"id": id_, "times": TIMES[id_], "parents": {p: 1000 * n for p, n in PARENTS[id_].items()}}
        for id_ in TIMES
    ]
    tiers = {"fog": {"nodes": 3, "link": {"bandwidth": "8kbit"}}}
    trial = run(workflow(*steps), "heft", tiers=tiers, settings={"share_links": False})
    assert trial.result["makespan_ms"] == 80_000


def test_fifo_keeps_the_order_of_arrival_even_for_a_wide_task():
    loads = [tasks(1, "1s"), tasks(1, "1s", cores=2, start="1ms"), tasks(1, "1s", start="2ms")]
    trial = run(loads, tiers={"fog": {"cores": 2}})
    assert [row.start_ms for row in trial.attempts] == [0, 1000, 2000]


def test_edf_meets_the_deadlines_that_fifo_misses():
    loads = [tasks(4, "1s", deadline="9s"), tasks(2, "1s", deadline="1s", **{"class": "hard"})]
    assert run(loads, "fifo").result["by_class"]["hard"]["late"] == 2
    assert run(loads, "edf").result["late"] == 0


def test_earliest_finish_weighs_speed_against_distance_and_queues():
    tiers = {"mist": {}, "cloud": {"speed": 4, "link": {"delay": "100ms"}}}
    loads = [tasks(1, "50ms"), tasks(5, "1s", start="1s")]
    workers = [row.worker for row in run(loads, "earliest-finish", tiers=tiers).attempts]
    assert workers[0] == "mist1"
    assert sorted(workers[1:]) == ["cloud1"] * 4 + ["mist1"]


def test_delay_keeps_reads_local_and_gives_that_up_after_its_wait():
    tiers = {"fog": {"nodes": 6, "link": {"bandwidth": "100Mbit"}}}
    job = {"kind": "blocks", "count": 120, "size": "8MB", "copies": 2, "work": "1s"}
    assert run(job, "fifo", tiers=tiers).result["local_share"] < 0.5
    assert run(job, "delay", tiers=tiers).result["local_share"] > 0.9
    stuck = run(tasks(2, "9s", input=1, origin="fog1"), "delay")
    assert [(row.worker, row.start_ms) for row in stuck.attempts] == [("fog1", 0), ("fog2", 500)]


def test_heft_beats_fifo_on_a_workflow_with_a_long_branch():
    steps = [*(step(f"short{n}", "1s") for n in range(4)), step("a", "1s"), step("b", "4s", "a")]
    spans = {name: run(workflow(*steps), name).result["makespan_ms"] for name in ("heft", "fifo")}
    assert spans == {"heft": 5000, "fifo": 7000}
