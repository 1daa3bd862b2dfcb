"""What a user's scheduler can do, and what it is told when it cannot."""

import pytest

from brokerlab.formats.errors import BadInput
from brokerlab.scenarios.workloads.base import Failed
from tests.systems.scheduling.runs import brief, fault, own, run, step, tasks, workflow

ON_FOG1 = "self.assign(task, self.workers['fog1'])"


def test_the_first_replica_to_end_wins_and_stops_the_other(tmp_path):
    body = """
  def on_ready(self, task):
    for worker in self.candidates(task):
      self.assign(task, worker)
"""
    trial = run(tasks(1, "2s"), own(tmp_path, body), tiers={"fog": {"nodes": 2, "speed": [1, 2]}})
    assert [row[1:] for row in brief(trial)] == [
        ("fog1", 0, 1000, "cancelled"),
        ("fog2", 0, 1000, "finished"),
    ]
    assert trial.result["repeated"] == 0


def test_recall_takes_back_only_what_has_not_started_and_preempt_anything(tmp_path):
    body = """
  how: str
  def on_ready(self, task):
    attempt = self.assign(task, self.workers['fog1'])
    self.after(0.5, lambda: getattr(self, self.how)(attempt))
  def on_returned(self, attempt):
    self.assign(attempt.task, self.workers['fog2'])
"""

    def outcomes(how):
        trial = run(tasks(2, "1s"), own(tmp_path, body), settings={"options": {"how": how}})
        return [row.outcome for row in trial.attempts]

    assert outcomes("recall") == ["finished", "recalled", "finished"]
    assert outcomes("preempt") == ["preempted", "finished"] * 2


def test_a_worker_evicts_for_an_urgent_attempt(tmp_path):
    body = """
  def on_ready(self, task):
    hard = task.task_class == 'hard'
    self.assign(task, self.workers['fog1'], 0 if hard else 1, evict_above=0 if hard else None)
"""
    loads = [tasks(1, "2s"), tasks(1, "1s", start="1s", **{"class": "hard"})]
    assert [row[2:] for row in brief(run(loads, own(tmp_path, body)))] == [
        (0, 1000, "preempted"),
        (2000, 4000, "finished"),
        (1000, 2000, "finished"),
    ]


def test_a_copy_makes_a_later_read_local(tmp_path):
    body = """
  def on_ready(self, task):
    self.task = task
    self.copy(task.inputs[0], self.workers['fog2'])
  def on_copied(self, data, worker, arrived):
    self.after(0.1, lambda: self.assign(self.task, self.workers[data.holders[-1]]))
"""
    result = run(tasks(1, 0, input=5), own(tmp_path, body)).result
    assert (result["local_share"], result["transferred_bytes"]) == (1, 5)


def test_dropping_a_task_drops_its_descendants(tmp_path):
    body = f"  def on_ready(self, task):\n    self.drop(task) if task.id == 'b' else {ON_FOG1}\n"
    steps = step("a", 0), step("b", 0, "a"), step("c", 0, "b"), step("d", 0, "a")
    outcomes = [row.outcome for row in run(workflow(*steps), own(tmp_path, body)).attempts]
    assert outcomes == ["finished", "dropped", "dropped", "finished"]


SITES = """
  def sites(self):
    return ['mist1']
  def on_ready(self, task):
    if self.site == 'scheduler':
      self.assign(task, self.workers['fog1'])
    elif task.task_class == 'hard':
      self.assign(task, self.workers[self.site])
    else:
      self.forward(task)
"""
FAR = {"mist": {"link": {"delay": "50ms"}}, "fog": {}}


def test_a_sites_own_decisions_cross_no_broker(tmp_path):
    loads = [tasks(1, "1s", origin="mist", start="1s", **{"class": c}) for c in ("hard", "soft")]
    scheduler = own(tmp_path, SITES)
    starts = [(row.worker, row.start_ms) for row in run(loads, scheduler, tiers=FAR).attempts]
    assert starts == [("mist1", 1000), ("fog1", 1050)]
    broken = [fault("0.5s", "kill", "b1")]
    cut = run(loads, scheduler, tiers=FAR, cluster={"mode": "single"}, faults=broken)
    assert [row.outcome for row in cut.attempts] == ["finished", "lost"]


