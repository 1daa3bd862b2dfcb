"""A mist worker's decisions: which tasks it keeps, and when they run (Algorithms 1 to 3)."""

import math
from collections import deque

from brokerlab.systems.scheduling.model import CENTRE, Attempt, Task, Worker
from brokerlab.systems.scheduling.scheduler import Scheduler
from brokerlab.systems.scheduling.schedulers.rtsif.priorities import assign_urgent


def corrected_quota(quota: int, idle: int, evictions: int, cores: int) -> int:
    """Equation 3, kept between one core and all."""
    return max(1, min(cores, quota + idle if idle else quota - evictions))


class MistNode:
    def __init__(self, scheduler: Scheduler, period: float, worst_case: float) -> None:
        self._scheduler, self._period, self._worst_case = scheduler, period, worst_case
        self._own = scheduler.workers[scheduler.site]
        others = [each for each in scheduler.workers.values() if each is not self._own]
        self._peers = [each for each in others if each.tier == "mist"]
        self._above = [each for each in others if each.tier == "fog"] or [
            each for each in others if each.tier == "cloud"
        ]
        self.quota = max(1, self._own.cores // 2)
        """The paper's Omega: how many cores firm tasks may hold."""
        self._firm: deque[Task] = deque()
        self._evictions = 0
        self._is_correction_due = False

    def receive(self, task: Task) -> None:
        if task.task_class not in ("hard", "firm") or task.cores > self._own.cores:
            self._scheduler.forward(task)
        elif not self._own.up:
            self._scheduler.postpone(task)
        elif task.task_class == "hard":
            self._run(task)
        else:
            self._receive_firm(task)

    def _receive_firm(self, task: Task) -> None:
        left = task.deadline - self._scheduler.now
        expected, worst = self._times_in_fog(task)
        is_refused = bool(self._firm) or not self._admits(task)
        if left >= worst or (is_refused and left >= expected):
            self._scheduler.forward(task)
        else:
            self._firm.append(task)
            self.serve()

    def _times_in_fog(self, task: Task) -> tuple[float, float]:
        """On the slowest fog worker: the expected time, and the worst, which is Equation 2."""
        scheduler = self._scheduler
        fitting = (each for each in self._above if each.up and each.cores >= task.cores)
        slowest = min(fitting, key=lambda each: each.speed, default=None)
        if slowest is None:
            return math.inf, math.inf
        delay = scheduler.network.delay
        sending = delay(scheduler.site, CENTRE) + delay(CENTRE, slowest.name)
        communication = sending + scheduler.fetch_time(task, slowest)
        run = task.time_on(slowest)
        return communication + run, communication + run * self._worst_case

    def serve(self) -> None:
        while self._firm and self._own.up and self._admits(self._firm[0]):
            self._run(self._firm.popleft())

    def _admits(self, task: Task) -> bool:
        if self._own.free < task.cores:
            return False
        attempts = self._own.attempts.values()
        held = sum(each.cores for each in attempts if each.task.task_class == "firm")
        # A task that is wider than the quota would otherwise never run.
        return not held or held + task.cores <= self.quota

    def _run(self, task: Task) -> None:
        assign_urgent(self._scheduler, task, self._own)
        if task.persistent and (other := self._replica_worker(task)):
            assign_urgent(self._scheduler, task, other)
            self._scheduler.count("replicas")
        self._correct_later()

    def _replica_worker(self, task: Task) -> Worker | None:
        """Another mist worker, or else one above. A site sees only its own attempts there."""
        for tier in (self._peers, self._above):
            if fitting := [each for each in tier if each.up and each.cores >= task.cores]:
                most = max(each.free for each in fitting)
                return self._scheduler.random.choice([e for e in fitting if e.free == most])
        return None

    def note_eviction(self, attempt: Attempt) -> None:
        self._evictions += attempt.worker is self._own

    def _correct_later(self) -> None:
        if not self._is_correction_due:
            self._is_correction_due = True
            self._scheduler.after(self._period, self._correct)

    def _correct(self) -> None:
        own = self._own
        self.quota = corrected_quota(self.quota, max(own.free, 0), self._evictions, own.cores)
        self._evictions, self._is_correction_due = 0, False
        self.serve()
        if own.attempts:
            self._correct_later()
