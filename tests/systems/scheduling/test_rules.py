"""Each checker catches a fault that is planted in the logic, or in a true history."""

import json

import pytest

from brokerlab.systems.scheduling.logic import dispatcher, inputs, progress, worker_queue
from brokerlab.systems.scheduling.trial import Trial, simulate
from tests.systems.scheduling.runs import own, run, step, tasks, workflow


def problems(load, scheduler="fifo", nodes=2):
    tiers = {"fog": {"nodes": nodes, "link": {"bandwidth": "8Mbit"}}}
    scenario = {"topology": {"kind": "tiers", "tiers": tiers}, "workloads": [load]}
    return simulate(scenario | {"scheduling": {"scheduler": scheduler}}).problems


def test_a_source_that_does_not_wait_for_the_last_parent(monkeypatch):
    init = progress.Progress.__init__

    def forgetful(self, *arguments):
        init(self, *arguments)
        self._blocked[2].remove(1)
        del self._parents[2][1]

    monkeypatch.setattr(progress.Progress, "__init__", forgetful)
    assert problems(workflow(step("a", "1s"), step("b", "3s"), step("c", "1s", "a", "b"))) == [
        "c started at 1,000.000 ms, before its parent b had ended"
    ]


@pytest.mark.parametrize(
    "load",
    [
        tasks(1, "1s", input="1MB"),
        workflow(step("a", "1s", output="1MB"), step("b", "1s", "a")),
        {"kind": "blocks", "count": 9, "size": 1, "work": "1s"},
    ],
)
def test_a_worker_that_does_not_fetch(monkeypatch, load):
    assert problems(load) == []
    monkeypatch.setattr(inputs.Inputs, "has", lambda *_: True)
    [problem] = problems(load)
    assert "started before an input had arrived there" in problem


def test_a_worker_that_ignores_its_cores(monkeypatch):
    monkeypatch.setattr(worker_queue.WorkerQueue, "_evict_for", lambda *_: True)
    assert problems(tasks(2, "1s"), "earliest-finish", nodes=1) == [
        "fog1 ran 2 cores' worth at 0.000 ms, and has 1"
    ]


def test_a_scheduler_that_puts_a_replica_beside_its_original(tmp_path):
    twice = "  def on_ready(self, task):\n" + "    self.assign(task, self.workers['fog1'])\n" * 2
    assert problems(tasks(1, "1s"), own(tmp_path, twice)) == [
        "tasks-1 on fog1 had a replica on the same worker"
    ]


def test_a_scheduler_that_puts_two_copies_of_a_block_together(tmp_path):
    body = """
  def place(self, blocks, copies):
    return {task.id: ['fog1'] * copies for task in blocks}
  def on_ready(self, task):
    self.assign(task, self.workers['fog1'])
"""
    job = {"kind": "blocks", "count": 1, "size": 1, "copies": 2, "work": 0}
    assert problems(job, own(tmp_path, body)) == ["the block of blocks-1 has two copies on fog1"]


def test_a_dispatcher_that_lets_a_stream_be_thinned_too_far(monkeypatch, tmp_path):
    monkeypatch.setattr(dispatcher, "_checked_window", lambda *_: 1)
    body = "  def on_ready(self, task):\n    self.assign(task, self.workers['fog1'], share=0.1)\n"
    stream = {"kind": "stream", "rate": 9, "service": 0, "window": "1s", "windows": 1}
    assert problems(stream, own(tmp_path, body)) == [
        "stream-1 on fog1 processed 10.0% of its window, and must process 100.0%"
    ]


@pytest.mark.parametrize(
    ("tag", "changes", "problem"),
    [
        ("tasks-settled", {"task": [0, 0]}, "tasks-1 has 2 outcomes (and 1 more)"),
        ("tasks-settled", {"attempt": [1, 0]}, "tasks-1 counts as done, and no worker ran it"),
        ("attempts-ended", {"ending": [0, 3]}, "tasks-2 counts as done, and no worker ran it"),
        ("attempts-started", {"attempt": [0, 7]}, "an attempt started at 0.000 ms, unassigned"),
        ("tasks-released", {"age_us": [0, 0]}, "tasks-1 on fog1 started before it was released"),
        ("tasks-released", {"cores": [1, 2]}, "tasks-2 on fog2 had fewer cores than it needs"),
    ],
)
def test_a_history_that_does_not_add_up(tag, changes, problem):
    events = map(json.loads, run(tasks(2, "1s")).lines)
    lines = [json.dumps(e | changes if e["event"] == tag else e).encode() for e in events]
    assert any(found.startswith(problem) for found in Trial(lines).problems)