def test_a_dead_sites_tasks_go_to_the_centre(tmp_path):
    load = tasks(1, "1s", origin="mist", **{"class": "hard"})
    trial = run(load, own(tmp_path, SITES), tiers=FAR, faults=[fault("0.5s", "kill", "mist1")])
    assert [row[1:3] for row in brief(trial)] == [("mist1", 0), ("fog1", 500)]


@pytest.mark.parametrize("rerun_on", ["fog1", "fog2"])
def test_a_replica_outlives_the_site_that_made_it(tmp_path, rerun_on):
    body = f"""
  def sites(self):
    return ['mist1']
  def on_ready(self, task):
    for name in ['{rerun_on}'] if self.site == 'scheduler' else ['mist1', 'fog1']:
      self.assign(task, self.workers[name])
"""
    load, tiers = tasks(1, "2s", origin="mist", deadline="2s"), {"mist": {}, "fog": {"nodes": 2}}
    trial = run(load, own(tmp_path, body), tiers=tiers, faults=[fault("1s", "kill", "mist1")])
    assert ("tasks-1", "fog1", 0, 2000, "finished") in brief(trial)


def test_reports_are_as_old_as_the_link_makes_them(tmp_path):
    body = f"""
  def on_ready(self, task):
    {ON_FOG1}
  def on_report(self, worker, report):
    self.count('reports')
    self.count('age', self.now - report.at)
    self.count('backlog', report.backlog)
"""
    trial = run(tasks(2, "750ms"), own(tmp_path, body), tiers={"fog": {"link": {"delay": "0.1s"}}})
    assert trial.result["counts"] == pytest.approx({"reports": 1, "age": 0.1, "backlog": 0.5})


def test_a_scheduler_that_keeps_its_tasks_loses_them(tmp_path):
    body = "  def on_ready(self, task):\n    self.after(1, lambda: self.on_ready(task))\n"
    assert run(tasks(2, 0), own(tmp_path, body)).result["lost"] == 2


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        ("1 / 0", "ZeroDivisionError"),
        (f"self.drop(task); {ON_FOG1}", "tasks-1 is not this scheduler's"),
        ("self.assign(task, self.workers['fog1'], cores=2)", "takes 1 to 1 cores, not 2"),
        ("self.assign(task, self.workers['fog1'], share=0.5)", "is not a stream's"),
        ("self.forward(task, 'fog1')", "no other instance is there"),
        ("self.after(-1, print)", "a delay of 0 or more"),
        ("self.after(0, lambda: self.on_ready(task))", "time cannot pass"),
        ("task.share = 0.01", "immutable"),
        ("self.count('x', float('nan'))", "takes a finite number"),
        ("self.assign(task, self.workers['fog1'], float('nan'))", "a priority of NaN"),
    ],
)
def test_a_mistake_fails_the_run_with_its_line(tmp_path, action, cause):
    with pytest.raises(Failed, match=f"the scheduler failed at 0.000 s: .*mine.py:4: .*{cause}"):
        run(tasks(1, 0), own(tmp_path, f"  def on_ready(self, task):\n    {action}\n"))


def test_a_call_that_never_returns_fails_the_run_with_its_line(tmp_path):
    scheduler = own(tmp_path, "  def on_ready(self, task):\n    while True: abs(0)\n")
    with pytest.raises(Failed, match=r"mine.py:4: Stalled: one call has taken 0.2 s"):
        run(tasks(1, 0), scheduler, settings={"timeout": "0.1s", "patience": "0.2s"})


def test_endless_preemption_is_stopped(tmp_path):
    body = f"  def on_ready(self, task):\n    self.preempt({ON_FOG1})\n"
    with pytest.raises(Failed, match="preempted more than 1,000 times"):
        run(tasks(1, "1s"), own(tmp_path, body))


def test_options_are_checked_before_anything_starts():
    with pytest.raises(BadInput, match="did you mean 'wait'"):
        run(tasks(1, 0), "delay", settings={"options": {"wiat": "1s"}})
